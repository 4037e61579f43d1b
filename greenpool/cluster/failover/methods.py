"""The one place that reads failover_method.

To add a method, subclass FailoverMethod (base.py), list the class here, and add its name to the parameter's choices
in config/table/failover.py.
"""

from greenpool.cluster.failover.base import FailoverMethod
from greenpool.cluster.failover.builtin import BuiltinMethod
from greenpool.cluster.failover.command import CommandMethod
from greenpool.cluster.failover.follow import FollowMethod
from greenpool.cluster.failover.procedure import DecisionContext
from greenpool.config import Settings

METHODS: dict[str, type[FailoverMethod]] = {"builtin": BuiltinMethod, "command": CommandMethod, "follow": FollowMethod}


def method_of(settings: Settings) -> type[FailoverMethod]:
    return METHODS[settings.failover_method]


def method_for(context: DecisionContext) -> FailoverMethod:
    return method_of(context.settings)(context, method_for)


def manages_synchrony(settings: Settings) -> bool:
    """Whether greenpool is to keep synchronous_standby_names, on a primary where no operator has set it."""
    return method_of(settings).keeps_synchrony(settings)
