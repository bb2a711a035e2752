"""Users' own rules, in TOML."""

import pytest

from hangdiag.diagnose import RuleFileError, diagnose, parse_signatures
from hangdiag.model import Frame, Process, Snapshot, Thread
from tests.support import PROGRAMS

RULE = """
id = "retry-in-milliseconds"
family = "blocked"
title = "The back-off is in the wrong unit"
why = "Our settings give milliseconds."
fix = "Divide by 1000 in {where}."

[[match]]
frames = ["back_off", "<module>"]
unless = ["test_*"]
"""


def causes(*functions, native=(), rules=RULE):
    frames = tuple(Frame(function=function, origin="user") for function in functions)
    thread = Thread(id="h/1/1", is_main=True, python=frames, native=tuple(Frame(function=each) for each in native))
    snapshot = Snapshot(trigger="text", processes=(Process(id="h/1", threads=(thread,)),))
    return diagnose(snapshot, parse_signatures(rules, "ours.toml")).findings[0]


def test_a_users_rule_names_a_real_hang(diagnose_live, tmp_path):
    (tmp_path / "ours.toml").write_text(RULE)

    cause = diagnose_live(PROGRAMS / "mechanisms/long_sleep.py", "--rules", "ours.toml").cause

    assert (cause["id"], cause["family"]) == ("retry-in-milliseconds", "blocked")
    assert cause["fix"].startswith("Divide by 1000 in back_off (long_sleep.py:")


def test_frames_match_in_order_with_gaps_allowed():
    assert causes("Client.back_off", "retry", "<module>").id == "retry-in-milliseconds"
    assert causes("<module>", "back_off").id == "blocked"
    assert causes("back_off", "test_retry", "<module>").id == "blocked"


def test_torch_advice_for_metal_needs_a_torch_frame():
    wait = "-[_MTLCommandBuffer waitUntilCompleted]"

    other, torch = causes("run", native=[wait, "ggml_metal_compute"]), causes("run", native=[wait, "at::mps::copy"])

    assert other.id == torch.id == "metal-wait-until-completed"
    assert "torch" not in other.fix
    assert "torch.mps.synchronize()" in torch.fix


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("title =", "titel =", "titel"),
        ('why = "Our settings give milliseconds."', "", "why"),
        ('frames = ["back_off", "<module>"]', 'frames = "back_off"', "match[0].frames"),
        ('frames = ["back_off", "<module>"]', "frames = []", "match[0].frames"),
        ("retry-in-milliseconds", "Retry Rule", "id"),
        ("family =", 'level = "high"\nfamily =', "level"),
        ("[[match]]", "[[match]", "line 8"),
        ("test_*", "*a*a*a*a*a*b", "match[0]"),
    ],
)
def test_a_bad_rule_file_names_the_file_and_the_key(old, new, named):
    with pytest.raises(RuleFileError) as raised:
        parse_signatures(RULE.replace(old, new), "ours.toml")

    assert str(raised.value).startswith("ours.toml: ")
    assert named in str(raised.value)
