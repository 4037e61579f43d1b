"""Turns a data folder on this host into a standby of the primary. It blocks, and needs no gevent."""
