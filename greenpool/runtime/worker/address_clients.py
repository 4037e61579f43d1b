"""A worker's part in moving the virtual IP. cluster/address_move.py says what the stages are, and gives the orders."""

import logging
import socket
from contextlib import suppress

from greenpool.errors import PgError
from greenpool.pool.pool import SECOND
from greenpool.session import pause
from greenpool.session.session import Clients, Session
from greenpool.session.work import close
from greenpool.wire.backend import error_response

log = logging.getLogger(__name__)

_ORDER_LASTS = 5 * SECOND  # so that no client is held for ever by a control process that has died
_NAMED = 3
_WHY = "The virtual IP is moving to another host.", "Connect again."
_MOVING = PgError("57P01", close.SHUTTING_DOWN.message, *_WHY, "FATAL")
_NOT_NOW = PgError("57P03", "the database system is not accepting connections", *_WHY, "FATAL")


class AddressClients:
    def __init__(self, clients: Clients) -> None:
        self._clients, self._context, self._hold = clients, clients.context, clients.context.address_hold
        self._until = 0
        self._refusing = False

    def obey(self, address: str, stage: str, since: int, refuse_new: bool) -> tuple[int, list[str]]:
        """Returns how many clients are in the way, and words for some of them."""
        if self._hold.holding and stage == "watch":
            self.release()
        self._until, self._refusing = self._context.clock.now() + _ORDER_LASTS, refuse_new
        self._hold.begin(address, stage != "watch")
        sessions = [session for session in self._clients.sessions.values() if self._hold.concerns(session.client)]
        busy = [session for session in sessions if _is_busy(session)]
        if stage == "watch":
            busy = [session for session in busy if session.timer.transaction_began < since]
        elif stage == "hold":
            for session in sessions:
                session.relay.diverted = True
                if session.pipeline.owed:  # or a client that pipelines its transactions would never be between two
                    session.pipeline.hold_next_batch()
        else:
            for session in set(sessions).difference(busy if stage == "dismiss" else ()):
                close.end(session, _MOVING, quietly=True)
            for link in list(self._clients.replication.values()):
                if self._hold.concerns(link.channel):
                    link.close()
        busy.sort(key=lambda session: session.timer.transaction_began)
        return len(busy), [pause.describe(session) for session in busy[:_NAMED]]

    def release(self) -> None:
        held = [session for session in self._clients.sessions.values() if self._hold.holds(session.client)]
        self._hold.end()
        self._refusing = False
        for session in held:
            session.routes.invalidate()  # which also decides anew whether it is diverted
            session.relay.resume()

    def expire(self, now: int) -> None:
        if self._hold.address and now > self._until:
            log.warning("the move of the virtual IP was left unfinished, so its clients are served on")
            self.release()

    def turn_away(self, fd: int) -> bool:
        """Refuse a new client whose connection the address would leave behind. False if it is not one."""
        if not self._refusing or not self._hold.leads_to(fd):
            return False
        with socket.socket(fileno=fd) as sock, suppress(OSError):
            sock.send(error_response(_NOT_NOW))
        return True


def _is_busy(session: Session) -> bool:
    return not session.at_rest() or session.slot.just_granted or session.client.outbox.size > 0
