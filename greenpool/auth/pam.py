"""The pam method."""

import pamela

from greenpool.auth.challenge import Denied
from greenpool.auth.rules import Applicant
from greenpool.auth.threads import Lane
from greenpool.config.hba import HbaRule
from greenpool.wire.codec import encode

_lane = Lane(16)  # modules block, and sleep for seconds after a wrong password


def judge(rule: HbaRule, applicant: Applicant, password: bytes) -> None:
    assert rule.pam
    service = rule.pam.service
    host = applicant.peer.host
    if host and rule.pam.use_hostname:
        host = applicant.host_name or host
    if problem := _lane.run(lambda: _converse(service, applicant.user, password, host)):
        raise Denied(f'PAM service "{service}" says: {problem}')


def _converse(service: str, user: str, password: bytes, host: str) -> str:
    """Not pamela.authenticate(): it cannot name the remote host, and before 1.2 it skipped the account check."""
    conversation = pamela.new_simple_password_conv([password], "utf-8")  # must outlive the handle
    try:
        handle = pamela.pam_start(encode(service), encode(user), conv_func=conversation)
        status = pamela.PAM_SET_ITEM(handle, pamela.PAM_RHOST, encode(host)) if host else 0
        pamela.pam_end(handle, status or pamela.PAM_AUTHENTICATE(handle, 0) or pamela.PAM_ACCT_MGMT(handle, 0))
    except pamela.PAMError as error:
        return str(error.message)
    return ""
