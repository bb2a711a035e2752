"""Text as people have it reads as the clean text does."""

import html
import itertools
import json
import random
import re
import textwrap

import pytest

from tests.traces.reading import RECORDED, names, read, recorded, stacks, threads

PREFIXES = {
    "github": lambda n: f"2026-03-14T09:26:{n % 60:02}.{n * 7919 % 10**7:07}Z ",
    "gh-run-view": lambda n: f"test (3.12)\tRun the tests\t2026-03-14T09:26:{n % 60:02}.5897932Z ",
    "gitlab": lambda n: f"2026-03-14T09:26:{n % 60:02}.589793Z 01O ",
    "jenkins": lambda n: f"[2026-03-14T09:26:{n % 60:02}.589Z] ",
    "clock": lambda n: f"09:26:{n % 60:02} ",
    "kubelet": lambda n: f"2026-03-14T09:26:53.{n:09}+01:00 stderr F ",
    "journal": lambda n: f"Mar 14 09:26:{n % 60:02} node1 python[4100]: ",
    "docker-build": lambda n: f"#12 {n / 10:.3f} ",
    "compose": lambda n: "trainer-1  | ",
    "kubectl": lambda n: "[pod/trainer-0/main] ",
    "rank": lambda n: "[rank3]: ",
    "torchrun-tee": lambda n: "[default3]:",
    "mpirun": lambda n: "[1,3]<stderr>:",
    "srun": lambda n: " 3: ",
    "pdsh": lambda n: "gpu-07: ",
    "ray": lambda n: "(Trainer pid=4100, ip=10.0.0.7) ",
    "vllm": lambda n: f"ERROR 03-14 09:26:{n % 60:02} [core.py:588] ",
    "quote": lambda n: "> ",
    "pytest": lambda n: "E   ",
    "line-numbers": lambda n: f"{n + 95}: ",
    "cat-n": lambda n: f"{n + 1:6}\t",
    "logger": lambda n: f"2026-03-14 09:26:{n % 60:02},589 - app.jobs - ERROR - ",
    "counter": lambda n: f"[{n + 80746}] ",
    "colour": lambda n: "\x1b[2m\x1b[36m",
}
RANK_LABELS = ("rank", "torchrun-tee", "mpirun")


def prefixed(text, *kinds):
    lines = text.splitlines()
    return "".join("".join(PREFIXES[kind](n) for kind in kinds) + f"{line}\n" for n, line in enumerate(lines))


def wrapped(text, width, trim=False):
    pieces = (line[at : at + width] for line in text.splitlines() for at in range(0, len(line) or 1, width))
    return "\n".join(piece.rstrip() if trim else piece for piece in pieces)


def fenced(text):
    return f"It hangs on rank 0, see #12 (and #13).\n\n```text\n{text}```\n\nThread 2 looks odd (to me). Any idea?\n"


