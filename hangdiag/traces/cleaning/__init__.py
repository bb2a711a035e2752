"""Text as people have it, back into the lines that the tools printed."""
