"""The files through which a job's hangdiags talk. It needs no lock and no clock, so the folder may be on NFS.

    .nodes/JOB/members/NAME     one for each hangdiag; says so when its command has exited
    .nodes/JOB/N/               round N; whoever makes this folder leads it
    .nodes/JOB/N/ask-K          what the leader wants next
    .nodes/JOB/N/K/NAME         each member's answer

Rounds that were there before a member joined are an earlier job's, and it never reads them.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from hangdiag.watch.nodes.membership import Membership

FOLDER = ".nodes"


class Member(NamedTuple):
    host: str
    token: str
    status: int | None = None  # Its command's, once that has exited.


class Mailbox:
    def __init__(self, report_dir: str, membership: Membership) -> None:
        """Raises OSError if the folder cannot be written."""
        self.membership = membership
        self._me = Member(os.uname().nodename, os.urandom(8).hex())
        self.name = self._me.token if membership.number is None else str(membership.number)
        self._report_dir = Path(report_dir).absolute()
        self._path = self._report_dir / FOLDER / membership.job
        is_new = not self._report_dir.exists()
        (self._path / "members").mkdir(parents=True, exist_ok=True)
        if is_new:
            (self._path / "made-the-folder").touch()
        self._earlier = set() if membership.is_unique else set(_listing(self._path / "left"))
        self._round = max(self._rounds(), default=0)
        self._register(self._me)

    def members(self) -> dict[str, Member]:
        found = {}
        for name in _listing(self._path / "members"):
            with contextlib.suppress(OSError, ValueError, TypeError):
                found[name] = Member(*json.loads((self._path / "members" / name).read_bytes()))
        return {name: each for name, each in found.items() if each.token not in self._earlier}

    def leave(self, status: int) -> None:
        """The last to leave takes our files away, and the report folder too if we made it for nothing."""
        with contextlib.suppress(OSError):
            self._register(self._me._replace(status=status))
            (self._path / "left").mkdir(exist_ok=True)
            (self._path / "left" / self._me.token).touch()
            if len(set(_listing(self._path / "left")) - self._earlier) >= self.membership.size:
                self._tidy()

    def _tidy(self) -> None:
        if not any(self._path.glob("*/*/*.json")):
            is_ours = (self._path / "made-the-folder").exists()
            shutil.rmtree(self._path, ignore_errors=True)
            self._path.parent.rmdir()
            if is_ours:
                self._report_dir.rmdir()

    def is_summoned(self) -> bool:
        return max(self._rounds(), default=0) > self._round

    def enter_round(self) -> bool:
        """Open the next round, or join one that is open. True for its leader."""
        latest = max(self._rounds(), default=0)
        if latest > self._round:
            self._round = latest
            return False
        self._round += 1
        try:
            (self._path / str(self._round)).mkdir()
        except FileExistsError:
            return False
        for old in self._rounds():
            if old < self._round - 1:
                shutil.rmtree(self._path / str(old), ignore_errors=True)
        return True

    def ask(self, step: int, question: bytes) -> None:
        (self._here / str(step)).mkdir()
        _write(self._here / f"ask-{step}", question)

    def drop_answers(self) -> None:
        for name in filter(str.isdecimal, _listing(self._here)):
            shutil.rmtree(self._here / name, ignore_errors=True)

    def latest_question(self, after: int) -> tuple[int, bytes] | None:
        step = max((int(name[4:]) for name in _listing(self._here) if name.startswith("ask-")), default=0)
        return (step, (self._here / f"ask-{step}").read_bytes()) if step > after else None

    def answer(self, step: int, answer: bytes, *, is_snapshot: bool) -> None:
        _write(self._here / str(step) / f"{self.name}.{'json' if is_snapshot else 'txt'}", answer)

    def answers(self, step: int) -> dict[str, Path]:
        folder = self._here / str(step)
        return {name.partition(".")[0]: folder / name for name in _listing(folder)}

    @property
    def _here(self) -> Path:
        return self._path / str(self._round)

    def _rounds(self) -> list[int]:
        return [int(name) for name in _listing(self._path) if name.isdecimal()]

    def _register(self, member: Member) -> None:
        _write(self._path / "members" / self.name, json.dumps(member).encode())


def _listing(folder: Path) -> list[str]:
    """Opening a folder makes an NFS client ask the server. Looking one name up may be answered from its cache."""
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError:
        return []


def _write(path: Path, data: bytes) -> None:
    staged = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    staged.write_bytes(data)
    staged.replace(path)