COPIES = {
    "crlf-and-bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "fenced": fenced,
    "quoted-twice": lambda text: prefixed(fenced(text), "quote", "quote"),
    "indented": lambda text: textwrap.indent(text, "      "),
    "padded": lambda text: "\n".join(line.ljust(200) for line in text.splitlines()),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "html": html.escape,
    "no-break-spaces": lambda text: text.replace(" ", "\xa0"),
    "coloured": lambda text: text.replace("File ", "File \x1b[35m").replace(", line ", "\x1b[0m, line \x1b[1;35m"),
    "github-links": lambda text: text.replace("#", "pytorch#"),
    "wrapped-80": lambda text: wrapped(text, 80),
    "wrapped-61": lambda text: wrapped(text, 61),
    "wrapped-100-trimmed": lambda text: wrapped(text, 100, trim=True),
    "stamped-then-wrapped": lambda text: wrapped(prefixed(text, "github"), 120),
    "wrapped-then-quoted": lambda text: prefixed(wrapped(text, 80), "quote"),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_reads_as_the_original(copy):
    # Flight Recorder's frames bear no label, and lose their rank when they are both broken and quoted.
    sampled = [name for name in RECORDED if (copy, name) != ("wrapped-then-quoted", "written/nccl-watchdog")]

    assert [name for name in sampled if not reads_alike(COPIES[copy](recorded(name)), name)] == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", PREFIXES)
def test_a_prefix_changes_no_stack(kind):
    # A torchrun log has ranks of its own.
    sampled = [name for name in RECORDED if not (name.startswith(("ranks/", "written/nccl")) and kind in RANK_LABELS)]

    assert [name for name in sampled if not reads_alike(prefixed(recorded(name), kind), name)] == []


@pytest.mark.parametrize("tool", ["py-spy", "pystack", "faulthandler", "gdb", "lldb", "eu-stack", "interrupt", "ps"])
def test_an_unknown_prefix_is_learnt(tool):
    def relayed(text):
        return "".join(f"<job 7 at {n * 13} ms> {line}\n" for n, line in enumerate(text.splitlines()))

    sampled = [name for name in RECORDED if re.fullmatch(rf".*/(asyncio-)?{tool}(-native|-3.*)?", name)]

    assert sampled
    assert [name for name in sampled if not reads_alike(relayed(recorded(name)), name)] == []


def reads_alike(text, name):
    snapshot = read(text)
    return snapshot is not None and stacks(snapshot) == stacks(read(recorded(name)))


@pytest.mark.parametrize("label", ["[rank{}]: ", "[1,{}]<stdout>:", "{}: ", "web_{}  | ", "(W pid=4{}) ", "w{} >> "])
def test_labels_separate_interleaved_processes(label):
    sources = ["starved/faulthandler-3.12", "crossed/py-spy", "gil_join/gdb", "starved/interrupt-3.13"]
    queues = [[label.format(n) + line for line in recorded(name).splitlines()] for n, name in enumerate(sources)]
    order = [n for n, lines in enumerate(queues) for _ in lines]
    random.Random(5).shuffle(order)

    snapshot = read("\n".join(queues[n].pop(0) for n in order))

    assert stacks(snapshot) == sorted(itertools.chain(*(stacks(read(recorded(name))) for name in sources)))


def test_the_label_gives_the_rank():
    snapshot = read(prefixed(recorded("starved/py-spy"), "github", "compose", "torchrun-tee", "rank"))

    assert [process.rank for process in snapshot.processes] == [3]


def test_a_heading_gives_the_rank():
    snapshot = read(f"=== rank 0 ===\n{recorded('starved/py-spy')}\nRank 1:\n{recorded('crossed/py-spy')}")

    assert [process.rank for process in snapshot.processes] == [0, 1]


@pytest.mark.parametrize(
    "name", ["starved/interrupt-3.13", "starved/faulthandler-3.12", "starved/pystack", "tracker/gdb-3.12.10"]
)
def test_lost_indentation_and_word_wrapping(name):
    lines = recorded(name).splitlines()

    assert reads_alike("\n".join(line.strip() for line in lines), name)
    assert reads_alike("\n".join(textwrap.fill(line, 62, break_on_hyphens=False) for line in lines), name)


@pytest.mark.parametrize("name", ["starved/interrupt-3.13", "crossed/py-spy", "gil_join/gdb", "crossed/faulthandler"])
def test_other_output_between_the_lines(name):
    assert reads_alike(recorded(name).replace("\n", "\nINFO:root:step 7 done (3 s)\n"), name)


def test_a_traceback_inside_a_json_log_record():
    record = json.dumps({"level": "error", "exception": recorded("starved/interrupt-3.8").rstrip()})

    assert reads_alike(record, "starved/interrupt-3.8")


def test_a_progress_bar_in_front_of_the_first_line():
    text = " 12%|█▏   | 12/100\r 13%|█▎   | 13/100 [00:05<00:40]^C" + recorded("starved/interrupt-3.8")

    assert reads_alike(text, "starved/interrupt-3.8")


def test_a_dump_without_its_first_lines():
    text = "".join(recorded("crossed/py-spy").splitlines(keepends=True)[5:])

    assert [names(thread.python)[-1] for thread in threads(read(text))] == ["<module>", *["Thread._bootstrap"] * 2]


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 150, 1000])
def test_every_dump_is_found_in_a_large_log(offset):
    chatter = "2026-03-14 09:26:53 INFO step done\n"
    lead = chatter * (((1 << 20) - offset) // len(chatter))  # The dump lies across two of the reader's chunks.
    sampled = RECORDED[offset % 3 :: 3] if offset else RECORDED

    assert [name for name in sampled if not reads_alike(lead + recorded(name) + chatter * 200, name)] == []
