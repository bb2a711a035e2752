"""Waits for a batch from a DataLoader's workers."""

from hangdiag.diagnose.index.snapshot_index import SnapshotIndex
from hangdiag.diagnose.waits.common import representatives, wait_of
from hangdiag.diagnose.waits.pools import busy_among, members_of, running_in
from hangdiag.diagnose.waits.registry import explains
from hangdiag.libraries import ROLES
from hangdiag.model import Basis, Facts, Kind, Thread, Wait


@explains(Kind.BATCH)
def batch_wait(index: SnapshotIndex, thread: Thread) -> Wait:
    process = index.process_of(thread)
    loader = index.local(thread, "torch.utils.data.dataloader._try_get_data")
    workers = members_of(index, process, loader.items("_workers")) or running_in(index, process, ROLES.loader_worker)
    busy = representatives(busy_among(index, workers))
    processes = (process.id, *(index.process_of(worker).id for worker in workers))
    scope = processes if loader and not loader.value("_timeout") else None
    what, facts = "a batch from its DataLoader workers", Facts(workers=len(workers))
    basis = Basis.OBSERVED if loader and busy else Basis.INFERRED
    return wait_of(thread, Kind.BATCH, what, basis, releasers=busy or None, could_also=scope, facts=facts)
