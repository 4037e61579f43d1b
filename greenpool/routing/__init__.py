"""Where a statement may run and what must be done about it, with the reason. No I/O."""
