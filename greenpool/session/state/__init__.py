"""Follows what statements do to a session, as they are sent and answered. Nothing here waits."""
