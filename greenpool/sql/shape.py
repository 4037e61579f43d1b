"""A statement's shape: its tokens without their literals, so that texts of one shape have the same facts.

The shape keeps whatever the facts depend on: the arguments that name a setting, the scanner's flags (hints, a string
such as 'now', what comes before the first token), and every byte of a text with Unicode escapes. A value or a row that
repeats the one before it is dropped, so the length of an IN list or of VALUES makes no new shape. Neither does a
comment, or the quoted name of a savepoint.
"""

from hashlib import blake2b

from greenpool.sql.scanner import Scanner
from greenpool.sql.siphash import SipHash

MAX_TEXT_BYTES = 1 << 20
MAX_BRACKETS = 200

# Compiled, the second pair are pointers into the first.
_EVERY_BYTE, _EVERY_BYTE_LOWERED = bytes(range(256)), bytes(range(256)).lower()
_AS_WRITTEN = _EVERY_BYTE
_LOWER_CASE = _EVERY_BYTE_LOWERED


class Brackets:
    """The text between a pair of brackets, or outside all of them. Positions are in the shape."""

    def open(self, start: int, names_setting: bool, verbatim: bool) -> None:
        self.start = start
        self.item = start + 1  # where the text after the last comma begins
        self.previous = -1  # where the item before that begins
        self.row = -1  # the last group inside this one that held a value
        self.row_end = -1
        self.cast_end = -1  # where the present item ends, if it is a CAST of a value and no more
        self.commas = 0
        self.comma_in_text = 0  # where the token before the last comma ends
        self.names_setting = names_setting  # the arguments of set_config or current_setting
        self.verbatim = verbatim  # inside such an argument
        self.has_value = False

    def keeps_literals(self) -> bool:
        return self.verbatim or (self.names_setting and self.commas != 1)


class Shaper:
    def __init__(self, key: bytes) -> None:
        keys = blake2b(key, digest_size=32).digest()
        self.shapes = SipHash(keys[:16])
        self.texts = SipHash(keys[16:])
        self.scanner = Scanner()
        self.groups = [Brackets()]
        self.cuts: list[tuple[int, int]] | None = None  # for condense: the spans of the text that were dropped
        self.scratch = bytearray(32768)
        self.keeps_settings = True  # false for outline

    def shape(self, text: bytes) -> bytes | None:
        """A keyed 16-byte digest of the shape. None if the text is too large, too deep or not understood."""
        if len(text) > 1 << 20:  # MAX_TEXT_BYTES, as a constant of the compiled code
            return None
        # No token takes more than three times its length.
        room = self.scratch if 3 * len(text) < len(self.scratch) else bytearray(3 * len(text) + 1)
        if not self._write_shape(text, room):
            return None
        if self.scanner.has_unicode_escapes():  # UESCAPE 'x' lets a literal change what a name is
            return self.texts.digest(text, len(text))
        return self.shapes.digest(self.out, self.size)

    def exact(self, text: bytes) -> bytes:
        """A keyed 16-byte digest of all the bytes."""
        return self.texts.digest(text, len(text))

    def _write_shape(self, text: bytes, room: bytearray) -> bool:
        self.out = room
        self.size = 0
        self.scanner.begin(text)
        depth = 0
        group = self.groups[0]
        group.open(-1, False, False)
        names_setting = False
        while True:
            last_end = self.scanner.end
            kind = self.scanner.advance()
            if kind == ord("q") and self.keeps_settings and _names_savepoint(self):
                _put(self, ord("S"))
            elif kind in b"wqo":
                _copy_token(self, kind == ord("w"), ord(" "))
            elif kind in b"snp" and group.keeps_literals():
                _put(self, ord("K"))
                _copy_token(self, False, 0)
            elif kind in b"snp":
                _put(self, ord("'") if kind == ord("s") else ord("0") if kind == ord("n") else ord("$"))
            elif kind in b"([":
                depth += 1
                if depth >= len(self.groups) and depth > MAX_BRACKETS:
                    return False
                inner = self._group(depth)
                inner.open(self.size, names_setting, group.keeps_literals())
                group = inner
                _put(self, kind)
            elif kind in b")]" and depth > 0:
                _end_item(self, group, last_end)
                _put(self, kind)
                depth -= 1
                inner = group
                group = self.groups[depth]
                if inner.start == group.item + 5 and _casts_value(self, inner):
                    group.cast_end = self.size
                _end_row(self, group, inner)
            elif kind == ord(","):
                if depth > 0:
                    _end_item(self, group, last_end)
                _put(self, kind)
                group.previous = group.item
                group.item = self.size
                group.commas += 1
                group.cast_end = -1
                group.comma_in_text = last_end
            elif kind in b"E!)]":
                _put(self, self.scanner.flags)
                return kind == ord("E") and depth == 0
            else:
                _put(self, kind)
            names_setting = _names_setting(self.scanner, kind) and self.keeps_settings

    def _group(self, depth: int) -> Brackets:
        if depth == len(self.groups):
            self.groups.append(Brackets())
        return self.groups[depth]


def _put(shaper: Shaper, byte: int) -> None:
    shaper.out[shaper.size] = byte
    shaper.size += 1


def _copy_token(shaper: Shaper, fold_case: bool, end: int) -> None:
    out = shaper.out
    size = shaper.size
    data = shaper.scanner.data
    spelling = _LOWER_CASE if fold_case else _AS_WRITTEN
    for at in range(shaper.scanner.start, shaper.scanner.end):
        out[size] = spelling[data[at]]
        size += 1
    out[size] = end
    shaper.size = size + 1


