"""The supervisor process: it binds the sockets, forks the children and restarts them."""
