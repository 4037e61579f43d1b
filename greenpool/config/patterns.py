"""Parameters that hold POSIX regular expressions: function and table lists, query patterns and redirects."""

import re
import warnings
from dataclasses import dataclass

from greenpool.config.errors import excerpt
from greenpool.config.kinds import BadValue, Context, ValueType

CLASSES = {
    "alpha": "a-zA-Z",
    "upper": "A-Z",
    "lower": "a-z",
    "digit": "0-9",
    "xdigit": "0-9a-fA-F",
    "alnum": "a-zA-Z0-9",
    "space": r" \t\n\r\f\v",
    "blank": r" \t",
    "punct": r"!-/:-@\[-`{-~",
    "print": " -~",
    "graph": "!-~",
    "cntrl": r"\x00-\x1f\x7f",
}
_PIECE = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|[^\]])*\]|.", re.DOTALL)
_BRACKET_PIECE = re.compile(r"\[:(\w+):\]|.", re.DOTALL)
_OUTSIDE = {r"\<": r"\b(?=\w)", r"\>": r"\b(?<=\w)", "$": r"\Z"}
_REDIRECT = re.compile(r"(primary|master|standby|[0-9]{1,3})\s*(?:\(\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*\))?", re.I)


@dataclass(frozen=True, slots=True)
class Patterns:
    """Regular expressions that match without regard to case. False when there are none."""

    source: str = ""
    compiled: tuple[re.Pattern[str], ...] = ()

    def matches(self, text: str) -> bool:
        subject = text.replace('"', "")  # so that a list need not know how a name was quoted
        return any(pattern.search(subject) for pattern in self.compiled)

    def __bool__(self) -> bool:
        return bool(self.compiled)

    def __str__(self) -> str:
        return self.source


@dataclass(frozen=True, slots=True)
class Redirect:
    pattern: Patterns
    target: str | int  # 'primary', 'standby' or a node's id
    ratio: float = 1.0


def compile_posix(source: str, context: Context) -> re.Pattern[str]:
    """Anchors a pattern as Pgpool-II does, which is without grouping it first."""
    pieces = _PIECE.findall(source)
    if _splits_at_top(pieces) and not (pieces[0] == "^" and pieces[-1] == "$"):
        context.warn(f"{excerpt(source)} is anchored only at its two ends; write (a|b) to match whole names")
    body = "".join(map(_translate, pieces))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # re warns of syntax that it may one day give a meaning
            return re.compile(rf"^{body}\Z", re.IGNORECASE | re.DOTALL)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadValue(f"{excerpt(source)} is not a regular expression: {getattr(error, 'msg', error)}") from None


def _splits_at_top(pieces: list[str]) -> bool:
    depth = 0
    for piece in pieces:
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and depth == 0:
            return True
    return False


def _translate(piece: str) -> str:
    if len(piece) > 1 and piece.startswith("["):
        return f"[{_BRACKET_PIECE.sub(_translate_in_brackets, piece[1:-1])}]"
    return _OUTSIDE.get(piece, piece)


def _translate_in_brackets(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0] if found[0] in "^-" else re.escape(found[0])  # in POSIX, a backslash here is itself
    if found[1] not in CLASSES:
        raise BadValue(f"{excerpt(found[0])} is not a character class; allowed: {', '.join(CLASSES)}")
    return CLASSES[found[1]]


class PatternList(ValueType[Patterns]):
    allowed = "regular expressions separated by ','"

    def parse(self, text: str, context: Context) -> Patterns:
        compiled = []
        for item in self.split(text, context):
            try:
                compiled.append(compile_posix(item, context))
            except BadValue as problem:  # Pgpool-II starts with such a file, so we do too
                context.warn(f"{problem}; it is left out")
        return Patterns(text, tuple(compiled))

    def split(self, text: str, context: Context) -> list[str]:
        return [item.strip() for item in text.split(",") if item.strip()]


class QueryPatternList(PatternList):
    allowed = r"regular expressions separated by ';' (write \; for a semicolon and \' for a quote)"

    def split(self, text: str, context: Context) -> list[str]:
        items = [item for item in re.split(r"(?<!\\);", text) if item.strip()]
        for item in items:
            if item[0].isspace():
                context.warn(f"{excerpt(item)} begins with a blank, so it matches only queries that do")
        return [item.replace("\\;", ";").replace("\\'", "'") for item in items]


class RedirectList(ValueType[tuple[Redirect, ...]]):
    allowed = "regex:node or regex:node(ratio), separated by ','; node is primary, standby or an id; ratio is 0 to 1"

    def parse(self, text: str, context: Context) -> tuple[Redirect, ...]:
        return tuple(self._redirect(item, context) for item in text.split(",") if item.strip())

    def _redirect(self, item: str, context: Context) -> Redirect:
        source, colon, destination = item.rpartition(":")  # the last colon, since [[:digit:]] has some
        found = _REDIRECT.fullmatch(destination.strip())
        if not colon or found is None or float(found[2] or 1) > 1:
            raise self.refuse(item)
        if source != source.strip():
            context.warn(f"{excerpt(item)} is read without the blanks around its name, which Pgpool-II keeps")
        node = found[1].lower().replace("master", "primary")
        pattern = Patterns(source.strip(), (compile_posix(source.strip(), context),))
        return Redirect(pattern, int(node) if node.isdigit() else node, float(found[2] or 1))

    def show(self, value: tuple[Redirect, ...]) -> str:
        return ",".join(f"{r.pattern}:{r.target}" + ("" if r.ratio == 1 else f"({r.ratio:g})") for r in value)


class Relationships(ValueType[tuple[tuple[str, str], ...]]):
    allowed = "written:affected pairs separated by ','; a function's name ends in ()"

    def parse(self, text: str, context: Context) -> tuple[tuple[str, str], ...]:
        pairs = []
        for item in filter(str.strip, text.split(",")):
            left, _, right = map(str.strip, item.partition(":"))
            if not left or not right:
                raise self.refuse(item)
            pairs.append((left, right))
        return tuple(pairs)

    def show(self, value: tuple[tuple[str, str], ...]) -> str:
        return ",".join(map(":".join, value))
