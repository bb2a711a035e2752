"""Which of a table's live runs `make test` makes. `make test-slow` makes the others."""

import pytest


def slow_except(values, *sample):
    """Parameters for names or cases, all marked slow but for those named."""
    named = {getattr(value, "name", value): value for value in values}
    assert named.keys() >= set(sample)
    return [
        pytest.param(value, id=name, marks=() if name in sample else pytest.mark.slow) for name, value in named.items()
    ]
