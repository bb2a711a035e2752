"""report.html: one file that needs no network."""

from hangdiag.report.html.page import render

__all__ = ["render"]
