"""Messages between the greenpool instances in front of one cluster."""
