"""A Diagnosis in each format. Nothing is imported here, so a caller pays only for the format that it uses."""
