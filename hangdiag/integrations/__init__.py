"""Ties to other tools. Each module imports its tool late."""
