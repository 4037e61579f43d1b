"""Which nodes share a host with which members, and what happens to a pair of members when a host dies."""

from greenpool.config.settings import Settings


def nodes_of(settings: Settings, member: int) -> tuple[int, ...]:
    """The nodes on a member's host. No name is looked up, since every member must come to the same answer."""
    if (named := settings.for_node("wd_backend_node", member)) >= 0:
        return (named,) if named in settings.backends else ()
    names = {
        other.id: {name.lower() for name in (other.host, *other.heartbeat_hosts)} for other in settings.members.values()
    }
    own = names.pop(member, set()).difference(*names.values())
    return tuple(node.id for node in settings.backends.values() if node.host.lower() in own)


def is_pair(settings: Settings) -> bool:
    return settings.use_watchdog and settings.wd_arbiter == "builtin" and len(settings.members) == 2


def is_fenced_pair(settings: Settings) -> bool:
    return is_pair(settings) and settings.wd_fencing and not any(each.witness for each in settings.members.values())


def pair_warnings(settings: Settings) -> list[str]:
    """For `greenpool check`, the log and `greenpool status`."""
    if not is_pair(settings) or is_fenced_pair(settings):
        return []
    if settings.enable_consensus_with_half_votes:
        outcome = (
            "takes over, as it also would if only the link were cut. A member that starts without the other serves "
            "nothing until you run `greenpool serve-alone` on it"
        )
    else:
        outcome = "does not take over the virtual IP or fail a node over until you run `greenpool serve-alone` on it"
    if any(member.witness for member in settings.members.values()):
        remedy = "Add a second member that runs a proxy."
    elif settings.fence_command:
        remedy = "Add a witness (wd_witnessN), or, if fence_command powers a whole host off, set wd_fencing = on."
    else:
        remedy = "Add a witness (wd_witnessN), or a fence (fence_command and wd_fencing)."
    return [f"there are two members and no third voter or fence: when a host dies, the other {outcome}. {remedy}"]
