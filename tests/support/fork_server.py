"""Runs `greenpool` commands as forks of one process that has done their imports. forked.py starts it as a script.

It answers each line of JSON on its standard input with one on its standard output, and ends with its input.
"""

import json
import os
import signal
import sys

from greenpool.cli import main as cli
from greenpool.runtime import system
from greenpool.runtime.supervisor import preload, start  # noqa: F401


def become(parent, environment, stdout, stderr):
    system.end_with_parent(parent, signal.SIGQUIT)
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for target, path in enumerate((os.devnull, stdout, stderr)):
        opened = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if target else os.O_RDONLY, 0o644)
        os.dup2(opened, target)
        os.close(opened)
    os.environ.clear()
    os.environ.update(environment)


def serve():
    """Returns in each fork, with its command line."""
    parent = os.getpid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # pytest has yet to clear up
    for line in sys.stdin:
        request = json.loads(line)
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif (answer := os.fork()) == 0:
            become(parent, request["environment"], request["stdout"], request["stderr"])
            return request["words"]
        print(json.dumps(answer), flush=True)
    sys.exit()


if __name__ == "__main__":
    cli.build_parser()
    preload.import_children()
    sys.exit(cli.main(serve()))
