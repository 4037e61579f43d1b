"""The compiled hot path: it moves messages while it knows what they mean, and hands the rest to the session."""
