"""What to do about a failed node, a switchover or a node that returns. These modules decide, and do no I/O.

A procedure (procedure.py) turns the cluster's state and what has been observed into one action at a time
(actions.py), and cluster/executor.py carries each out. Each value of failover_method has a class (methods.py).
"""
