"""Splits SQL into tokens where PostgreSQL does, with standard_conforming_strings on.

A token's kind is one character, so that the compiled code switches on constants:

    w  word             s  string of any form     o  operator       ( ) [ ] , ; . :  themselves
    q  quoted name      n  number                 C  ::             E  the end
    p  $n               A  :=                     D  ..             !  not understood

This module only runs compiled: it reads the NUL that ends every bytes object in place of checking bounds.
"""

from greenpool.sql.facts import Survey

LEADING_SPACE = 1
LEADING_COMMENT = 2
NAMES_A_TIME = 4
UNICODE_ESCAPES = 8
NO_LOAD_BALANCE = 16
NO_QUERY_CACHE = 32
FORCE_QUERY_CACHE = 64


def _packed(word: bytes) -> int:
    """A word at five bits a letter, as Scanner.letters holds it."""
    return sum((byte & 31) << 5 * place for place, byte in enumerate(reversed(word)))


NOW = _packed(b"now")
TODAY = _packed(b"today")
TOMORROW = _packed(b"tomorrow")
YESTERDAY = _packed(b"yesterday")


def _is_letter(byte: int) -> bool:
    return ord("a") <= byte | 32 <= ord("z")


def _is_digit(byte: int) -> bool:
    return ord("0") <= byte <= ord("9")


def _starts_name(byte: int) -> bool:
    return _is_letter(byte) or byte == ord("_") or byte >= 128


def _is_space(byte: int) -> bool:
    return byte == ord(" ") or ord("\t") <= byte <= ord("\r")


