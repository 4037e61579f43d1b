"""Work that may wait for a server, for which the relay is parked, and the hooks that decide whether to start it."""
