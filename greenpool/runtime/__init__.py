"""The processes: the supervisor, and the children that it forks."""
