"""fence_lab: the fence agent of the lab's power switch. It needs only the standard library, and so starts quickly.

Like the usual agents it reads name=value lines, here ip, ipport, plug and action, from its standard input. It exits
with 0 if the action has succeeded and with 1 if not; for the action status, 2 means that the plug is off.
"""

import socket
import sys

_TIMEOUT = 5


def main() -> int:
    lines = (line.strip().partition("=") for line in sys.stdin)
    options = {name: value for name, _, value in lines}
    try:
        action, plug = options["action"], options["plug"]
        with socket.create_connection((options["ip"], int(options["ipport"])), _TIMEOUT) as sock:
            sock.sendall(f"{action} {plug}\n".encode())
            with sock.makefile() as reader:
                answer = reader.readline().strip()
    except KeyError as error:
        answer = f"the option {error} is missing"
    except (OSError, ValueError) as error:
        answer = f"the power switch cannot be reached: {error}"
    if answer not in ("on", "off"):
        print(f"fence_lab: {answer or 'the power switch did not answer'}", file=sys.stderr)
        return 1
    return 2 if (action, answer) == ("status", "off") else 0


if __name__ == "__main__":
    sys.exit(main())
