"""Regular expressions for names in the hba and ident files, written in PostgreSQL's dialect."""

import re
import warnings

from greenpool.config.errors import excerpt
from greenpool.config.hba_tokens import BadLine
from greenpool.config.patterns import CLASSES

_PIECE = re.compile(r"\[\[:[<>]:\]\]|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\(\?<?.|\{\d+(?:,\d*)?\}|\{\d|.", re.DOTALL)
_IN_BRACKETS = re.compile(r"\[:(\w+):\]|\[[.=]|\\.|.", re.DOTALL)
_OPTIONS = re.compile(r"(?:\*\*\*:)?(?:\(\?([a-z]+)\))?")
_GROUPS = ("(?:", "(?=", "(?!", "(?<=", "(?<!", "(?#")
_WORD_START, _WORD_END = r"\b(?=\w)", r"\b(?<=\w)"
_CHARACTERS = {r"\b": r"\x08", r"\B": r"\\", r"\e": r"\x1b"}
_OUTSIDE_BRACKETS = {
    "$": r"\Z",
    "{": r"\{",  # it begins a bound only before a digit
    r"\y": r"\b",
    r"\Y": r"\B",
    r"\m": _WORD_START,
    r"\M": _WORD_END,
    "[[:<:]]": _WORD_START,
    "[[:>:]]": _WORD_END,
}
_CLASSES = {**CLASSES, "word": r"\w", "ascii": r"\x00-\x7f"}


def compile_name_pattern(source: str) -> re.Pattern[str]:
    """As in PostgreSQL, it may match anywhere in a name, heeds case, and has only ASCII in its classes."""
    if source.startswith("***="):
        return re.compile(re.escape(source[4:]))
    start = _OPTIONS.match(source)
    assert start is not None
    options, body = start[1] or "", source[start.end() :]
    try:
        if set(options) - set("ic"):
            raise re.error("of the embedded options, only (?i) and (?c) are supported")
        flags = re.ASCII | re.DOTALL | (re.IGNORECASE if options.endswith("i") else 0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # re warns of syntax that it may one day give a meaning
            return re.compile("".join(map(_translate, _PIECE.findall(body))), flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadLine(f"{excerpt(source)} is not a regular expression: {getattr(error, 'msg', error)}") from None


def _translate(piece: str) -> str:
    if piece in _OUTSIDE_BRACKETS:
        return _OUTSIDE_BRACKETS[piece]
    if piece.startswith("(?") and not piece.startswith(_GROUPS):
        raise re.error(f"PostgreSQL has no {piece}")
    if piece.startswith("{") and not piece.endswith("}"):
        raise re.error("a { is not closed; put an expression that has a comma in double quotes")
    if len(piece) > 1 and piece.startswith("["):
        return f"[{_IN_BRACKETS.sub(_translate_in_brackets, piece[1:-1])}]"
    return _CHARACTERS.get(piece, piece)


def _translate_in_brackets(found: re.Match[str]) -> str:
    piece = found[0]
    if found[1] is not None:
        if found[1] not in _CLASSES:
            raise re.error(f"{piece} is not a character class")
        return _CLASSES[found[1]]
    if piece in ("[.", "[="):
        raise re.error("collating elements and equivalence classes are not supported")
    return _CHARACTERS.get(piece, piece) if piece[0] in "\\^-" else re.escape(piece)
