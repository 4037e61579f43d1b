"""The parts of a relay. None knows the relay or the session, and only a part's own methods assign its fields."""
