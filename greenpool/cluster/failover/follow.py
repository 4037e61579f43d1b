"""failover_method = follow: another manager, such as Patroni or a cloud service, changes the primary."""

from greenpool.cluster.failover import primary
from greenpool.cluster.failover.actions import Steps
from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.model.cluster_state import Promotion


class FollowMethod(FailoverMethod):
    external = True

    def replace_primary(self, pending: Promotion, inherited: bool) -> Steps[None]:
        """Only for a failover that began under another method. Otherwise the reconciler finds the new primary."""
        return primary.await_new_primary(self, pending)
