"""Text into a Snapshot: one reader a format, and one frame normaliser that live capture shares."""
