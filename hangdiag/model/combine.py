"""Several snapshots of one job as one: from its nodes, or from different moments."""

from collections.abc import Sequence

from msgspec.structs import replace

from hangdiag.model import Process, ProcessId, Snapshot


def combine(snapshots: Sequence[Snapshot]) -> Snapshot:
    """A process that is in more than one counts once, as the latest saw it. Only one machine's times are compared."""
    if len(snapshots) == 1:
        return snapshots[0]
    best: dict[ProcessId, tuple[tuple[bool, float], int, Process]] = {}
    for index, snapshot in enumerate(snapshots):
        for process in snapshot.processes:
            merit = (process.in_tree, snapshot.taken_at or 0)
            if process.id not in best or merit > best[process.id][0]:
                best[process.id] = merit, index, process
    used = {index for _, index, _ in best.values()}
    parts = [snapshot for index, snapshot in enumerate(snapshots) if index in used or not snapshot.processes]
    processes = tuple(process for _, _, process in best.values())
    threads = {thread.id for process in processes for thread in process.threads}
    goals = (goal for part in parts for goal in part.goals or _main_threads(part))
    gaps = (gap for part in parts for gap in part.gaps)
    return replace(
        parts[0],
        processes=processes,
        goals=tuple(dict.fromkeys(goal for goal in goals if goal in threads)),
        quiet_s=min((part.quiet_s for part in parts if part.quiet_s is not None), default=None),
        history=tuple(event for part in parts for event in part.history),
        messages=tuple(message for part in parts for message in part.messages),
        # Nodes that shared no folder each missed the others, who are here now.
        gaps=tuple(gap for gap in gaps if len(parts) == 1 or (gap.source, gap.reason) != ("node", "missing")),
    )


def _main_threads(snapshot: Snapshot) -> list[str]:
    return [thread.id for process in snapshot.processes for thread in process.threads if thread.is_main]
