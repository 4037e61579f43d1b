"""The watchdog's decisions. Nothing here does I/O or reads a clock: times and messages are arguments."""
