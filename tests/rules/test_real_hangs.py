"""Each finding id wins on a real hung process, and stays silent on one that looks like it."""

import importlib.util
import sys
from typing import NamedTuple

import pytest

from hangdiag.diagnose import catalogue
from tests.support import PROGRAMS, need_program, need_python


class Case(NamedTuple):
    program: str
    cause: str
    blames: str = ""  # Functions that must be on the chain.
    spares: str = ""  # Functions that must not be.
    near_miss_of: str = ""  # Ids that must not match.
    says: str = ""  # Text in the summary or the fix.
    verdict: str | None = None
    needs: str = ""


CASES = [
    Case(
        "resource_tracker_exit",
        "resource-tracker-join",
        "export_metrics",
        says="(forked child) still holds",
        needs="3.12.10",
        near_miss_of="child-never-exits",
    ),
    Case("resource_tracker_orphan", "resource-tracker-join", says="(sleep 3600), an orphan", needs="3.12.10"),
    Case(
        "mechanisms/shm_manager_holds_tracker",
        "resource-tracker-join",
        says='Remove `set_sharing_strategy("file_system")`',
        needs="torch",
    ),
    Case(
        "metal_wait_standin",
        "metal-wait-until-completed",
        "time_inference",
        says="torch.mps.synchronize()",
        verdict="suspect",
        needs="gcc",
        near_miss_of="mps-event-wait gil-deadlock",
    ),
    Case(
        "mechanisms/mps_event_standin",
        "mps-event-wait",
        "time_step",
        needs="gcc",
        near_miss_of="metal-wait-until-completed",
    ),
    Case("cuda_sync_standin", "gpu-sync-wait", "read_loss", verdict="suspect", needs="gcc", near_miss_of="busy-loop"),
    Case("autograd_shutdown_standin", "autograd-engine-shutdown", needs="gcc", near_miss_of="non-daemon-thread"),
    Case("autograd_shutdown_after_fork", "autograd-engine-shutdown", says="os._exit()", needs="torch"),
    Case(
        "autograd_reentrant_rlock",
        "lock-deadlock",
        "train_step count_recompute",
        needs="torch",
        near_miss_of="autograd-engine-shutdown",
    ),
    Case(
        "lock_cycle_three",
        "lock-deadlock",
        "decode_stage batch_stage recycle_stage",
        "report_depth write_logs trim_scratch",
        "reentrant-lock queue-wait",
        verdict="stuck",
    ),
    Case(
        "heartbeat_over_deadlock",
        "lock-deadlock",
        "apply_update save_checkpoint",
        "send_heartbeats",
        "lock-abandoned poll-loop",
        verdict="stuck",
    ),
    Case("rlock_order", "lock-deadlock", "publish snapshot", "add", says="`self.stats_lock`", verdict="stuck"),
    Case(
        "lock_order_native",
        "lock-deadlock",
        "allocate_batch release_memory",
        needs="gcc",
        near_miss_of="gil-deadlock",
        verdict="stuck",
    ),
    Case(
        "mechanisms/bare_acquire_cycle",
        "lock-deadlock",
        "insert reindex",
        near_miss_of="lock-abandoned",
        verdict="stuck",
    ),
    Case("mechanisms/hidden_holders", "lock-deadlock", "commit audit", verdict="stuck"),
    Case("mechanisms/logging_lock_cycle", "lock-deadlock", "deposit describe", verdict="stuck"),
    Case(
        "lock_self",
        "reentrant-lock",
        "get_or_create put",
        near_miss_of="lock-in-finalizer lock-in-signal-handler",
        verdict="stuck",
    ),
    Case(
        "mechanisms/unix_socket_to_deadlock", "reentrant-lock", "ask answer look_up", near_miss_of="fork-inherited-lock"
    ),
    Case(
        "mechanisms/task_in_executor",
        "reentrant-lock",
        "main refresh",
        "keep_alive",
        "event-loop-blocked asyncio-stuck-await",
    ),
    Case(
        "mechanisms/process_executor_deadlock",
        "reentrant-lock",
        "render_all render",
        near_miss_of="executor-starvation future-never-done",
    ),
    Case("mechanisms/finalizer_lock", "lock-in-finalizer", "renew __del__", verdict="stuck"),
    Case("mechanisms/signal_handler_lock", "lock-in-signal-handler", "update reload_settings", says="SIGHUP"),
    Case("gil_vs_mutex", "gil-deadlock", "read_counters decode_video", needs="gcc", verdict="stuck"),
    Case(
        "lock_dead_thread",
        "lock-abandoned",
        "save_checkpoint",
        near_miss_of="fork-inherited-lock lock-held-at-exit lock-deadlock",
        verdict="stuck",
    ),
    Case("mp_lock_killed_holder", "lock-abandoned", "write_manifest"),
    Case("mechanisms/semaphore_leak", "lock-abandoned", "fetch", says="permits"),
    Case("mechanisms/daemon_lock_at_exit", "lock-held-at-exit", "__del__"),
    Case("import_deadlock", "import-deadlock", "warm_up fetch_defaults", says="`storage_plugin`", verdict="stuck"),
    Case("flock_cycle", "file-lock-wait", "sync_datasets sync_models", near_miss_of="stale-lock-file", verdict="stuck"),
    Case("mechanisms/lockf_held_by_parent", "file-lock-wait", "deploy migrate", verdict="stuck"),
    Case("mechanisms/polled_lock_file", "stale-lock-file", "take", says="build.lock", verdict="suspect"),
    Case(
        "fork_held_lock",
        "fork-inherited-lock",
        "record_metric",
        "flush_metrics",
        "threads-lost-at-fork openmp-after-fork import-deadlock",
    ),
    Case("mechanisms/buffered_lock_after_fork", "fork-inherited-lock", "report", says="buffered"),
    Case("mechanisms/executor_after_fork", "threads-lost-at-fork", "resize", near_miss_of="executor-starvation"),
    Case("openmp_after_fork_c", "openmp-after-fork", "score_fold", needs="gcc", near_miss_of="pool-worker-died"),
    Case(
        "pipe_full_wait",
        "pipe-full",
        "run_build compile_kernels",
        near_miss_of="pipe-held-open queue-feeder-join",
        says="communicate()",
        verdict="stuck",
    ),
    Case("pipe_full_stderr", "pipe-full", "list_shards", verdict="stuck"),
    Case("mechanisms/task_subprocess_pipe", "pipe-full", "export"),
    Case(
        "pipe_held_by_grandchild",
        "pipe-held-open",
        "prepare_environment serve_cache",
        near_miss_of="pipe-full resource-tracker-join",
        verdict="suspect",
    ),
    Case("mechanisms/stdin_never_closed", "pipe-held-open", "count_names", near_miss_of="stdin-wait", verdict="stuck"),
    Case("stdin_child_captured", "stdin-wait", "ask_for_project", says="hidden in captured output", verdict="suspect"),
    Case("mechanisms/own_write_end", "pipe-held-open", "read_samples", "blink_status", says="its own process"),
    Case("socket_no_reply", "socket-no-reply", "fetch_features handle_request", verdict="stuck"),
    Case("http_never_accepted", "socket-no-reply", "check_health", says="backlog"),
    Case("mechanisms/producer_on_socket", "socket-no-reply", "consume download", "tick"),
    Case("spawn_uninterruptible", "uninterruptible-io", "start_compressor"),
    Case(
        "queue_producer_crashed",
        "queue-wait",
        "total_records",
        near_miss_of="connection-pool-exhausted never-signalled socket-no-reply",
        verdict="stuck",
    ),
    Case("queue_task_done_missing", "queue-wait", "upload_all", says="never called for 1 item"),
    Case("asset_mirror", "connection-pool-exhausted", "open_asset", "sample_throughput", needs="requests"),
    Case("queue_feeder_join", "queue-feeder-join", "collect_embeddings", verdict="stuck"),
    Case(
        "pool_worker_killed",
        "pool-worker-died",
        "preprocess_all",
        near_miss_of="pool-thread-died pool-respawn-loop dataloader-worker-stuck",
    ),
    Case("invoice_check", "pool-thread-died", "total_turnover", "refresh_vat_table"),
    Case("review_scores", "pool-respawn-loop", "score_batch", "age_cache"),
    Case("nested_futures", "executor-starvation", "download_model", "download_file", verdict="stuck"),
    Case("non_daemon_thread", "non-daemon-thread", "ship_events", "watch_config", "finalizer-blocked"),
    Case(
        "asyncio_event_never_set",
        "asyncio-stuck-await",
        "handle_request",
        "rotate_logs",
        "event-loop-blocked",
        says="load_model died of a KeyError",
    ),
    Case("mechanisms/task_beside_sampler", "asyncio-stuck-await", "main", "sample"),
    Case("event_loop_blocked", "event-loop-blocked", "get_setting", "send_pings", verdict="stuck"),
    Case(
        "gloo_collective_mismatch",
        "collective-mismatch",
        "log_mean_loss finish_epoch",
        near_miss_of="collective-straggler collective-timeout send-recv-cycle process-group-not-destroyed",
        needs="torch",
    ),
    Case(
        "gloo_straggler_rank",
        "collective-straggler",
        "next_batch",
        near_miss_of="rank-missing rendezvous-wait",
        needs="torch",
    ),
    Case(
        "gloo_missing_rank", "rendezvous-wait", "setup_distributed", near_miss_of="collective-mismatch", needs="torch"
    ),
    Case("gloo_not_destroyed_pending", "process-group-not-destroyed", needs="torch"),
    Case("dataloader_worker_stuck", "dataloader-worker-stuck", "read_sample", needs="torch"),
    Case(
        "busy_loop",
        "busy-loop",
        "find_batch_size",
        "watch_config",
        "regex-backtracking gpu-sync-wait poll-loop still-computing",
        verdict="suspect",
    ),
    Case("regex_backtracking", "regex-backtracking", "is_plain_text", verdict="suspect"),
    Case("child_stopped", "process-stopped", "run_conversion", says="kill -CONT", near_miss_of="uninterruptible-io"),
    Case("mechanisms/long_sleep", "blocked", "back_off", near_miss_of="poll-loop process-stopped", verdict="suspect"),
    Case(
        "poll_with_sleep",
        "poll-loop",
        "wait_for_export",
        near_miss_of="file-lock-wait stale-lock-file busy-loop fifo-no-partner",
        verdict="suspect",
    ),
    Case(
        "mechanisms/child_sleeps",
        "child-never-exits",
        "start_helper",
        near_miss_of="process-stopped pipe-full",
        verdict="suspect",
    ),
    Case("condition_lost_wakeup", "never-signalled", "start_serving", near_miss_of="lock-deadlock queue-wait"),
    Case("mechanisms/future_dropped", "future-never-done", "call", near_miss_of="executor-starvation"),
    Case("mechanisms/fifo_open", "fifo-no-partner", "load", near_miss_of="uninterruptible-io"),
    Case("mechanisms/finalizer_waits", "finalizer-blocked", "__del__", near_miss_of="lock-in-finalizer"),
]

