"""Which node a session reads from."""

import random
from collections.abc import Container, Sequence

from greenpool.config import Redirect, Settings
from greenpool.ipc.view import ClusterView, NodeView
from greenpool.routing import reasons


def balances(view: ClusterView, settings: Settings) -> bool:
    return settings.load_balance_mode and view.balancing and settings.backend_clustering_mode != "raw"


def draw(view: ClusterView, settings: Settings, user: str, database: str, application: str) -> int | None:
    """By weight among the usable nodes, the primary included, after Pgpool's redirect lists."""
    if not balances(view, settings):
        return view.primary
    nodes = [node for node in view.nodes if node.usable]
    redirect = _redirect(settings, user, database, application)
    if redirect is not None:
        preferred = random.random() < redirect.ratio
        if redirect.target == "standby":
            nodes = [node for node in nodes if preferred and node.id != view.primary]
        else:
            target = view.primary if redirect.target == "primary" else redirect.target
            if any(node.id == target for node in nodes):
                if preferred:
                    return int(target)  # type: ignore[arg-type]
                nodes = [node for node in nodes if node.id != target]
    chosen = _by_weight(nodes, settings)
    return view.primary if chosen is None else chosen


def interchangeable(view: ClusterView, settings: Settings, user: str, database: str, application: str) -> list[int]:
    """The nodes that may take each other's reads, in random order. None does if a redirect list names the session."""
    if not balances(view, settings) or _redirect(settings, user, database, application):
        return []
    nodes = [node.id for node in view.nodes if node.usable and not node.lagging and _weight(node, settings)]
    return random.sample(nodes, len(nodes))


def standby_for(view: ClusterView, settings: Settings, drawn: int | None, late: Container[int] = ()) -> int | None:
    """The standby that answers for a drawn node just now. None leaves its reads to the primary.

    Another stands in for one that is `late` under read_your_writes = strict, if there is another.
    """
    node = view.node(drawn)
    if node is None or node.id == view.primary or not node.usable or not balances(view, settings):
        return None
    if not node.lagging and node.id not in late:
        return node.id
    if node.lagging and not settings.prefer_lower_delay_standby and settings.read_your_writes != "strict":
        return None
    others = [other for other in view.nodes if other.usable and not other.lagging and other.id != view.primary]
    others = [other for other in others if _weight(other, settings)]
    others = [other for other in others if other.id not in late] or others
    least = min((other.delay for other in others), default=0)
    by_delay = settings.prefer_lower_delay_standby
    other = _by_weight([other for other in others if other.delay == least or not by_delay], settings)
    return node.id if not node.lagging and (other is None or other in late) else other


def why_no_standby(view: ClusterView, settings: Settings, drawn: int | None) -> int:
    """The reason for a None from `standby_for`."""
    if not settings.load_balance_mode or settings.backend_clustering_mode == "raw":
        return reasons.BALANCING_OFF
    standbys = [node.id for node in view.nodes if node.usable and node.id != view.primary] if view.balancing else []
    if drawn in standbys:
        return reasons.LAGGING
    # A primary with no weight is drawn only by a redirect list, or for want of a standby that has some.
    away = any(not node.usable and _weight(node, settings) for node in view.nodes)
    for_want = away and not any(node.usable and _weight(node, settings) for node in view.nodes)
    return reasons.READ_NODE if standbys and drawn == view.primary and not for_want else reasons.NO_STANDBY


def _redirect(settings: Settings, user: str, database: str, application: str) -> Redirect | None:
    return (
        _first_match(settings.app_name_redirect_preference_list, application)
        or _first_match(settings.database_redirect_preference_list, database)
        or _first_match(settings.user_redirect_preference_list, user)
    )


def _first_match(redirects: Sequence[Redirect], name: str) -> Redirect | None:
    return next((redirect for redirect in redirects if redirect.pattern.matches(name)), None) if redirects else None


def _weight(node: NodeView, settings: Settings) -> float:
    backend = settings.backends.get(node.id)
    return backend.weight if backend else 0.0


def _by_weight(nodes: Sequence[NodeView], settings: Settings) -> int | None:
    weights = [_weight(node, settings) for node in nodes]
    left = random.random() * sum(weights)
    for node, weight in zip(nodes, weights, strict=True):
        left -= weight
        if weight and left <= 0:
            return node.id
    return None
