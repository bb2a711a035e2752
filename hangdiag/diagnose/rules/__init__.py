"""One file for each finding id, with its explanation. They are found by listing this folder."""
