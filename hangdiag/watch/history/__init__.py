"""What happened earlier in the watch."""
