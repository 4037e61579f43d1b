"""The periodic checks: health, replication, freshness and whether writes return."""
