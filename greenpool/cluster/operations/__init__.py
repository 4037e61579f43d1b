"""What an operator can ask for. Each runs on the leader, returns a sentence on what it did, or raises UserError."""
