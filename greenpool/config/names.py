"""A field of the hba or ident file that names databases or users."""

import re
from dataclasses import dataclass

from greenpool.config.hba_tokens import BadLine, Token, shown
from greenpool.config.name_pattern import compile_name_pattern


@dataclass(frozen=True, slots=True)
class Names:
    names: frozenset[str]
    keywords: frozenset[str]
    groups: tuple[str, ...] = ()  # +name
    patterns: tuple[re.Pattern[str], ...] = ()  # /expression


def read_names(tokens: list[Token], keywords: tuple[str, ...], *, groups: bool) -> Names:
    names, found, roles, patterns = set(), set(), [], []
    for token in tokens:
        text = token.text
        if text.startswith("/"):  # in quotes too, which an expression with a comma needs
            patterns.append(compile_name_pattern(text[1:]))
        elif token.quoted:
            names.add(text)
        elif text in keywords:
            found.add(text)
        elif text.lower() in keywords:
            raise BadLine(f'{text} is ambiguous: write {text.lower()} for the keyword, or "{text}" for a name')
        elif text == "*" or text.startswith("'"):
            raise BadLine(f"{shown(text)} would be taken for a name: write all for any, and quote with double quotes")
        elif groups and text.startswith("+"):
            roles.append(text[1:])
        else:
            names.add(text)
    return Names(frozenset(names), frozenset(found), tuple(roles), tuple(patterns))
