"""From a snapshot to a diagnosis: judge progress, name the roots, and say how sure that is."""

from collections.abc import Sequence
from typing import NamedTuple

from hangdiag.diagnose import patterns
from hangdiag.diagnose.chains import Chain, Weight, find_chains
from hangdiag.diagnose.findings import chain_finding, fold, lead_finding
from hangdiag.diagnose.progress import Sign, signs_of_progress
from hangdiag.diagnose.registry import catalogue
from hangdiag.diagnose.rule import Level, Match, Rule
from hangdiag.diagnose.scene import Scene, is_moving
from hangdiag.diagnose.signatures import Signature
from hangdiag.diagnose.situation import Situation
from hangdiag.model import Diagnosis, Finding, RunningTest, Snapshot, Verdict

MAX_CHAINS = 40
MAX_FINDINGS = 5
_ONE_STACK_NOTE = (
    "One dump shows a wait, not a hang. Take a second a minute later and analyze both, "
    "or run `hangdiag attach PID` on the live job: that also finds lock holders and the far ends of pipes."
)


class _Named(NamedTuple):
    chain: Chain
    rule: Rule
    match: Match
    others: tuple[str, ...]

    @property
    def level(self) -> Level:
        return self.rule.level if self.match.level is None else self.match.level


def diagnose(snapshot: Snapshot, signatures: Sequence[Signature] = ()) -> Diagnosis:
    """Pure: the same snapshot and rules always give the same diagnosis."""
    situation, rules, notes = Situation(snapshot), catalogue(signatures), list[str]()
    scene = situation.scene
    by_output = snapshot.progress_pattern is not None and snapshot.trigger == "stall"
    signs = [] if situation.is_stuck or by_output else signs_of_progress(situation)
    chains = find_chains(situation)
    # At a deadline something is wrong for sure, so what only may be progress does not excuse the job.
    excused = any(sign.convincing or snapshot.trigger != "timeout" for sign in signs)
    if excused:
        chains = [chain for chain in chains if _is_broken_regardless(chain)]
    named = _choose([each for chain in chains[:MAX_CHAINS] if (each := _name(chain, rules, notes))], scene)
    findings = _distinct([chain_finding(each.rule, each.match, each.chain, each.others) for each in named])
    findings = _with_leads(findings, named, scene, rules)
    verdict = _verdict(situation, named, findings, signs, excused)
    if scene.is_text and verdict == "suspect":
        notes.append(_ONE_STACK_NOTE)
    working = [sign.thread.id for sign in signs] if verdict == "progressing" else []
    shown = {*working, *(thread.id for finding in findings for thread in finding.threads)}
    shown |= {thread for finding in findings for group in finding.victims for thread in group.threads}
    return Diagnosis(
        verdict=verdict,
        trigger=snapshot.trigger,
        findings=tuple(findings),
        test=snapshot.test or _running_test(scene, findings),
        working=fold(situation, working),
        bystanders=fold(
            situation, (id for id in scene.threads if id not in shown and (findings or id not in situation.reached))
        ),
        notes=tuple(dict.fromkeys(notes)),
        waits=tuple(situation.waits.values()),
        snapshot=snapshot,
    )


def _is_broken_regardless(chain: Chain) -> bool:
    """A deadlock that stood still through the watch is worth knowing of, even while the rest goes on."""
    still = all(
        link.thread.activity and link.thread.activity.quiet_s > 0 and not is_moving(link.thread) for link in chain.cycle
    )
    return (
        bool(chain.cycle)
        and chain.weight is Weight.DEFINITE
        and still
        and chain.root.thread.id not in chain.situation.able
    )


def _name(chain: Chain, rules: Sequence[Rule], notes: list[str]) -> _Named | None:
    matches = []
    for rule in rules:
        try:
            if match := rule.match(chain):
                matches.append(_Named(chain, rule, match, ()))
        except Exception as error:  # One faulty rule must not cost the user the diagnosis.
            notes.append(f"The rule {rule.id} failed and was skipped: {type(error).__name__}: {error}")
    depth = {link.thread.id: index for index, link in enumerate(chain.links)}

    def rank(named: _Named) -> tuple[object, ...]:
        blame = named.match.blame.thread.id if named.match.blame else ""
        nearness = min(depth.get(blame, len(depth)), len(chain.links) - max(chain.cycle_length, 1))
        return named.level, named.rule.group == "Your rules", nearness, bool(named.rule.family)

    matches.sort(key=rank, reverse=True)
    others = tuple(each.rule.id for each in matches[1:] if each.level > Level.FALLBACK)
    return matches[0]._replace(others=others) if matches else None


