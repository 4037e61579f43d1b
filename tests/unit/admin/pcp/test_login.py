from greenpool.admin.pcp import frames
from tests.support.pcp import HASH, PASSWORD, USER


def test_the_login_matches_a_known_vector():
    assert frames.stored_form(PASSWORD) == HASH
    assert frames.response(HASH, USER, bytes([1, 2, 3, 4])) == "d0ac30a7e240f7cab55b4911dedf87d2"
