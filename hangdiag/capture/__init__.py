"""Look at live processes: one collector a file."""
