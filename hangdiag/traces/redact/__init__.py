"""Keep credentials out of reports, which get uploaded. A value is kept only if it is plainly harmless."""

from hangdiag.traces.redact.commands import mask_arguments
from hangdiag.traces.redact.environment import allowed_environment
from hangdiag.traces.redact.source import mask_source
from hangdiag.traces.redact.text import mask_text

__all__ = ["allowed_environment", "mask_arguments", "mask_source", "mask_text"]