class Scanner:
    def begin(self, text: bytes) -> None:
        """Start on a text, which the caller keeps alive."""
        self.data = text
        self.size = len(text)
        self.start = 0
        self.end = 0
        self.flags = LEADING_SPACE if _is_space(self.data[0]) else 0
        self.letters = 0  # the latest letters of the string being read
        self.breaks = 1  # bit n: a word may have begun n letters ago

    def advance(self) -> int:
        """The next token's kind. It spans data[start:end]."""
        at = self._skip_blanks(self.end)
        if at < 0:
            return ord("!")
        self.start = at
        byte = self.data[at]
        if _starts_name(byte):
            return self._word(at)
        if _is_digit(byte) or (byte == ord(".") and _is_digit(self.data[at + 1])):
            return self._number(at)
        if byte == ord("'"):
            return self._string(at + 1, 0)
        if byte == ord('"'):
            return self._quoted_name(at + 1)
        if byte == ord("$"):
            return self._dollar(at + 1)
        if byte in b"+-*/<>=~!@#^&|`?%":
            return self._operator(at)
        return self._punctuation(at, byte)

    def spells(self, at: int, end: int, word: bytes) -> bool:
        """Whether data[at:end] is this lower-case word, in any case."""
        for i in range(end - at):
            if word[i] != (self.data[at + i] | 32 if _is_letter(self.data[at + i]) else self.data[at + i]):
                return False
        return word[end - at] == 0

    def is_word(self, word: bytes) -> bool:
        return self.spells(self.start, self.end, word)

    def has_unicode_escapes(self) -> bool:
        return self.flags & UNICODE_ESCAPES != 0

    def _token(self, kind: int, end: int) -> int:
        self.end = end
        return kind

    def _skip_blanks(self, at: int) -> int:
        """Past white space and comments; -1 if a comment never ends."""
        while at >= 0:
            byte = self.data[at]
            if _is_space(byte):
                at += 1
                continue
            if byte == ord("-") and self.data[at + 1] == ord("-"):
                at = self._line_end(at)
            elif byte == ord("/") and self.data[at + 1] == ord("*"):
                at = self._block_comment(at + 2)
            else:
                break
            if self.end == 0:
                self.flags |= LEADING_COMMENT
        return at

    def _line_end(self, at: int) -> int:
        while self.data[at] and self.data[at] not in b"\n\r":
            at += 1
        return at

    def _block_comment(self, at: int) -> int:
        first = at
        depth = 1
        while self.data[at]:
            if self.data[at] == ord("*") and self.data[at + 1] == ord("/"):
                depth -= 1
                if depth == 0:
                    self._note_hint(first, at)
                    return at + 2
                at += 1
            elif self.data[at] == ord("/") and self.data[at + 1] == ord("*"):
                depth += 1
                at += 1
            at += 1
        return -1

    def _note_hint(self, first: int, end: int) -> None:
        while first < end and _is_space(self.data[first]):
            first += 1
        while first < end and _is_space(self.data[end - 1]):
            end -= 1
        if self.spells(first, end, b"no load balance"):
            self.flags |= NO_LOAD_BALANCE
        elif self.spells(first, end, b"no query cache"):
            self.flags |= NO_QUERY_CACHE
        elif self.spells(first, end, b"force query cache"):
            self.flags |= FORCE_QUERY_CACHE

    def _word(self, at: int) -> int:
        first = self.data[at] | 32
        at += 1
        if self.data[at] == ord("'") and first in b"ebx":
            return self._string(at + 1, first)
        if self.data[at] == ord("&") and first == ord("u") and self.data[at + 1] in b"'\"":
            self.flags |= UNICODE_ESCAPES
            if self.data[at + 1] == ord('"'):
                return self._quoted_name(at + 2)
            self.flags |= NAMES_A_TIME  # its escapes could spell anything
            return self._string(at + 2, 0)
        while _starts_name(self.data[at]) or _is_digit(self.data[at]) or self.data[at] == ord("$"):
            at += 1
        return self._token(ord("w"), at)

    def _quoted_name(self, at: int) -> int:
        while self.data[at]:
            if self.data[at] == ord('"'):
                if self.data[at + 1] != ord('"'):
                    return self._token(ord("q"), at + 1)
                at += 1
            at += 1
        return ord("!")

    def _string(self, at: int, prefix: int) -> int:
        while self.data[at]:
            byte = self.data[at]
            at += 1
            if byte == ord("\\") and prefix == ord("e") and self.data[at]:
                self._escape(self.data[at])
                at += 1
            elif byte != ord("'"):
                self._watch(byte)
            elif self.data[at] == ord("'") and prefix not in b"bx":
                self._watch(byte)
                at += 1
            else:
                resumed = self._continuation(at)
                if resumed < 0:
                    self._watch(byte)
                    return self._token(ord("s"), at)
                at = resumed
        return ord("!")

    def _continuation(self, at: int) -> int:
        """Where a string goes on, if only blanks with a line break lie before the next quote; else -1."""
        newline = False
        while True:
            if _is_space(self.data[at]):
                newline = newline or self.data[at] in b"\n\r"
                at += 1
            elif self.data[at] == ord("-") and self.data[at + 1] == ord("-"):
                at = self._line_end(at)
            else:
                return at + 1 if newline and self.data[at] == ord("'") else -1

    def _escape(self, byte: int) -> None:
        if byte in b"01234567xuU":
            self.flags |= NAMES_A_TIME  # a character by its number could be any letter
        self._watch(0 if byte in b"bfnrtv" else byte)

    def _dollar(self, at: int) -> int:
        if _is_digit(self.data[at]):
            while _is_digit(self.data[at]):
                at += 1
            return ord("!") if _starts_name(self.data[at]) else self._token(ord("p"), at)
        tag = at - 1
        while _starts_name(self.data[at]) or _is_digit(self.data[at]):
            at += 1
        if self.data[at] != ord("$"):
            return ord("!")
        at += 1
        length = at - tag
        while self.data[at]:
            self._watch(self.data[at])
            same = 0
            while same < length and self.data[at + same] == self.data[tag + same]:
                same += 1
            if same == length:
                return self._token(ord("s"), at + length)
            at += 1
        return ord("!")

    def _number(self, at: int) -> int:
        if self.data[at] == ord("0") and self.data[at + 1] in b"xXoObB":
            at += 2
            while self.data[at] in b"0123456789abcdefABCDEF_":
                at += 1
        else:
            at = self._digits(at)
            if self.data[at] == ord(".") and self.data[at + 1] != ord("."):
                at = self._digits(at + 1)
            if self.data[at] in b"eE":
                digits = at + 2 if self.data[at + 1] in b"+-" else at + 1
                if _is_digit(self.data[digits]):
                    at = self._digits(digits)
        # Versions disagree about a name that touches a number: before 15 it is a token of its own.
        return ord("!") if _starts_name(self.data[at]) else self._token(ord("n"), at)

    def _digits(self, at: int) -> int:
        while _is_digit(self.data[at]):
            at += 2 if self.data[at + 1] == ord("_") and _is_digit(self.data[at + 2]) else 1
        return at

    def _operator(self, at: int) -> int:
        end = at
        unusual = False
        while self.data[end] in b"+-*/<>=~!@#^&|`?%":
            byte = self.data[end]
            if byte in b"-/" and self.data[end + 1] == (ord("-") if byte == ord("-") else ord("*")):
                break
            unusual = unusual or byte in b"~!@#^&|`?%"
            end += 1
            if end - at > 63:  # longer than a name; and +-+-+- would take quadratic time
                return ord("!")
        while not unusual and end - at > 1 and self.data[end - 1] in b"+-":
            end -= 1
        return self._token(ord("o"), end)

    def _punctuation(self, at: int, byte: int) -> int:
        if byte in b"()[],;":
            return self._token(byte, at + 1)
        if byte not in b".:":
            return ord("E") if at == self.size else ord("!")
        after = self.data[at + 1]
        if after == byte:
            return self._token(ord("C") if byte == ord(":") else ord("D"), at + 2)
        if byte == ord(":") and after == ord("="):
            return self._token(ord("A"), at + 2)
        return self._token(byte, at + 1)

    def _watch(self, byte: int) -> None:
        """Look for the words for a moving time, one character of a string at a time."""
        if _is_letter(byte):
            self.letters = self.letters << 5 | byte & 31
            self.breaks <<= 1
            return
        if self.letters and (
            self._ends_with(NOW, 3)
            or self._ends_with(TODAY, 5)
            or self._ends_with(TOMORROW, 8)
            or self._ends_with(YESTERDAY, 9)
        ):
            self.flags |= NAMES_A_TIME
        self.breaks |= 1
        # Arrays and ranges drop quotes and backslashes, so these may stand inside a word as well as between two.
        if byte not in b'"\\':
            self.letters = 0

    def _ends_with(self, word: int, length: int) -> bool:
        return self.breaks >> length & 1 == 1 and self.letters ^ word == self.letters >> 5 * length << 5 * length


