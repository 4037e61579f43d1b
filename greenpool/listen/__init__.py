"""Server connections that listen for many clients at once. docs/listen.md says what clients may rely on."""
