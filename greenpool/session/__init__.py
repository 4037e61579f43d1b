"""A client session: its login, its replayable state, and all that the relay leaves to Python."""
