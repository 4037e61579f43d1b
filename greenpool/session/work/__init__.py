"""Work for which the relay is parked. It runs in a greenlet, and may wait for a server."""
