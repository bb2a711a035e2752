"""A snapshot, indexed; and the words for what is in it."""
