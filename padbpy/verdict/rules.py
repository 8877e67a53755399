"""Whether a launch is hung, slow or progressing. docs/verdict.md gives the rules in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from padbpy.model.diagnosis import Diagnosis, Finding, Kind, Verdict
from padbpy.model.snapshot import Snapshot
from padbpy.verdict.blame import Blame
from padbpy.verdict.graph import WaitGraph
from padbpy.verdict.states import RankStates, Standing


def diagnose(snapshot: Snapshot) -> Diagnosis:
    if snapshot.job.state == "suspended":
        return Diagnosis("unknown", doubt="suspended")
    standings = RankStates(snapshot)
    graph = WaitGraph(standings)
    found = _deadlock(standings, graph) or _hold_up(standings, graph)
    active = _all(standings, "moving", "working", "unknown") if found.verdict == "hung" else ()
    return replace(found, active=tuple(sorted(active)))


def _deadlock(standings: RankStates, graph: WaitGraph) -> Diagnosis | None:
    """Ranks that stay stuck whatever the rest do. Each pass gives up one more hope for them."""
    ticking, listening = standings.ticking, standings.listening
    able = _all(standings, "moving", "working", "unknown", "blocked")
    hopes = [(set(), True), (listening | standings.of["stopped"], False), (ticking, False)]
    for index, (given_up, permanent) in enumerate(hopes):
        if index and not given_up:
            continue
        stuck = graph.stuck(able.union(*(ranks for ranks, _ in hopes[index + 1 :])))
        if not stuck:
            continue
        fallen = _all(standings, "finalizing", "dead", "crashed")
        fallen |= standings.of["stopped"] if index else set()
        blame = Blame(standings, stuck, stuck | fallen)
        findings = _causes(standings, blame.ends() - standings.of["finalizing"]) + blame.findings()
        found = _diagnosis("hung", findings, stuck)
        if blame.rests_on(standings.unsure) or _may_be_receiving(standings, stuck, blame.ends()):
            return replace(found, verdict="unknown", doubt="unseen")
        if given_up is ticking:
            return replace(found, verdict="unknown", doubt="ticking")
        return replace(found, permanent=permanent)
    return None


def _may_be_receiving(standings: RankStates, stuck: set[int], awaited: set[int]) -> bool:
    """MPI_Finalize still delivers what was sent, so waiting for it takes proof of silence too."""
    queues = (standings.ranks[rank].queues for rank in awaited & standings.of["finalizing"])
    return not stuck.isdisjoint(standings.unsure) and any(not q or q.sends != () for q in queues)


def _hold_up(standings: RankStates, graph: WaitGraph) -> Diagnosis:
    """With no deadlock, all waits lead to ranks that work, are blocked or could not be seen."""
    of = standings.of
    waiters = _all(standings, "waiting", "finalizing")
    halted = _all(standings, "blocked", "stopped", "crashed")
    alive = bool(standings.moved or of["moving"])
    if alive and not halted:
        return Diagnosis("progressing")
    blame = Blame(standings, waiters, set(range(standings.size)))
    awaited = blame.ends() if waiters else halted | of["unknown"]

    def because(verdict: Verdict, ranks: set[int], *more: Finding) -> Diagnosis:
        return _diagnosis(verdict, [*_causes(standings, ranks), *more], waiters if ranks else ())

    if alive:
        if awaited & halted and graph.stuck(_all(standings, "moving", "working", "unknown")):
            return because("slow", awaited & halted)
        return Diagnosis(
            "progressing", findings=tuple(_causes(standings, of["crashed"] | of["stopped"]))
        )
    if awaited & of["unknown"] or (of["unknown"] and not of["working"]):
        return because("unknown", awaited | of["unknown"])
    if awaited & of["working"] or (waiters and of["working"] and awaited & halted):
        return because("slow", awaited - of["dead"])
    if of["working"] and not waiters:
        activities = (standings.ranks[rank].activity for rank in of["working"])
        if all(one and one.doing == "sleeping" for one in activities):
            return because("slow", of["working"] | halted)
        return Diagnosis("progressing", findings=tuple(_causes(standings, halted)))
    unexplained = [Finding("entered", tuple(sorted(graph.free)))] if graph.free else []
    if halted and not of["working"] and (awaited & halted or not graph.free):
        found = because("hung", awaited & halted or halted)
        if blame.rests_on(standings.unsure):
            return replace(found, verdict="unknown", doubt="unseen")
        if standings.ticking & halted:
            return replace(found, verdict="unknown", doubt="ticking")
        wakeable = standings.ticking or standings.listening
        return replace(found, permanent=halted <= of["crashed"] and not wakeable)
    finalizing = [Finding("entered", tuple(sorted(of["finalizing"])))] if of["finalizing"] else []
    return because("unknown", awaited & of["dead"], *(unexplained or finalizing))


def _all(standings: RankStates, *kinds: Standing) -> set[int]:
    return set().union(*(standings.of[kind] for kind in kinds))


def _causes(standings: RankStates, ranks: set[int]) -> list[Finding]:
    """Ranks that do not wait in MPI, grouped by what they do."""
    alike: dict[tuple[Kind, str | None, bool], list[int]] = defaultdict(list)
    for number in sorted(ranks):
        rank = standings.ranks.get(number)
        activity = rank and rank.activity
        if activity:
            alike["activity", activity.doing, activity.messages == "undelivered"].append(number)
        else:
            alike["dead" if number in standings.of["dead"] else "missing", None, False].append(
                number
            )
    findings = [Finding(key[0], tuple(numbers)) for key, numbers in alike.items()]
    return sorted(
        findings, key=lambda one: (one.ranks[0] in standings.of["working"], len(one.ranks))
    )


def _diagnosis(verdict: Verdict, findings: list[Finding], waiters: Iterable[int]) -> Diagnosis:
    suspects = {rank for finding in findings for rank in finding.suspects}
    named = {rank for finding in findings for rank in finding.others}
    behind = set(waiters) - suspects - named
    return Diagnosis(
        verdict, tuple(sorted(suspects)), False, tuple(findings), tuple(sorted(behind))
    )
