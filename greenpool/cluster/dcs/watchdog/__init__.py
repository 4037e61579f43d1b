"""The DCS that a quorum of watchdogs provides."""
