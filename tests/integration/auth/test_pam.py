"""The pam method, with the real library. The proxy gets an /etc/pam.d of its own, in a mount namespace."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wait_until
from tests.support.logins import psql, refusal
from tests.support.marks import LACKS

pytest.importorskip("pamela")

FAILED = "PAM authentication failed"
CHECK = """#!/bin/sh
cd "$(dirname "$0")"
echo "$PAM_TYPE $PAM_USER $PAM_RHOST" >> calls
[ "$PAM_TYPE" = account ] && exec test "$PAM_USER" != mel
[ "$PAM_USER" = slow ] && timeout 60 cat release
[ "$(tr -d '\\0')" = "$PAM_USER-pw" ]
"""


@pytest.fixture
def instance(guarded, proxy, tmp_path):
    (tmp_path / "check").write_text(CHECK)
    (tmp_path / "check").chmod(0o755)
    os.mkfifo(tmp_path / "release")
    module = f"required pam_exec.so quiet expose_authtok {tmp_path}/check\n"
    (tmp_path / "pgpool").write_text(f"auth {module}account {module}")
    mount = f'mount --bind {tmp_path} /etc/pam.d && exec "$@"'
    prefix = ["unshare", "-rm" if os.geteuid() else "-m", "sh", "-c", mount, "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip(LACKS["namespaces"])
    files = {"pool_hba.conf": "host all all all pam\n"}
    return proxy(guarded, files, prefix=prefix, enable_pool_hba=True)


def test_auth_type_asks_the_service_pgbouncer(instance, tmp_path):
    (tmp_path / "pgpool").rename(tmp_path / "pgbouncer")
    instance.reload(enable_pool_hba=False, auth_type="pam")
    assert psql(instance, "sam", "sam-pw") == "sam"
    assert FAILED in refusal(instance, "sam", "guess")


def test_password_and_account_are_both_checked(instance, tmp_path):
    assert psql(instance, "sam", "sam-pw") == "sam"
    assert (tmp_path / "calls").read_text() == "auth sam 127.0.0.1\naccount sam 127.0.0.1\n"
    assert FAILED in refusal(instance, "sam", "guess")
    assert FAILED in refusal(instance, "mel", "mel-pw")


def test_a_slow_module_stalls_nobody_else(instance, tmp_path):
    with ThreadPoolExecutor(1) as threads:
        slow = threads.submit(refusal, instance, "slow", "guess")
        wait_until((tmp_path / "calls").exists)
        assert refusal(instance, "sam", "sam-pw") is None
        assert not slow.done()
        (tmp_path / "release").write_text("")
        assert FAILED in slow.result()
