"""Dumps written by PyTorch's own recorder under gloo. Only the thread that answers the pipe stands in for NCCL's."""

import gzip
import os
import pickle

import pytest

from tests.distributed.support import hangdiag, rank_rows, wait_for_lines

pytestmark = pytest.mark.xdist_group("gloo")


def dumps(folder, pattern, ranks=3):
    wait_for_lines(folder / "job.log", "dumped", ranks)
    return sorted(folder.glob(pattern))


@pytest.mark.slow
def test_the_pipe_gives_sequence_numbers_and_the_dumps_give_the_same_answer(gloo, tmp_path, keep):
    expected = {"0-1": ("barrier 2", False), "2": ("all_reduce 2", True)}
    assert rank_rows(keep("flight_recorder-piped_mismatch", gloo("piped_mismatch")).cause) == expected
    for pattern in ("trace_*", "json_*"):
        outcome = keep("flight_recorder-dumped_mismatch", hangdiag("analyze", *dumps(tmp_path, pattern)))
        assert (outcome.cause["id"], rank_rows(outcome.cause)) == ("collective-mismatch", expected)


@pytest.mark.slow
def test_dumps_name_the_rank_that_never_started_and_the_waiting_line(gloo, tmp_path, keep):
    gloo("piped_late_lock")
    folder = tmp_path / "dumps"
    folder.mkdir()
    for path in dumps(tmp_path, "trace_*"):
        (folder / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    cause = keep("flight_recorder-dumped_straggler", hangdiag("analyze", folder)).cause
    assert cause["id"] == "collective-straggler"
    assert cause["summary"].startswith("Ranks 0 and 1 started all_reduce 2 at average (gloo_jobs.py:")
    assert cause["summary"].endswith("but rank 2 never did.")

    only_victims = keep("flight_recorder-only_victims", hangdiag("analyze", *dumps(tmp_path, "trace_[01]")))
    assert only_victims.cause["id"] == "collective-timeout"
    only_finished = hangdiag("analyze", tmp_path / "trace_2")
    assert (only_finished.status, only_finished.report["findings"]) == (0, [])


@pytest.mark.slow
def test_the_probe_shows_tensors_of_different_sizes(gloo, keep):
    cause = keep("flight_recorder-sizes", gloo("sizes", "--probe", ranks=2)).cause
    assert cause["id"] == "collective-mismatch"
    assert "[4]" in cause["summary"]
    assert "[8]" in cause["summary"]


def test_a_pickle_cannot_run_code(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"pg_config": {}, "entries": [Hostile()]}))
    outcome = hangdiag("analyze", tmp_path / "trace_0")
    assert (outcome.status, outcome.stderr.count("\n")) == (2, 1)
    assert "posix.mkdir" in outcome.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "data", "complaint"),
    [
        ("trace", pickle.dumps({"pg_config": {}}), "needs its rank"),
        ("trace_0", pickle.dumps({"pg_config": {}, "entries": []}, 2)[:-4], "not a Flight Recorder dump"),
        ("trace_0.json", b'{"pg_config": {}, "entries": [1]}', "not a Flight Recorder dump"),
    ],
)
def test_a_bad_dump_gets_one_line(tmp_path, name, data, complaint):
    (tmp_path / name).write_bytes(data)
    outcome = hangdiag("analyze", tmp_path / name)
    assert (outcome.status, outcome.stderr.count("\n")) == (2, 1)
    assert complaint in outcome.stderr
