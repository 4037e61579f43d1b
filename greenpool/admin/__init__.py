"""Watching and controlling a running proxy: SQL commands, PCP and HTTP."""
