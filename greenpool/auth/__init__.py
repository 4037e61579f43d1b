"""Both sides of a login: clients to us (greeting, gate) and us to the servers (server, client)."""
