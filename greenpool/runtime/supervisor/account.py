"""run_as_user: the account that a server which root has started changes to."""

import os
import pwd

from greenpool.config import Settings
from greenpool.config.settings import forget_defaults
from greenpool.errors import UserError


def find_account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise UserError(f'run_as_user: this host has no account "{name}". Make it, or name another.') from None


def change_account(settings: Settings) -> None:
    """Before the files are read for good, so that a start fails on any that a reload could not read."""
    if not settings.run_as_user:
        return
    account = find_account(settings.run_as_user)
    if account.pw_uid == os.geteuid():
        return
    if os.geteuid() != 0:
        raise UserError(f'run_as_user: only root can change to "{account.pw_name}". Start as that user, or as root.')
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name)
    forget_defaults()  # that of work_dir depends on the account
