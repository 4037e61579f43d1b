"""Reads a configuration file, however an editor saved it."""

import codecs
import re
from pathlib import Path

from greenpool.config.errors import ConfigError

MAX_FILE_BYTES = 64 * 1024 * 1024

_BYTE_ORDER_MARKS = (  # UTF-32 first: its little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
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


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:64]
    even, odd = head[0::2], head[1::2]
    if len(head) >= 4 and all(even) and not any(odd):
        return "utf-16-le"
    if len(head) >= 4 and all(odd) and not any(even):
        return "utf-16-be"
    return "utf-8"
