"""What the processes of one instance share: memory, and a bus for messages."""
