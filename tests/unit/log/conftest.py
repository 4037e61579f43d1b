import logging
import os

import pytest

from greenpool.config import Settings
from greenpool.log.handler import Handler


@pytest.fixture
def make_logger(tmp_path):
    """make_logger(fd=a file, **settings): a logger with a handler of its own; .text() is what that file holds."""
    path = tmp_path / "stderr"
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def make(fd=file, debug=False, **values):
        logger = logging.Logger("test")
        logger.addHandler(Handler(Settings().replace(**{"log_line_prefix": "", **values}), "child", debug, fd))
        logger.text = path.read_text
        return logger

    yield make
    os.close(file)
