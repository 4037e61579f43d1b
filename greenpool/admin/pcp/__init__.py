"""PCP, the admin protocol of Pgpool-II: the server in the control process, and the client of our own commands."""
