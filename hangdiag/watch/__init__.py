"""Start, watch and end a process tree; tell a stall from progress."""
