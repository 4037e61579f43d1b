"""Messages between the built-in watchdog's members. They travel over the watchdog's own links."""

import json

import gevent

from greenpool.cluster.dcs.watchdog.connection import NO_REPLY, NOT_RUNNING, Message, WatchdogConnection
from greenpool.cluster.peers.base import Json, Peers
from greenpool.errors import UserError
from greenpool.ipc.write_times import WriteTimes

_RECONNECTED = "reunion"  # the request's name between members


class WatchdogPeers(Peers):
    def __init__(self, connection: WatchdogConnection, clock: WriteTimes) -> None:
        super().__init__()
        self._connection, self._clock = connection, clock
        self._members: set[int] | None = None  # the other proxies that are in touch; None without a watchdog
        self._hears_everyone = False
        self.handle(_RECONNECTED, clock.stamp_everything)

    def follow(self, members: set[int], hears_everyone: bool) -> None:
        """Take the watchdog's latest status. While two members were apart, each may have missed the other's writes."""
        if (members, hears_everyone) != (self._members, self._hears_everyone):
            self._clock.stamp_everything()
        for member in members - (self._members or set()):
            self._tell(member, _RECONNECTED)
        self._members, self._hears_everyone = members, hears_everyone

    def watchdog_lost(self) -> None:
        self._members, self._hears_everyone = None, False

    @property
    def hears_everyone(self) -> bool:
        return self._hears_everyone

    def tell_others(self, name: str, *args: Json) -> None:
        for member in self._members or ():
            self._tell(member, name, *args)

    def _tell(self, member: int, name: str, *args: Json) -> None:
        self._connection.send("call", number=NO_REPLY, member=member, body=json.dumps([name, args]))

    def ask(self, member: int, name: str, *args: Json) -> Json:
        return _result(self._call(member, name, args))

    def ask_others(self, name: str, *args: Json) -> list[Json]:
        if self._members is None:
            raise UserError(NOT_RUNNING)
        calls = [gevent.spawn(self._call, member, name, args) for member in sorted(self._members)]
        try:
            gevent.joinall(calls)
        finally:
            gevent.killall(calls, block=False)
        return [_result(call.get()) for call in calls]

    def _call(self, member: int, name: str, args: tuple[Json, ...]) -> Message:
        try:
            reply: Message = json.loads(self._connection.request("call", member=member, body=json.dumps([name, args])))
        except UserError as error:
            return {"error": str(error)}
        return reply

    def serve(self, session: int, number: int, body: str) -> None:
        """Answer another member's request, unless the watchdog that brought it has gone meanwhile."""
        name, args = json.loads(body)
        kind, value = self.reply_to([name, *args])
        if self._connection.session == session:
            self._connection.send("reply", number=number, body=json.dumps({kind: value}))


def _result(reply: Message) -> Json:
    if "error" in reply:
        raise UserError(reply["error"])
    return reply["result"]
