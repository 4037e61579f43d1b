"""Both sides of a login: clients to us (negotiation, gate) and us to the servers (server, client)."""
