import pytest

from greenpool.config import ConfigError, Paths, load


@pytest.fixture
def read(tmp_path):
    """read(text or bytes, previous=None): the Config of that pgpool.conf, with a node added as its last line."""

    def read(content, previous=None):
        data = content if isinstance(content, bytes) else (content + "\nbackend_port0 = 5432\n").encode()
        (tmp_path / "pgpool.conf").write_bytes(data)
        return load(Paths(tmp_path / "pgpool.conf", key=tmp_path / "no-key"), previous)

    return read


@pytest.fixture
def refusal(read, tmp_path):
    """refusal(text): the message with which that pgpool.conf is refused, less the folder's name."""

    def refusal(content):
        with pytest.raises(ConfigError) as caught:
            read(content)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal
