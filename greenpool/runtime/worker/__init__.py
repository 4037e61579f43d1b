"""The worker process: it accepts clients and runs their sessions."""
