"""The two kinds of failure that are shown to people instead of raised at them."""

from collections.abc import Mapping


class UserError(Exception):
    """Something an operator can put right. The command line prints the message alone."""


class PgError(Exception):
    """An error in PostgreSQL's form: one that a server sent, or one that we send to a client."""

    def __init__(
        self,
        sqlstate: str,
        message: str,
        detail: str = "",
        hint: str = "",
        severity: str = "ERROR",
        fields: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(sqlstate, message)
        self.sqlstate = sqlstate
        self.message = message
        self.detail = detail
        self.hint = hint
        self.severity = severity
        self.fields = dict(fields or {})  # the remaining ErrorResponse fields, by code letter

    def __str__(self) -> str:
        return self.message

    def fatal(self) -> "PgError":
        """The same error, as one that ends the session."""
        return PgError(self.sqlstate, self.message, self.detail, self.hint, "FATAL", self.fields)
