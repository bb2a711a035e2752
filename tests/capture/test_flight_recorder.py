import pytest

from hangdiag.model import Collective
from hangdiag.traces.formats.flight_recorder import collectives_from


def test_nccl_entries():
    # A stand-in in NCCL's spelling. test_probe.py reads real entries from gloo.
    group = {"process_group": ("1", "pipeline"), "collective_seq_id": 7, "retired": True}
    document = {
        "pg_config": {"1": {"ranks": "[2, 3]"}},
        "entries": [
            group | {"profiling_name": "nccl:all_reduce", "state": "completed", "input_sizes": [[4, 2]]},
            group | {"profiling_name": "nccl:recv 1<-0", "state": "started", "is_p2p": True, "p2p_seq_id": 2},
        ],
    }

    assert collectives_from(document) == (
        Collective(operation="all_reduce", group="1", members=(2, 3), sequence=7, sizes=((4, 2),), finished=True),
        Collective(operation="recv", group="1", members=(2, 3), sequence=2, peer=0),
    )


def test_a_rank_that_ran_no_collective():
    assert collectives_from({"version": "2.10", "pg_config": {}}) == ()


@pytest.mark.parametrize("document", [None, [], {}, {"entries": [{"profiling_name": 3}]}])
def test_other_documents_are_refused(document):
    with pytest.raises(ValueError, match="not a Flight Recorder dump"):
        collectives_from(document)