def _choose(named: list[_Named], scene: Scene) -> list[_Named]:
    """The likeliest cause, then any other that is broken beyond doubt."""
    named = [each for each in named if each.chain.from_goal or each.chain.cycle or each.level >= Level.MECHANISM]
    if scene.is_text:  # An idle thread in a dump is no finding.
        named = [
            each
            for each in named
            if each.level >= Level.CONTEXT or not all(link.wait and link.wait.idle for link in each.chain.links)
        ]

    def rank(each: _Named) -> tuple[object, ...]:
        explained = each.level >= Level.MECHANISM
        weight = (
            max(each.chain.weight, Weight.SUSPICIOUS)
            if explained and (scene.is_text or each.chain.weight > Weight.IDLE)
            else each.chain.weight
        )
        return (
            each.level is Level.KNOWN_BUG,
            each.chain.from_goal and weight >= Weight.SUSPICIOUS and explained,
            weight,
            explained,
        )

    named.sort(key=rank, reverse=True)
    return named[:1] + [each for each in named[1:] if each.chain.weight is Weight.DEFINITE]


def _distinct(findings: list[Finding]) -> list[Finding]:
    kept: dict[object, Finding] = {}
    for finding in findings:
        kept.setdefault((finding.id, finding.location), finding)
    return list(kept.values())[:MAX_FINDINGS]


def _with_leads(findings: list[Finding], named: list[_Named], scene: Scene, rules: Sequence[Rule]) -> list[Finding]:
    """What log messages say comes before a stack that only shows some wait."""
    found = {finding.id for finding in findings}
    matches = [(rule, match) for rule in rules if rule.lead and rule.id not in found and (match := rule.lead(scene))]
    levels = [
        (rule.level if match.level is None else match.level, lead_finding(rule, match)) for rule, match in matches
    ]
    best = named[0].level if named else Level.FALLBACK
    levels.sort(key=lambda pair: pair[0], reverse=True)
    return [
        *(lead for level, lead in levels if level > best),
        *findings,
        *(lead for level, lead in levels if level <= best),
    ]


def _verdict(
    situation: Situation, named: list[_Named], findings: list[Finding], signs: list[Sign], excused: bool
) -> Verdict:
    cause = named[0] if named else None
    if excused:
        return "progressing"
    if not findings:
        return "progressing" if signs else "unknown"
    if situation.scene.is_text:
        has_cycle = bool(cause and cause.chain.cycle and cause.chain.weight is Weight.DEFINITE)
        untimed = (
            has_cycle and cause is not None and not any(link.wait and link.wait.timed for link in cause.chain.cycle)
        )
        return "stuck" if untimed or (cause and cause.match.proves_stuck) else "suspect"
    if situation.is_stuck or (cause and cause.match.proves_stuck and not signs):
        return "stuck"
    circling = bool(
        cause and cause.level <= Level.SYMPTOM and any(is_moving(link.thread) for link in cause.chain.links)
    )
    return "progressing" if signs and circling else "suspect"


def _running_test(scene: Scene, findings: Sequence[Finding]) -> RunningTest | None:
    """The test that pytest's own frames show, on the chain."""
    for each in reversed(findings[0].threads if findings else ()):
        thread = scene.threads[each.id]
        if runner := patterns.first(thread.python, "_pytest.runner.call_and_report"):
            name = scene.local(thread, "_pytest.runner.call_and_report", "item").value("_nodeid")
            call = patterns.find(thread.python, "_pytest.python.pytest_pyfunc_call")
            name = name or (thread.python[call - 1].function if call and thread.python else None)
            if name:
                return RunningTest(
                    name=str(name), phase=str(runner.values.get("when", "call")), process=scene.process_of(thread).id
                )
    return None
