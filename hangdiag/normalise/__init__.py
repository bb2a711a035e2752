"""One spelling, and no secrets, for what any source collects."""
