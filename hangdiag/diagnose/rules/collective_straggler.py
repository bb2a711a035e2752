from hangdiag.diagnose.distributed.jobs import name_ranks
from hangdiag.diagnose.distributed.logs import messages, quoted, ranks_in, record_of
from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.index.snapshot_index import SnapshotIndex
from hangdiag.diagnose.matching.late_ranks import late_rank
from hangdiag.diagnose.matching.rule import Level, Match, Rule


def from_logs(index: SnapshotIndex) -> Match | None:
    found, record = messages(index, "collective-timeout"), record_of(index)
    if record and record.behind:
        late, table = record.behind, record.table()
        summary = f"{record.waiting}, but {name_ranks(late)} never did."
    elif late := ranks_in(found, "missing"):
        summary, table = f"{name_ranks(late)} did not reach the barrier in time.", []
    else:
        return None
    fix = f"Find out what held up {name_ranks(late)}: run the job under `hangdiag run`, which follows the wait there."
    return Match(summary=summary, blame=None, fix=fix, ranks=table, evidence=quoted(found), level=Level.MECHANISM)


@Rule(
    id="collective-straggler",
    family="collective-mismatch",
    group="Training",
    level=Level.SYMPTOM,
    title="One rank never reaches the call that the others wait in",
    why="""
        The ranks in the collective are only victims. The cause is whatever holds up the late rank: often it has run out
        of data before the others, or does work of its own, such as saving a checkpoint, that does not finish.
    """,
    fix="Fix what holds up the late rank, and give every rank the same number of batches.",
    lead=from_logs,
)
def collective_straggler(chain: Chain) -> Match | None:
    found = late_rank(chain)
    if found is None or found[0].call.stage == "rendezvous":
        return None
    root = chain.last_active
    return Match(summary=f"{root.who} {root.doing} at {root.where}.", blame=root, wraps=True)
