"""The command line. A module here that has a `register(commands)` function adds its commands."""
