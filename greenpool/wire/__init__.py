"""PostgreSQL's messages, as bytes. Nothing here does I/O."""
