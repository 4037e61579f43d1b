"""Decides whether a client may come in."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from greenpool.auth import exchanges, lookup, user_maps
from greenpool.auth.challenge import Challenge, Denied
from greenpool.auth.credentials import Credentials, current_passwords, stored_credentials
from greenpool.auth.lookup import LoginRole, ServerSide
from greenpool.auth.rules import Applicant, HbaMatcher
from greenpool.auth.tls import ClientTls, common_names, distinguished_name
from greenpool.config import Config
from greenpool.config.access import hba_path
from greenpool.config.hba import HbaRule
from greenpool.config.passwords import Passwords, Secret
from greenpool.errors import PgError, UserError
from greenpool.net.peer import Peer
from greenpool.net.stream import Stream
from greenpool.wire.startup import Startup

__all__ = ["Credentials", "Gate", "ServerSide", "is_own_account", "stored_credentials"]

log = logging.getLogger(__name__)

_NO_PROOF = Credentials()  # one copy for all trusted clients
_TITLES = {"cert": "certificate", "ldap": "LDAP", "pam": "PAM", "peer": "Peer", "trust": '"trust"'}
_CONSOLE = "pgbouncer"  # the name of its database, and of its own user
_NEEDS_CERTIFICATE = "connection requires a valid client certificate"
_REMEDY = (
    "Add the user to pool_passwd (greenpool encrypt -m), or set auth_user to look passwords up in the database, "
    "or turn allow_clear_text_frontend_auth on."
)

# Judges a password by a rule's outside authority, or raises Denied.
Judge = Callable[[HbaRule, Applicant, bytes], None]


class Gate:
    def __init__(self, config: Config) -> None:
        self.tls = ClientTls(config) if config.settings.ssl else None
        self._adopt(config)

    def reload(self, config: Config) -> None:
        try:
            self.tls = ClientTls(config) if config.settings.ssl else None
        except UserError as error:
            log.error("%s; the previous certificate stays in use", error)
        self._adopt(config)

    def _adopt(self, config: Config) -> None:
        self._judges = _load_judges({rule.method for rule in config.hba})
        self._rules = HbaMatcher(config.hba, config.settings.auth_type != "server") if config.hba else None
        self._file = hba_path(config.settings, Path("pool_hba.conf")).name
        self.config = config

    def admit(self, stream: Stream, startup: Startup, peer: Peer, server: ServerSide) -> Credentials:
        """All of the client's authentication but the final AuthenticationOk.

        Raises PgError(FATAL) to refuse, and OSError if the client leaves, as psql does to prompt for a password.
        """
        login = _Login(self.config.for_login(startup.database), stream, startup, server)
        rule = None
        _require_tls(self.config, stream, peer)
        if is_own_account(self.config, stream, startup):
            return Credentials(checked=True)
        try:
            if self._rules is None:
                return login.confirmed(login.as_the_server_would())
            judges = self._judges  # a reload may come while we wait
            applicant = Applicant(startup, peer, stream.tls, login.memberships)
            rule = self._rules.match(applicant)
            if rule is None and self.config.settings.auth_type == "cert":
                raise _fatal("28000", _NEEDS_CERTIFICATE)
            if rule is None or rule.method == "reject":
                raise _no_entry(applicant, self._file, rejected=rule is not None)
            return login.confirmed(login.by_rule(rule, applicant, judges))
        except Denied as reason:
            asked_anyway = rule is None or (rule.method == "trust" and not login.as_pgbouncer)
            error = _failure(startup.user, None if asked_anyway else rule)
            where = f" ({self._file} line {rule.line})" if rule and rule.line else ""
            context = {"user": startup.user, "database": startup.database}
            log.info('refused user "%s" from %s%s: %s', startup.user, peer, where, reason, extra=context)
            raise error from None


class _Login:
    """One client's way through the gate."""

    def __init__(self, config: Config, stream: Stream, startup: Startup, server: ServerSide) -> None:
        self.config = config
        self.settings = config.settings
        self.stream = stream
        self.startup = startup
        self.server = server
        self.as_pgbouncer = config.settings.auth_type != "server"
        self.is_for_console = startup.database == _CONSOLE
        self.has_forced_user = config.forces_user(startup.database)

    @cached_property
    def passwords(self) -> Passwords:
        return current_passwords(self.config)

    @cached_property
    def role(self) -> LoginRole | None:
        return lookup.find_role(self.config, self.startup, self.server)

    @property
    def has_lookup(self) -> bool:
        """The console has no server of its own, and whoever runs some entry's server must not choose its passwords."""
        settings = self.settings
        if self.as_pgbouncer and self.is_for_console and not settings.backends:
            return bool(settings.auth_user and settings.auth_database and self.config.entry(settings.auth_database))
        return bool(settings.auth_user)

    @property
    def is_looked_up(self) -> bool:
        return self.has_lookup and self.startup.user not in self.passwords.entries

    @cached_property
    def secret(self) -> Secret | None:
        if self.is_looked_up:
            return self.role.secret if self.role else None
        return self.passwords.entries.get(self.startup.user)

    def memberships(self) -> set[str]:
        return lookup.find_memberships(self.config, self.startup, self.server)

    def as_the_server_would(self) -> Credentials:
        """A pooled connection has passed the server's check already, so the check falls to us."""
        asked = self.server.asks()
        if asked == "trust" and not self.has_forced_user:
            return _NO_PROOF
        if asked == "trust":  # what the server trusts is greenpool, as that one role
            return self._by_password("md5" if self.secret and self.secret.md5 else "scram-sha-256")
        if self.has_forced_user and self.secret is not None:
            return self._by_password(asked)
        if self.secret is None and self.settings.allow_clear_text_frontend_auth and not self.settings.enable_pool_hba:
            return self._for_the_server_to_judge()
        # A server that asks for a clear password may have LDAP or PAM behind it, of which auth_query knows nothing.
        if asked == "password" and self.startup.user not in self.passwords.entries:
            return self._for_the_server_to_judge()
        return self._by_password(asked)

    def by_rule(self, rule: HbaRule, applicant: Applicant, judges: dict[str, Judge]) -> Credentials:
        if rule.client_certificate:
            self._check_certificate(rule, applicant)
        if rule.method == "peer":
            self._check_name("the system user", user_maps.system_user(self.stream), rule, applicant)
        if rule.method == "trust" and not self.as_pgbouncer and not self.has_forced_user:
            return self.as_the_server_would()
        if rule.method in ("trust", "cert", "peer"):
            return self._without_password()
        if rule.method not in judges:
            return self._by_password(rule.method)
        password = self._clear_password()
        judges[rule.method](rule, applicant, password)
        stored = Credentials.of(self.secret)
        # A directory's password goes on to the servers only if the rule says so.
        forward = not stored.password
        if rule.ldap:
            forward = rule.ldap.forward_password or (forward and self.as_pgbouncer)
        return replace(stored, password=password) if forward else stored

    def confirmed(self, credentials: Credentials) -> Credentials:
        """The checks that a server makes after authentication, and that a warm pool would skip."""
        if credentials.must_verify or self.settings.auth_type == "any" or not self.is_looked_up:
            return credentials
        user, database = self.startup.user, self.startup.database
        # Somebody's own auth_query may leave out roles that have no need of it.
        if self.role is None and not self.settings.auth_query:
            raise _fatal("28000", f'role "{user}" does not exist or is not permitted to log in')
        if self.role and not self.role.may_connect:
            raise _fatal("42501", f'permission denied for database "{database}"')
        return credentials

    def _without_password(self) -> Credentials:
        """PgBouncer admits only users that it knows, even where it needs no password of them."""
        if self.settings.auth_type == "any":
            if self.config.entry(self.startup.database) and not (self.has_forced_user or self.is_for_console):
                raise _fatal("28000", f'auth_type is any, so the entry for "{self.startup.database}" needs user=')
            return Credentials(checked=True)
        if self.as_pgbouncer and self.secret is None and ("*", self.startup.user) not in self.config.pools:
            raise Denied(self._why_unknown())
        return Credentials.of(self.secret)

    def _by_password(self, method: str) -> Credentials:
        secret = self.secret or Secret(problem=self._why_unknown())
        # As in PostgreSQL, md5 gives way to SCRAM for a verifier. Unknown users get what most known ones do.
        if method == "md5" and (secret.verifier or (secret.problem and self.is_looked_up)):
            method = "scram-sha-256"
        salt_key, iterations = self.passwords.salt_key, self.settings.scram_iterations
        return Challenge(self.stream, self.startup.user, secret, salt_key, iterations).method(method)()

    def _why_unknown(self) -> str:
        if self.has_lookup:
            return "auth_query found no such role, or it may not log in"
        if self.settings.auth_user:
            return "the user is not in auth_file, and the console's users are looked up only if auth_dbname is an entry"
        if self.as_pgbouncer or self.passwords.userlist:
            return f"the user is not in {self.passwords.path or 'any auth_file'}, and no auth_user is set"
        if self.passwords.entries:
            return f"the user is not in {self.passwords.path}. {_REMEDY}"
        # With nobody on file there is no secret in who is, so the client may hear the remedy.
        text = f'user "{self.startup.user}" needs a password, and greenpool has none to check it against'
        raise PgError("28000", text, hint=_REMEDY, severity="FATAL")

    def _clear_password(self) -> bytes:
        password = exchanges.ask_password(self.stream)
        if not password:  # to a directory, an empty password is a successful anonymous bind
            raise Denied("the client sent an empty password")
        return password

    def _for_the_server_to_judge(self) -> Credentials:
        return Credentials(password=self._clear_password(), must_verify=True)

    def _check_certificate(self, rule: HbaRule, applicant: Applicant) -> None:
        names = common_names(self.stream)
        if names is None:
            raise _fatal("28000", _NEEDS_CERTIFICATE)
        if rule.client_certificate != "verify-full":
            return
        if rule.client_name == "DN":
            names = [distinguished_name(self.stream)]
        if not names or not names[0]:
            raise Denied("the certificate is for no common name")
        self._check_name("the certificate for", names[0], rule, applicant)

    def _check_name(self, whose: str, name: str, rule: HbaRule, applicant: Applicant) -> None:
        if not rule.map and name != applicant.user:
            raise Denied(f'{whose} "{name}" may log in only under that name')
        if rule.map and not user_maps.is_mapped(self.config.user_maps.get(rule.map, ()), name, applicant):
            raise Denied(f'the map "{rule.map}" does not let {whose} "{name}" log in as this user')


