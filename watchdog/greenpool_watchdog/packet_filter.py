"""Decides which frames reach the state machine, and keeps count of those that do not."""

import logging
import math
import os
from collections import Counter
from dataclasses import dataclass, replace

from greenpool.config import Settings
from greenpool_watchdog import codec, member_config
from greenpool_watchdog.core.messages import Envelope
from greenpool_watchdog.core.reconfiguration import Reconfiguration
from greenpool_watchdog.member_config import MEMBER_LIST, list_text

log = logging.getLogger(__name__)

_LOG_PERIOD = 60.0  # for each reason
_RUNS_REMEMBERED = 1000


@dataclass(frozen=True, slots=True)
class SettingsConflict:
    """Of a member whose settings conflict with ours."""

    why: str
    heard: float
    claims: bool  # it leads by its own settings, or may still hold the address


class PacketFilter:
    def __init__(self, settings: Settings, reconfiguration: Reconfiguration) -> None:
        self._me = member_config.myself(settings).id
        self._reconfiguration = reconfiguration
        self.dropped: Counter[str] = Counter()
        self.systems: dict[int, str] = {}
        self.differences: dict[int, list[str]] = {}
        self.refused: dict[int, SettingsConflict] = {}
        self._refused_up_to: dict[int, int] = {}  # run -> sequence. Nothing else shows that such a message is new
        self._logged: dict[str, float] = {}
        self.reload(settings)

    def reload(self, settings: Settings) -> None:
        self._key = os.fsencode(settings.wd_authkey)
        self.ours = member_config.sender_settings(settings)

    def forget_all_but(self, members: list[int]) -> None:
        self.differences = {member: found for member, found in self.differences.items() if member in members}
        self.refused = {member: why for member, why in self.refused.items() if member in members}

    def seal(self, envelope: Envelope) -> bytes:
        terms = replace(self.ours, binding=self._binding_for(envelope.recipient))
        return codec.seal(codec.Packet(envelope, terms), self._key)

    def _binding_for(self, member: int) -> dict[str, str]:
        """A newcomer knows only the list that includes it."""
        lists = self._reconfiguration
        listed = lists.in_force if member in lists.in_force.members else lists.coming
        return self.ours.binding | {MEMBER_LIST: list_text(listed)}

    def admit(self, frame: bytes, source: str, now: float) -> codec.Packet | None:
        try:
            packet = codec.unseal(frame, self._key)
        except codec.InvalidMessage as error:
            self._drop(str(error), source, now)
            return None
        sender = packet.envelope.sender
        lists = self._reconfiguration.lists_of(sender)
        if not lists or sender == self._me or packet.envelope.recipient != self._me:
            self._drop("the member numbers do not fit; check pgpool_node_id and the hostnameN lists", source, now)
            return None
        binding = self._binding_for(sender)
        if packet.terms.binding.get(MEMBER_LIST) in {list_text(listed) for listed in lists}:
            del binding[MEMBER_LIST]
        if conflicts := member_config.differences(binding, packet.terms.binding):
            self._refuse(packet.envelope, "; ".join(conflicts), now)
            return None
        return packet

    def accept_settings(self, member: int, theirs: codec.SenderSettings) -> None:
        """The settings in a message that was shown to be fresh."""
        self.refused.pop(member, None)
        self.systems[member] = theirs.system
        found = member_config.differences(self.ours.advisory, theirs.advisory)
        for difference in found:
            if difference not in self.differences.get(member, ()):
                log.warning("member %d is configured differently: %s", member, difference)
        self.differences[member] = found

    def _refuse(self, envelope: Envelope, why: str, now: float) -> None:
        member, status = envelope.sender, envelope.status
        self.dropped["settings that would make the leases unsafe"] += 1
        if self._is_due(f"member {member}", now):
            log.error(
                "refusing member %d: %s",
                member,
                why,
                extra={"hint": "Leases are safe only if these agree. Make them the same, and restart the member."},
            )
        if status and envelope.sequence > self._refused_up_to.get(envelope.run, 0):
            self._refused_up_to[envelope.run] = envelope.sequence
            self.refused[member] = SettingsConflict(why, now, status.claims)
        if len(self._refused_up_to) > _RUNS_REMEMBERED:
            del self._refused_up_to[next(iter(self._refused_up_to))]

    def _drop(self, reason: str, source: str, now: float) -> None:
        self.dropped[reason] += 1
        if self._is_due(reason, now):
            log.warning("dropped a message from %s: %s (%d so far)", source, reason, self.dropped[reason])

    def _is_due(self, topic: str, now: float) -> bool:
        if now < self._logged.get(topic, -math.inf) + _LOG_PERIOD:
            return False
        self._logged[topic] = now
        return True
