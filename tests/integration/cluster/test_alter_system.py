"""Servers with allow_alter_system = off, whose configuration greenpool may not change."""

import pytest

from greenpool.errors import UserError
from tests.integration.cluster.helpers import BUILTIN, await_log, await_serving, call, rejoin, status
from tests.support import wait_until
from tests.support.marks import needs_postgres

pytestmark = needs_postgres(17)


def test_the_setting_is_named_beforehand_and_at_a_failover_and_rejoin_repoints_the_standby(make_cluster, proxy):
    cluster = make_cluster(2, allow_alter_system=False)
    instance = proxy(cluster, **BUILTIN)
    await_log(instance, "node 2 has allow_alter_system = off")
    epoch = status(instance)["epoch"]
    with pytest.raises(UserError, match="node 0 has allow_alter_system = off"):
        call(instance, "switchover", 1)
    assert status(instance)["epoch"] == epoch, "no client was held"

    cluster.catch_up()
    cluster.primary.kill()
    wait_until(lambda: status(instance)["primary"] in (1, 2))
    other = 3 - status(instance)["primary"]
    await_log(instance, f"or run `greenpool rejoin {other}` on its host")
    assert "recovery_user" not in instance.log()
    done = rejoin(instance, cluster, other)
    assert done.returncode == 0, done.stderr
    await_serving(instance, 1, 2)
