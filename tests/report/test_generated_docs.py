import pytest

from scripts.generate_docs import DOCS, GENERATED


@pytest.mark.parametrize("name", GENERATED)
def test_it_is_current(name):
    assert (DOCS / name).read_text(encoding="utf-8") == GENERATED[name](), "run: python scripts/generate_docs.py"
