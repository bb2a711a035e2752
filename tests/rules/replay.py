"""Snapshots recorded from real runs, and the text that pins a diagnosis."""

import gzip
from functools import cache

from hangdiag.report.stored import load_snapshot
from hangdiag.report.terminal import plain_text
from tests.support import ROOT

RECORDED = ROOT / "tests" / "recorded"


def recording_of(name):
    return RECORDED / f"{name}.json.gz"


@cache
def recorded(name):
    return load_snapshot(gzip.decompress(recording_of(name).read_bytes()))


def pinned_text(diagnosis):
    """The report, then the whole of each chain, which the report may shorten."""
    chains = [
        f"{finding.id}: " + " -> ".join(f"{step.who} [{step.basis.value}]" for step in finding.chain)
        for finding in diagnosis.findings
    ]
    return "\n".join([plain_text(diagnosis), *chains]) + "\n"
