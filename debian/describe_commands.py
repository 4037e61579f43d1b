"""Writes the manual page and the bash completion from the command line's own parser, so that neither goes stale."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from greenpool import __version__
from greenpool.cli.main import build_parser

MANUAL_END = r""".SH SIGNALS
SIGTERM is a smart stop, SIGINT and SIGQUIT a fast one, and SIGHUP a reload.
With a pgbouncer.ini, signals mean what they do to PgBouncer: SIGTERM waits for the clients to leave, SIGINT waits
for open transactions, SIGQUIT stops at once, and SIGUSR1 and SIGUSR2 pause and resume.
.SH FILES
.TP
.I /etc/greenpool/pgpool.conf
The configuration, in the syntax of Pgpool\-II. The option \-f may name a pgbouncer.ini instead.
.TP
.I /etc/default/greenpool
The options with which the service starts.
.TP
.I /var/lib/greenpool
The saved states of the nodes.
.SH SEE ALSO
.BR greenpool\-watchdog (1),
.I /usr/share/doc/greenpool/docs
"""

COMPLETION = """# bash completion for greenpool

_greenpool() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} command=greenpool word
    local -A words=(
%s
    )
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ ${words["$command $word"]+known} ]] && command+=" $word"
    done
    case $previous in
        -[fFak] | --*-file) COMPREPLY=() ;;
        --mode) mapfile -t COMPREPLY < <(compgen -W "smart fast immediate" -- "$current") ;;
        *) mapfile -t COMPREPLY < <(compgen -W "${words[$command]}" -- "$current") ;;
    esac
}
complete -o default -F _greenpool greenpool
"""

Parser = argparse.ArgumentParser


def commands_of(parser: Parser) -> dict[str, tuple[Parser, str]]:
    """Each command's parser and its line of help."""
    return {
        entry.dest: (action.choices[entry.dest], entry.help or "")
        for action in parser._actions
        if isinstance(action, argparse._SubParsersAction)
        for entry in action._choices_actions
    }


def walk(parser: Parser, name: str = "greenpool", text: str = "") -> Iterator[tuple[str, Parser, str]]:
    yield name, parser, text
    for word, (child, child_text) in commands_of(parser).items():
        yield from walk(child, f"{name} {word}", child_text)


def roff(text: str) -> str:
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-")


def options_of(parser: Parser) -> list[str]:
    formatter = parser._get_formatter()
    return [
        f".TP\n.B {roff(formatter._format_action_invocation(action))}\n{roff(formatter._expand_help(action))}\n"
        for action in parser._actions
        if action.help not in (None, argparse.SUPPRESS) and not isinstance(action, argparse._SubParsersAction)
    ]


def manual(root: Parser) -> Iterator[str]:
    yield f'.TH GREENPOOL 1 "" "greenpool {__version__}"\n'
    yield ".SH NAME\ngreenpool \\- PostgreSQL proxy for pooling, load balancing and failover\n"
    yield ".SH SYNOPSIS\n.B greenpool\n.RI [ OPTIONS ]\n.RI [ COMMAND ]\n"
    yield f".SH DESCRIPTION\n{roff(root.description or '')}\n.SH OPTIONS\n"
    yield from (common := options_of(root))
    yield ".SH COMMANDS\n"
    for name, parser, text in list(walk(root))[1:]:
        yield f".SS {roff(name)}\n{roff(text[:1].upper() + text[1:])}.\n"
        yield from (option for option in options_of(parser) if option not in common)
    yield MANUAL_END


def completion(root: Parser) -> str:
    lines = []
    for name, parser, _ in walk(root):
        options = [option for action in parser._actions for option in action.option_strings if option[:2] == "--"]
        lines.append(f'        ["{name}"]="{" ".join([*commands_of(parser), *options])}"')
    return COMPLETION % "\n".join(lines)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    (folder / "greenpool.1").write_text("".join(manual(build_parser())))
    (folder / "greenpool").write_text(completion(build_parser()))