def is_own_account(config: Config, stream: Stream, startup: Startup) -> bool:
    """As in PgBouncer, the account that runs the server may use the console without a password."""
    named = startup.user == startup.database == _CONSOLE and not startup.replication
    return named and config.settings.auth_type != "server" and user_maps.is_own_uid(stream)


def _require_tls(config: Config, stream: Stream, peer: Peer) -> None:
    mode = config.settings.client_ssl_mode
    if mode == "allow" or peer.is_local:
        return
    if not stream.tls:
        raise PgError("28000", "SSL required", hint="Connect with sslmode=require.", severity="FATAL")
    if mode == "verify-ca" and common_names(stream) is None:
        raise _fatal("28000", _NEEDS_CERTIFICATE)


def _load_judges(methods: set[str]) -> dict[str, Judge]:
    """Their libraries are optional and slow to import: this is done only if a rule needs them, and not in a login."""
    judges: dict[str, Judge] = {}
    if "ldap" in methods:
        from greenpool.auth.ldap import Directory

        judges["ldap"] = Directory().judge
    if "pam" in methods:
        from greenpool.auth import pam

        judges["pam"] = pam.judge
    return judges


def _fatal(sqlstate: str, text: str) -> PgError:
    return PgError(sqlstate, text, severity="FATAL")


def _failure(user: str, rule: HbaRule | None) -> PgError:
    if rule and rule.method in _TITLES:
        return _fatal("28000", f'{_TITLES[rule.method]} authentication failed for user "{user}"')
    return _fatal("28P01", f'password authentication failed for user "{user}"')


def _no_entry(applicant: Applicant, file: str, *, rejected: bool) -> PgError:
    who = f'host "{applicant.peer}", user "{applicant.user}"'
    what = f"replication connection from {who}" if applicant.physical_replication else who
    if not applicant.physical_replication:
        what += f', database "{applicant.database}"'
    what += ", SSL encryption" if applicant.tls else ", no encryption"
    return _fatal("28000", f"{file} rejects {what}" if rejected else f"no {file} entry for {what}")
