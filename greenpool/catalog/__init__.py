"""What the system catalog says about the names in a statement, fetched once and shared by all workers."""
