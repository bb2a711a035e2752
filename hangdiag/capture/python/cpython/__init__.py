"""Read a CPython 3.8 to 3.15 process from outside: stacks, locks, queues and tasks. Never pauses or writes."""
