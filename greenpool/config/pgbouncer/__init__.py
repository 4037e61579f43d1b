"""pgbouncer.ini, read into the same parameters and database entries as pgpool.conf and pools.conf."""
