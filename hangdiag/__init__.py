"""Says why a Python job hangs, where, and what to change."""

__version__ = "0.1.0"
