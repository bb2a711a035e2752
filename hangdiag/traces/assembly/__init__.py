"""From the dumps that were read to one snapshot."""
