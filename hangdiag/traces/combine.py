"""Several snapshots of one job as one."""

from collections.abc import Sequence

from msgspec.structs import replace

from hangdiag.model import Snapshot


def combine(snapshots: Sequence[Snapshot]) -> Snapshot:
    """A process that is in more than one snapshot counts once, as the latest of them saw it."""
    if len(snapshots) == 1:
        return snapshots[0]
    newest_first = sorted(snapshots, key=lambda snapshot: -(snapshot.taken_at or 0))
    parts: list[Snapshot] = []
    seen: set[str] = set()
    for snapshot in newest_first:
        ids = {process.id for process in snapshot.processes}
        if not ids or not ids <= seen:
            parts.append(replace(snapshot, processes=tuple(each for each in snapshot.processes if each.id not in seen)))
        seen |= ids
    threads = {thread.id for part in parts for process in part.processes for thread in process.threads}
    goals = (goal for part in parts for goal in part.goals or _main_threads(part))
    return replace(
        parts[0],
        processes=tuple(process for part in parts for process in part.processes),
        goals=tuple(dict.fromkeys(goal for goal in goals if goal in threads)),
        history=tuple(event for part in parts for event in part.history),
        messages=tuple(message for part in parts for message in part.messages),
        gaps=tuple(gap for part in parts for gap in part.gaps),
    )


def _main_threads(snapshot: Snapshot) -> list[str]:
    return [thread.id for process in snapshot.processes for thread in process.threads if thread.is_main]
