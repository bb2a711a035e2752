"""`hangdiag run`: start the command, pass signals on, and end it."""
