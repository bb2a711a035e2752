"""Rules written as data: "one thread shows these frames". Built-in and users' files have the same form."""

import re
from typing import Annotated

import msgspec

from hangdiag.diagnose.graph.chains import Chain
from hangdiag.diagnose.index import patterns
from hangdiag.diagnose.index.naming import sentence
from hangdiag.diagnose.matching.rule import Group, Level, Match, Rule, prose

MAX_FILE_CHARACTERS = 1 << 20
_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Glob = Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]
_Id = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")]
_MAX_STARS = 4  # In one alternative. Each more multiplies the time that a failed match takes.


class RuleFileError(ValueError):
    """Names the file and the key."""


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    frames: Annotated[tuple[_Glob, ...], msgspec.Meta(min_length=1)]
    unless: tuple[_Glob, ...] = ()
    summary: str | None = None
    fix: str | None = None


class _File(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: _Id
    title: _Text
    why: _Text
    fix: _Text
    match: Annotated[tuple[_Table, ...], msgspec.Meta(min_length=1)]
    level: str = "known-bug"
    family: _Id | None = None
    group: Group = "Your rules"
    summary: str | None = None
    links: tuple[str, ...] = ()


Signature = Rule


def parse_signatures(text: str, source_name: str) -> tuple[Signature, ...]:
    if len(text) > MAX_FILE_CHARACTERS:
        raise RuleFileError(f"{source_name}: a rule file may hold at most {MAX_FILE_CHARACTERS:,} characters")
    try:
        return (rule_from(msgspec.toml.decode(text), source_name),)
    except msgspec.DecodeError as error:
        problem = str(error).replace("`$.", "`").replace("Object", "the rule").replace("field", "key")
        raise RuleFileError(f"{source_name}: {problem}") from None


def rule_from(keys: object, source_name: str) -> Rule:
    file = msgspec.convert(keys, _File, str_keys=True)
    level = Level.__members__.get(file.level.upper().replace("-", "_"))
    if level is None:
        choices = ", ".join(each.name.lower().replace("_", "-") for each in reversed(Level))
        raise RuleFileError(f"{source_name}: `level` is {file.level!r}; it must be one of {choices}")
    for index, table in enumerate(file.match):
        if any(choice.count("*") > _MAX_STARS for glob in (*table.frames, *table.unless) for choice in glob.split("|")):
            raise RuleFileError(f"{source_name}: a glob in `match[{index}]` has more than {_MAX_STARS} stars")
    return Rule(
        id=file.id,
        title=file.title,
        why=prose(file.why),
        fix=prose(file.fix),
        group=file.group,
        level=level,
        family=file.family,
        links=file.links,
        match=lambda chain: _match(file, chain),
    )


def _match(file: _File, chain: Chain) -> Match | None:
    for link in reversed(chain.links):
        frames = (*(link.thread.native or ()), *(link.thread.python or ()))
        for table in file.match:
            if patterns.has(frames, *table.frames) and not any(patterns.has(frames, each) for each in table.unless):
                words = {"who": link.who, "where": link.where}
                summary = _filled(table.summary or file.summary or "{who} is in {where}: " + file.title, words)
                fix = _filled(table.fix or file.fix, words)
                return Match(summary=sentence(summary), fix=fix, blame=link, ends_at=None if chain.cycle else link)
    return None


def _filled(text: str, words: dict[str, str]) -> str:
    return re.sub(r"\{(who|where)\}", lambda field: words[field[1]], prose(text))
