"""The configurations under which clients must not be able to tell greenpool from PostgreSQL."""

import pytest

from tests.support.marks import long
from tests.support.pki import TLS

PATIENT = {"standby_wait_timeout": 1000}  # on a busy machine, the default makes a standby late now and then
# With no weight on the primary, every read that may go to the standby does.
ON_STANDBY = {"backend_weight0": 0, **PATIENT}
# For tests about several workers. By default, a light load stays on one worker, and idle clients move there.
SPREAD = {"worker_processes": 2, "client_placement": "spread"}
TLS_ON_BOTH_SIDES = {**TLS, "backend_ssl_mode": "verify-full", "backend_ssl_ca_cert": "ca.crt"}
MODES = {
    "session": {"pool_mode": "session", "load_balance_mode": False},
    "transaction": {"pool_mode": "transaction", "load_balance_mode": False, **SPREAD},
    "session-standby": {"pool_mode": "session", **ON_STANDBY},
    "transaction-standby": {"pool_mode": "transaction", **ON_STANDBY},
    "session-tls": {"pool_mode": "session", **ON_STANDBY, **TLS_ON_BOTH_SIDES},
    "transaction-tls": {"pool_mode": "transaction", **ON_STANDBY, **TLS_ON_BOTH_SIDES},
}


def modes(*usual):
    """Every mode, of which only scripts/test --long tries more than the `usual` ones."""
    return pytest.mark.parametrize("mode", [pytest.param(mode, marks=[long] * (mode not in usual)) for mode in MODES])


every_mode = modes("transaction", "session-standby", "transaction-standby")
both_pool_modes = pytest.mark.parametrize("pool_mode", ["session", "transaction"])
# For slow tests, to which the mode matters little.
session_mode_when_long = pytest.mark.parametrize("pool_mode", [pytest.param("session", marks=long), "transaction"])

# Roles belong to the whole cluster, so an earlier test may have made them.
ROLES = """
DO $$ BEGIN CREATE ROLE ann LOGIN; CREATE ROLE ben LOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END $$;
"""
