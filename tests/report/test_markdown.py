import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hangdiag.report import markdown
from tests.report import samples
from tests.report.checks import assert_only_our_markdown, markdown_as_html


def test_it_tells_the_whole_story():
    page = markdown_as_html(markdown.render(samples.with_everything()))

    for expected in (
        "<h2>hangdiag: STUCK - Threads each wait for a lock",
        "test_checkout (teardown)",
        '<code class="language-python">with locks[0]:',
        "<strong>Fix:</strong> Take these locks in one order everywhere: <code>locks[0]</code> first.",
        "+-- back to stage_0",
        "all_reduce 1580",
        "<li>report_depth (waits for lock <code>locks[1]</code>, <code>app.py:935</code>)</li>",
        '<a href="https://example.org/bug">',
        "<h3>Also: A rank never reached",
        "Remedy: Pass <code>--sudo</code>.",
        "_bootstrap  threading.py:1032",
    ):
        assert expected in page


def test_without_a_finding():
    text = markdown.render(samples.no_finding())

    assert text.startswith("## hangdiag: PROGRESSING")
    assert "MainThread (computes" in text


@pytest.mark.parametrize("text", samples.HOSTILE)
def test_the_programs_text_is_never_markup(text):
    assert_only_our_markdown(markdown.render(samples.poisoned(samples.with_everything(), text)))


@settings(derandomize=True, max_examples=1000, deadline=None, database=None)
@given(st.lists(st.sampled_from([*"`\\*_[]()<>!&#~|-+=1.: a", "``", "<b>", "&lt;", "](x)", "1. "]), min_size=1))
def test_any_paragraph_renders_as_its_own_characters(pieces):
    paragraph = "".join(pieces)

    shown = re.sub(r"</?(p|code)>", "", markdown_as_html(markdown.text(paragraph)))

    assert "<" not in shown
    assert re.sub(r"[`\s]", "", html.unescape(shown)) == re.sub(r"[`\s]", "", paragraph)


@pytest.mark.parametrize("word", ["@someone", "#12", "https://example.org", "www.example.org", ":smile", "$x$"])
def test_what_github_would_act_on_is_code(word):
    assert markdown.text(f"thread {word} waits") == f"thread `{word}` waits"


def test_a_long_report_is_cut_between_blocks():
    text = markdown.render(samples.poisoned(samples.with_everything(), "名" * 5000))

    assert 30_000 < len(text.encode()) <= markdown.ISSUE_LIMIT_BYTES
    assert markdown_as_html(text).endswith("<p>Cut short here: report.html has the rest.</p>\n")
