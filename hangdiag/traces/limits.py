"""How much text is read. Each limit is far above real use; docs/analyze.md lists them."""

INPUT_BYTES = 1 << 30  # One file, once decompressed.
JSON_BYTES = 256 << 20  # A saved report, which is read whole.
LINE_CHARACTERS = 16 << 20
STACK_LINES = 1_000_000  # Lines in or near a stack, over all inputs.
STACKS = 50_000
FRAMES = 50_000  # In one stack.


class BadInput(ValueError):
    """The input cannot be diagnosed. The text says why, and what to do."""


def too_large(what: str) -> BadInput:
    return BadInput(f"{what}; cut out the part that shows the hang, and give that")


class Budget:
    """What one `analyze` has read so far."""

    def __init__(self) -> None:
        self._lines = self._stacks = 0

    def count_lines(self, count: int) -> None:
        self._lines += count
        if self._lines > STACK_LINES:
            raise too_large(f"more than the limit of {STACK_LINES:,} lines in or near stacks")

    def count_stack(self) -> None:
        self._stacks += 1
        if self._stacks > STACKS:
            raise too_large(f"more than the limit of {STACKS:,} threads and tracebacks")
