"""Reads a configuration file, however an editor saved it."""

import json
import re
from pathlib import Path

from greenpool.config.errors import ConfigError

MAX_FILE_BYTES = 64 * 1024 * 1024


def read_lines(path: Path) -> list[str]:
    """The file's lines without their endings. Raises ConfigError, whose cause is the OSError if there was one."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: is larger than the limit of {MAX_FILE_BYTES >> 20} MB for a configuration file")
    return split_lines(data, path)


def split_lines(data: bytes, path: Path) -> list[str]:
    """Bytes that are not UTF-8 are kept as surrogates, so that a Latin-1 password reaches the server unchanged."""
    encoding = json.detect_encoding(data)  # UTF-8, 16 or 32, for any text that begins in ASCII or with a mark
    try:
        text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "strict")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is damaged {encoding.upper()} text; save it as UTF-8") from None
    # Not splitlines(): a form feed or U+2028 inside a comment must not start a line that takes effect.
    lines = re.split(r"\r{0,2}\n|\r", text.removesuffix("\x1a"))
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise ConfigError(f"{path}:{number}: holds a NUL byte, so this is not a text file; save it as UTF-8")
    if not lines[-1]:
        lines.pop()
    return [line.lstrip("\ufeff") for line in lines]  # files that were joined have a mark at each seam