# These need several ranks, a log or a deadline: see tests/distributed and test_healthy_jobs.py.
WON_ELSEWHERE = {
    "rank-missing",
    "send-recv-cycle",
    "collective-timeout",
    "actor-call-cycle",
    "unschedulable-work",
    "still-computing",
}


def interpreter_for(needs):
    if needs == "gcc":
        need_program("g++")
    elif needs[:1].isdigit():
        return need_python(needs)
    elif needs and not importlib.util.find_spec(needs):
        pytest.skip(f"needs {needs}")
    return sys.executable


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.program.rpartition("/")[2])
def test_names_the_cause(diagnose_live, case):
    outcome = diagnose_live(
        PROGRAMS / f"{case.program}.py", python=interpreter_for(case.needs), stall=4 if case.needs == "torch" else 2
    )

    cause = outcome.cause
    assert (cause["id"], outcome.status, outcome.report["trigger"]) == (case.cause, 124, "stall"), outcome.stderr
    assert outcome.blamed >= set(case.blames.split())
    assert outcome.blamed.isdisjoint(case.spares.split())
    matched = {id for finding in outcome.report["findings"] for id in (finding["id"], *finding["also_matches"])}
    assert matched.isdisjoint(case.near_miss_of.split())
    assert case.says in f"{cause['summary']} {cause['fix']}"
    assert case.verdict in (None, outcome.report["verdict"])
    assert outcome.report["notes"] == []


