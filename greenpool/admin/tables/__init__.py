"""The rows of the admin commands, as plain functions that SQL, PCP and the status page share."""
