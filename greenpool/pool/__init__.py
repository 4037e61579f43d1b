"""Server connections, and how the workers share one budget of them."""