def tokens(text: bytes) -> list[tuple[str, int, int]] | None:
    """Each token's kind, start and end; None if the text is not understood."""
    scanner = Scanner()
    scanner.begin(text)
    found: list[tuple[str, int, int]] = []
    while True:
        kind = scanner.advance()
        if kind in b"E!":
            return found if kind == ord("E") else None
        found.append((chr(kind), scanner.start, scanner.end))


def survey(text: bytes) -> Survey | None:
    """None if the text is not understood.

    Each level of a tree takes a token. Only set operations nest across commas, and nothing across brackets.
    """
    scanner = Scanner()
    scanner.begin(text)
    outer: list[tuple[int, int, int, int]] = []
    count = chain = run = inner = longest = 0
    while True:
        kind = scanner.advance()
        count += 1
        if kind == ord("!") or len(outer) > 10_000:
            return None
        if kind in b"([":
            outer.append((chain, run + 1, inner, longest))
            chain = run = inner = longest = 0
        elif kind in b",;":
            longest = max(longest, run + inner)
            run = inner = 0
        elif kind in b")]E":
            depth = chain + max(longest, run + inner)
            if not outer or kind == ord("E"):
                return _summary(count, depth, scanner.flags) if not outer and kind == ord("E") else None
            chain, run, inner, longest = outer.pop()
            inner = max(inner, depth)
        elif scanner.is_word(b"union") or scanner.is_word(b"intersect") or scanner.is_word(b"except"):
            chain += 1
        elif kind in b"woC":
            run += 1


def _summary(count: int, depth: int, flags: int) -> Survey:
    hints = {"NO LOAD BALANCE": NO_LOAD_BALANCE, "NO QUERY CACHE": NO_QUERY_CACHE}
    hints["FORCE QUERY CACHE"] = FORCE_QUERY_CACHE
    return Survey(
        count,
        depth,
        leading_space=bool(flags & LEADING_SPACE),
        leading_comment=bool(flags & LEADING_COMMENT),
        names_a_time=bool(flags & NAMES_A_TIME),
        unicode_escapes=bool(flags & UNICODE_ESCAPES),
        hints=frozenset([hint for hint, flag in hints.items() if flags & flag]),
    )


def names_a_time(value: bytes) -> bool:
    """Whether a value, such as a bound parameter, may be read as 'now', 'today', 'tomorrow' or 'yesterday'."""
    scanner = Scanner()
    scanner.begin(value)
    for byte in value:
        scanner._watch(byte)
    scanner._watch(0)
    return scanner.flags & NAMES_A_TIME != 0
