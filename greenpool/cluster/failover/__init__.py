"""Detaching nodes, promoting a standby, and planned switchovers."""
