"""A session's transaction: its status, and what the statements sent so far may have done."""

from greenpool.ipc.counters import NODE_COUNTERS
from greenpool.ipc.write_times import WriteTimes
from greenpool.routing import decision as places
from greenpool.routing.decision import Decision

IDLE, IN_TRANSACTION, FAILED = ord("I"), ord("T"), ord("E")  # as in ReadyForQuery

_OPENS, _CLOSES, _COMMITS, _READ = places.OPENS, places.CLOSES, places.COMMITS, places.READ
_END, _LONE_COMMIT = places.END, places.COMMITS | places.CLOSES | places.ENDS_FIRST
_SELECT = NODE_COUNTERS.index("select")
_NO_TABLES: set[int] = set()  # shared by the sessions that have never written, and never added to


class Transaction:
    def __init__(self) -> None:
        self.status = ord("I")  # as in the last ReadyForQuery that the client got
        self.control = 0  # how the statements in flight leave it: the bits of Decision.control
        self.opener: bytes | None = None  # its BEGIN, for as long as nothing else has run
        self.on_standby = False
        self.has_read = False  # on a standby
        self.changed = False  # a commit would have a lasting effect
        self.wrote = False  # standbys must catch up with that effect
        self.wrote_anywhere = False  # in tables that are not known
        self.altered = False  # the catalog
        self.tables_written = _NO_TABLES
        self.noted = False  # the session has noted changes to its own state
        self.read_back = False  # which must be read from the server before the client goes on
        self.may_hide_warnings = False  # it may have raised client_min_messages

        # For finding out what became of its COMMIT. See relay/commit_marks.py
        self.id = self.position = 0  # as the primary has told them
        self.unmarked = False  # it may have written WAL since the position was asked for
        self.traceable = True  # no other transaction has followed it in the same stretch, which the id would not fit

        # What outlasts one transaction
        self.hides_warnings = False  # by the session's client_min_messages
        self.has_temporary_code = False  # such as a view or a function, which no look-up sees
        self.has_written = self.has_written_in_transaction = False
        self.last_write = 0
        self.moves = 0  # transactions in a row that had to move from a standby to the primary

    # Statements

    def add(self, decision: Decision, text: bytes, follows_bind: bool, by_table: bool) -> int:
        """A statement is about to be sent. Without `by_table`, nobody asks which tables it writes."""
        if decision.only_begins or self.opener is not None:
            first = self.status == ord("I") and not follows_bind and not self.control and not self.changed
            self.opener = text if decision.only_begins and first else None
        if decision.control or self.control:
            self._follow_control(decision)
        if self.on_standby and decision.place == _READ:
            self.has_read |= decision.counter == _SELECT
        self.changed |= decision.changes
        self.unmarked |= decision.changes
        if decision.writes:
            self.wrote = self.has_written = True
            self.altered |= decision.ddl
            if decision.written is None or not by_table:  # a reload may ask for them before the commit
                self.wrote_anywhere = True
            else:
                if self.tables_written is _NO_TABLES:
                    self.tables_written = set()
                for table in decision.written:  # compiled, this is much quicker than update()
                    self.tables_written.add(table)
        if self.has_temporary_code and decision.needs_facts:
            self.assume_write()
        return 0

    def _follow_control(self, decision: Decision) -> int:
        """A change commits by itself behind the end of one transaction, and ahead of the beginning of another."""
        if self.control & (_CLOSES | _COMMITS):
            self.traceable = False
        elif decision.control == _OPENS:
            self.traceable &= self.status == ord("I")
        elif decision.control:
            self.traceable &= decision.control == _LONE_COMMIT and decision.place == _END
        if decision.changes and self.control & _CLOSES:
            self.control |= _COMMITS
        if decision.control:
            if self.changed and self.status == ord("I") and not self.control & _OPENS:
                self.control |= _COMMITS
            self.control = self.control & _COMMITS | decision.control
        return 0

    def assume_write(self) -> int:
        self.changed = self.wrote = self.wrote_anywhere = self.unmarked = True
        return 0

    def assume_any_table(self) -> int:
        """If it writes at all."""
        self.wrote_anywhere = True
        return 0

    def assume_ddl(self) -> None:
        self.altered = True

    def assume_commit(self) -> None:
        self.changed = True
        self.control |= _COMMITS

    def is_committing(self) -> bool:
        return self.control & _COMMITS != 0

    def may_commit(self) -> bool:
        """Whether what the server has been sent can commit a change without a further word from the client."""
        autocommit = self.status == ord("I") and not self.control & _OPENS
        return self.changed and (autocommit or self.is_committing())

    def stamp(self, write_times: WriteTimes, database: int, worker: int) -> int:
        """Record that its writes may have been committed by now."""
        now = self.last_write = write_times.now()
        if self.altered:
            write_times.stamp_catalog(database, now)
        elif self.wrote_anywhere:
            write_times.stamp_database(database, now)
        elif self.tables_written:
            write_times.stamp_tables(database, self.tables_written, now)
        return write_times.note_write(worker, now)

    def mark(self) -> int:
        """The primary has been asked for its WAL position."""
        self.unmarked = False
        return 0

    def set_id(self, value: int) -> int:
        self.id = value
        return 0

    def set_position(self, value: int) -> int:
        self.position = value
        return 0

    # Its course

    def place(self, on_standby: bool) -> int:
        self.on_standby = on_standby
        return 0

    def move_to_primary(self) -> None:
        self.moves += self.on_standby
        self.on_standby = False

    def take_status(self, status: int) -> int:
        """From the server's ReadyForQuery."""
        if self.status != ord("I") and status == ord("I"):
            self.has_written_in_transaction |= self.wrote
            self.moves = self.moves if self.changed else 0
        self.status = status
        return 0

    def force_status(self, status: int) -> None:
        """greenpool answers in a server's place."""
        self.status = status

    def end_request(self) -> int:
        self.control = 0
        return 0

    def end(self) -> bool:
        """Returns whether the session had noted changes."""
        if self.tables_written:
            self.tables_written.clear()
        self.changed = self.wrote = self.wrote_anywhere = self.altered = False
        self.on_standby = self.has_read = self.may_hide_warnings = self.unmarked = False
        self.id, self.position, self.traceable = 0, 0, True
        noted, self.noted = self.noted, False
        return noted

    # The session's own state

    def note_changes(self) -> None:
        self.noted = True

    def require_read_back(self) -> None:
        self.read_back = True

    def clear_read_back(self) -> None:
        self.read_back = False

    def suspect_hidden_warnings(self) -> None:
        self.may_hide_warnings = True

    def set_hides_warnings(self, hidden: bool) -> None:
        self.hides_warnings = hidden

    def set_temporary_code(self, present: bool) -> None:
        self.has_temporary_code = present

    def history(self) -> tuple[int, bool, bool]:
        """What routing must still know when the session has moved to another worker."""
        return self.last_write, self.has_written, self.has_written_in_transaction

    def restore_history(self, history: tuple[int, bool, bool]) -> None:
        self.last_write, self.has_written, self.has_written_in_transaction = history
