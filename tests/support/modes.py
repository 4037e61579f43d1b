"""The configurations under which clients must not be able to tell greenpool from PostgreSQL."""

import pytest

from tests.support.marks import long

# With no weight on the primary, every read that may go to the standby does.
ON_STANDBY = {"backend_weight0": 0, "read_your_writes": "all"}
MODES = {
    "session": {"pool_mode": "session", "load_balance_mode": False},
    "transaction": {"pool_mode": "transaction", "load_balance_mode": False},
    "session-standby": {"pool_mode": "session", **ON_STANDBY},
    "transaction-standby": {"pool_mode": "transaction", **ON_STANDBY},
}

every_mode = pytest.mark.parametrize("mode", MODES)
both_pool_modes = pytest.mark.parametrize("pool_mode", ["session", "transaction"])
# For slow tests, to which the mode matters little.
session_mode_when_long = pytest.mark.parametrize("pool_mode", [pytest.param("session", marks=long), "transaction"])

# Roles belong to the whole cluster, so an earlier test may have made them.
ROLES = """
DO $$ BEGIN CREATE ROLE ann LOGIN; CREATE ROLE ben LOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END $$;
"""
