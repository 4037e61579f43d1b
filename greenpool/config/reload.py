"""What a reload may change."""

from typing import Any

from greenpool.config.member_changes import MEMBER_PARAMS, added_or_removed
from greenpool.config.param import RESTART, Index
from greenpool.config.settings import Settings
from greenpool.config.table import PARAMS


def keep_fixed_values(running: Settings, new: Settings) -> tuple[Settings, tuple[str, ...]]:
    """`new` with the running values where only a restart can change them, and the names for which that matters."""
    kept: dict[str, Any] = {}
    member = added_or_removed(running, new)
    for name, param in PARAMS.items():
        if param.change is not RESTART or param.inert:
            continue
        if param.index is not Index.REQUIRED and getattr(running, name) != getattr(new, name):
            kept[name] = getattr(running, name)
        for index in sorted({index for other, index in (*running.numbered, *new.numbered) if other == name}):
            if index == member and name in MEMBER_PARAMS:
                continue
            if running.for_node(name, index) != new.for_node(name, index):
                kept[f"{name}{index}"] = running.for_node(name, index)
    # A node's state and its pooled connections belong to the server that it had, so it cannot be pointed elsewhere.
    for node in sorted(running.backends.keys() & new.backends.keys()):
        if running.backends[node].host != new.backends[node].host:
            kept[f"backend_hostname{node}"] = running.backends[node].host
        if running.backends[node].port != new.backends[node].port:
            kept[f"backend_port{node}"] = running.backends[node].port
    return new.replace(**kept, node_id=running.node_id), tuple(kept)
