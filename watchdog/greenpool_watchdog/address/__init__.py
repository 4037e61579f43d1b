"""The virtual IP: reading the commands that describe it, holding it, and announcing it."""
