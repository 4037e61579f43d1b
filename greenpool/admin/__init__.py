"""Seeing and steering a running proxy: SQL commands, PCP and HTTP."""
