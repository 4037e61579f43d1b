"""A client's session: its login, and all that the compiled relay leaves to plain Python."""