def test_every_id_has_a_hang_and_a_near_miss():
    ids = {rule.id for rule in catalogue()}

    assert ids - {case.cause for case in CASES} == WON_ELSEWHERE
    # Everything is a near miss of the fallback. Ray's ids have theirs in tests/distributed/test_ray.py.
    assert ids - {id for case in CASES for id in case.near_miss_of.split()} == {
        "blocked",
        "actor-call-cycle",
        "unschedulable-work",
    }


def test_threads_that_want_the_gil_behind_a_metal_wait_are_victims(diagnose_live):
    need_program("gcc")
    program = f"""
        import runpy, threading, time

        def report_progress():
            while True:
                time.sleep(0.01)

        threading.Thread(target=report_progress, daemon=True).start()
        runpy.run_path({str(PROGRAMS / "metal_wait_standin.py")!r}, run_name="__main__")
    """

    outcome = diagnose_live(program)

    assert [finding["id"] for finding in outcome.report["findings"]] == ["metal-wait-until-completed"]
    assert "report_progress" not in outcome.blamed
    assert [(each["who"], each["doing"]) for each in outcome.cause["victims"]] == [
        ("report_progress", "waits for the GIL")
    ]


def test_a_wait_that_only_looked_like_a_certain_deadlock_is_still_reported_at_the_stall(diagnose_live):
    need_program("gcc")
    program = f"""
        import subprocess, sys, time

        for _ in range(15):
            time.sleep(0.1)
        subprocess.run([sys.executable, {str(PROGRAMS / "metal_wait_standin.py")!r}])
    """

    outcome = diagnose_live(program, stall=8)

    assert (outcome.cause["id"], outcome.report["trigger"]) == ("metal-wait-until-completed", "stall")