def _names_setting(scanner: Scanner, kind: int) -> bool:
    if kind not in b"wq":
        return False
    start = scanner.start + (kind == ord("q"))
    end = scanner.end - (kind == ord("q"))
    if end - start == 10:
        return scanner.spells(start, end, b"set_config")
    return end - start == 15 and scanner.spells(start, end, b"current_setting")


def _names_savepoint(shaper: Shaper) -> bool:
    """Whether the next token does. Django gives each savepoint a new quoted name."""
    return shaper.size <= 22 and (
        _wrote(shaper, 0, b"savepoint ")
        or _wrote(shaper, 0, b"release savepoint ")
        or _wrote(shaper, 0, b"rollback to savepoint ")
    )


def _repeats(shaper: Shaper, earlier: int, later: int) -> bool:
    """Whether the shape ends with the same bytes twice, a comma between them."""
    length = shaper.size - later
    if earlier < 0 or later - 1 - earlier != length:
        return False
    for i in range(length):  # noqa: SIM110 - all() would not compile to a plain loop
        if shaper.out[earlier + i] != shaper.out[later + i]:
            return False
    return True


def _wrote(shaper: Shaper, start: int, expected: bytes) -> bool:
    for i in range(shaper.size - start):
        if expected[i] == 0 or expected[i] != shaper.out[start + i]:
            return False
    return expected[shaper.size - start] == 0


def _is_value(shaper: Shaper, start: int) -> bool:
    if shaper.size - start == 1:
        return shaper.out[start] in b"'0$"
    return (
        _wrote(shaper, start, b"- 0")
        or _wrote(shaper, start, b"null ")
        or _wrote(shaper, start, b"true ")
        or _wrote(shaper, start, b"false ")
    )


def _casts_value(shaper: Shaper, inner: Brackets) -> bool:
    out, at = shaper.out, inner.start
    is_cast = (
        out[at - 5] == ord("c") and out[at - 4] == ord("a") and out[at - 3] == ord("s") and out[at - 2] == ord("t")
    )
    return is_cast and out[at - 1] == ord(" ") and out[at + 1] in b"'0$"


def _is_typed_string(shaper: Shaper, start: int) -> bool:
    return shaper.out[shaper.size - 1] == ord("'") and (
        _wrote(shaper, start, b"date '")
        or _wrote(shaper, start, b"time '")
        or _wrote(shaper, start, b"timestamp '")
        or _wrote(shaper, start, b"timestamptz '")
        or _wrote(shaper, start, b"timestamp with time zone '")
        or _wrote(shaper, start, b"interval '")
        or _wrote(shaper, start, b"uuid '")
        or _wrote(shaper, start, b"n '")
    )


def _end_item(shaper: Shaper, group: Brackets, end_in_text: int) -> int:
    """Make all values alike, and drop an item that begins with one and repeats the item before it."""
    if group.names_setting or group.verbatim or group.item == shaper.size:
        return 0
    if _is_value(shaper, group.item):
        shaper.size = group.item
        _put(shaper, ord("V"))
    # No other item that begins with a name is dropped: it could be a column the first time and a table the second.
    if shaper.out[group.item] in b"V'0$" or group.cast_end == shaper.size or _is_typed_string(shaper, group.item):
        group.has_value = True
        if _repeats(shaper, group.previous, group.item):
            group.row = -1
            _drop(shaper, group, end_in_text)
    return 0


def _end_row(shaper: Shaper, group: Brackets, inner: Brackets) -> int:
    """Drop the group just closed if it holds a value and repeats the group before the comma."""
    if not inner.has_value or group.names_setting or shaper.out[inner.start] != ord("("):
        return 0
    if inner.start == group.item == group.row_end + 1 and _repeats(shaper, group.row, inner.start):
        return _drop(shaper, group, shaper.scanner.end)
    group.row = inner.start
    group.row_end = shaper.size
    return 0


def _drop(shaper: Shaper, group: Brackets, end_in_text: int) -> int:
    """Forget the last comma and all that came after it."""
    shaper.size = group.item - 1
    group.item = group.previous
    group.previous = -1
    if shaper.cuts is not None:
        while shaper.cuts and shaper.cuts[-1][0] >= group.comma_in_text:
            shaper.cuts.pop()
        start = group.comma_in_text
        if shaper.cuts and shaper.cuts[-1][1] == start:
            start = shaper.cuts.pop()[0]
        shaper.cuts.append((start, end_in_text))
    return 0


def outline(text: bytes) -> bytes | None:
    """The tokens of the shape, with no literal at all. None if the text is too large, too deep or not understood.

    A word, a quoted name or an operator is followed by a space. Any other token is one byte: ' for a string, 0 for a
    number, $ for a parameter, V for values in a list, or else its kind.
    """
    if len(text) > MAX_TEXT_BYTES:
        return None
    shaper = Shaper(b"")
    shaper.keeps_settings = False
    room = bytearray(3 * len(text) + 1)
    return bytes(room[: shaper.size - 1]) if shaper._write_shape(text, room) else None


def condense(text: bytes) -> bytes:
    """The text without its long runs of repeated values and rows: the same names, and much less to parse."""
    shaper = Shaper(b"")
    shaper.cuts = []
    if shaper.shape(text) is None or shaper.scanner.has_unicode_escapes():
        return text
    pieces = []
    kept = 0
    for start, end in shaper.cuts:
        if end - start > 200:  # a short run may be arguments that the grammar counts, as in NULLIF(1, 2)
            pieces.append(text[kept:start])
            kept = end
    pieces.append(text[kept:])
    return b" ".join(pieces)
