from greenpool.auth.rules import Applicant, HbaMatcher
from greenpool.config.hba import read_hba
from greenpool.net import Peer
from greenpool.wire.startup import Startup


def test_in_a_file_written_for_pgpool_all_includes_replication(tmp_path):
    (tmp_path / "hba").write_text("local sales all trust\nlocal all all md5")
    applicant = Applicant(Startup("ann", "sales", replication="true"), Peer(), False, set)
    assert HbaMatcher(read_hba(tmp_path / "hba")).match(applicant).line == 2
