"""The differences that remain, each with its reason. docs/clients.md explains them to users."""

import re

# The client, the pool modes, a pattern for the test's name, and why.
KNOWN = []


def reason(client, mode, test):
    for known_client, modes, pattern, why in KNOWN:
        if client == known_client and mode in modes and re.search(pattern, test):
            return why
    return None
