"""Whether a launch is hung, slow or progressing. docs/internals/verdict.md has it in words.

A rule gives a diagnosis, or None where it does not apply. The first that gives one decides.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from padbpy.model.diagnosis import Diagnosis, Finding, Kind, Verdict
from padbpy.model.snapshot import Snapshot
from padbpy.verdict import stragglers, waits
from padbpy.verdict.blame import Blame
from padbpy.verdict.graph import WaitGraph
from padbpy.verdict.states import RankStates


def diagnose(snapshot: Snapshot, graph: WaitGraph | None = None) -> Diagnosis:
    """`graph` is the snapshot's, for a caller that needs it too."""
    if snapshot.job.state == "suspended":
        return Diagnosis("unknown", doubt="suspended")
    graph = graph or WaitGraph(RankStates(snapshot))
    found = _deadlock(graph) or _without_deadlock(graph)
    active = tuple(sorted(graph.states.active)) if found.verdict == "hung" else ()
    on_gpu = graph.states.histories.on_gpu
    found = replace(found, on_gpu=on_gpu, permanent=found.permanent and not on_gpu)
    behind = stragglers.beside_verdict(snapshot.profile, found.verdict)
    return replace(found, active=active, seconds=_age(graph.states, found), stragglers=behind)


def _age(states: RankStates, found: Diagnosis) -> int | None:
    """A rank that spins as it waits has no age, unless its runtime keeps one."""
    first = next((f.ranks for f in found.findings[:1] if f.kind == "activity"), ())
    ages = [(activity and activity.seconds) or 0 for activity in map(states.activity, first)]
    if found.verdict == "hung" and not first and any(map(waits.age, states.ranks.examples)):
        named = (rank for finding in found.findings[:1] for rank in finding.ranks + finding.others)
        waiting = [rank for rank in named if rank in states.waits] or list(states.waits)
        ages = [waits.age(rank) or 0 for rank in states.ranks.examples_of(waiting)]
    return min(ages, default=0) or None


def _deadlock(graph: WaitGraph) -> Diagnosis | None:
    """Some ranks stay stuck even if every other rank does all that it can."""
    states = graph.states
    stopped = states.of["stopped"] & states.stalled
    gone = states.among("finalizing", "dead", "crashed")
    able = states.active | (states.among("blocked", "stopped") - stopped)
    wakeable = states.listening | stopped | graph.agreed
    # Nothing frees these: no signal, input or timer.
    if stuck := graph.stuck(able | wakeable | states.ticking):
        return _stuck_ranks(graph, stuck, gone, permanent=True)
    # Only something from outside the job frees these, and nothing says that it will come.
    if wakeable and (stuck := graph.stuck(able | states.ticking)):
        return _stuck_ranks(graph, stuck, gone | stopped)
    # A timer is sure to fire, and may be what the program waits for. It ends no stop or crash.
    if states.ticking and (stuck := graph.stuck(able)) and not stopped | states.of["crashed"]:
        found = _stuck_ranks(graph, stuck, gone)
        return replace(found, verdict="unknown", doubt=found.doubt or "ticking")
    return None


def _stuck_ranks(
    graph: WaitGraph, stuck: set[int], gone: set[int], *, permanent: bool = False
) -> Diagnosis:
    """`stuck` wait for each other or for `gone`. That is a hang if their silence is proven."""
    states, blame = graph.states, Blame(graph, stuck, stuck | gone if gone else stuck)
    awaited = blame.awaited()
    findings = _causes(states, awaited - states.of["finalizing"]) + blame.findings()
    found = _diagnosis("hung", findings, stuck)
    if blame.rests_on(states.unsure) or _may_be_receiving(states, stuck, awaited):
        return replace(found, verdict="unknown", doubt="unseen")
    return replace(found, permanent=permanent)


def _may_be_receiving(states: RankStates, stuck: set[int], awaited: set[int]) -> bool:
    """A finalizing rank still delivers what it sent, so a wait for it needs proof of silence."""
    if not (finalizing := awaited & states.of["finalizing"]):
        return False
    queues = (rank.queues for rank in states.ranks.examples_of(finalizing))
    activities = (rank.activity for rank in states.ranks.examples_of(stuck))
    silent = all(one and (one.messages == "still" or one.stuck) for one in activities)
    silent &= stuck.isdisjoint(states.unsure)
    return not silent and any(not q or q.sends != () for q in queues)


def _without_deadlock(graph: WaitGraph) -> Diagnosis:
    """Every wait leads to a rank that is working, halted outside the runtime, or unseen."""
    states = graph.states
    if for_good := states.stalled - states.of["blocked"]:
        # No rank releases one that is stopped or has crashed, and the job cannot end without it.
        found = _caused_by(states, "hung", for_good)
        wakeable = states.ticking or states.listening or states.active
        return replace(found, permanent=states.halted <= states.of["crashed"] and not wakeable)
    if states.messages_move and not states.halted:
        # Traffic elsewhere says nothing of ranks that may be waiting for each other.
        blind = tuple(
            sorted(states.waiting(states.waits, lambda wait: wait.blind and not wait.free))
        )
        if blind[1:]:
            return _diagnosis("unknown", (Finding("blind", blind),), ())
        return Diagnosis("progressing")
    blame = Blame(graph, states.waiters, set(range(states.size)))
    awaited = blame.awaited() if states.waiters else states.halted | states.of["unknown"]
    return (
        _messages_move(states, awaited)
        or _awaited_is_unseen(states, awaited)
        or _awaited_is_working(states, awaited)
        or _nobody_waits(states)
        or _halted_outside(graph, blame, awaited)
        or _unexplained(graph, awaited)
    )


def _messages_move(states: RankStates, awaited: set[int]) -> Diagnosis | None:
    """Traffic is a sign of life, though all is not well while a rank is halted."""
    if not states.messages_move:
        return None
    return _caused_by(states, "slow", awaited & states.halted or states.halted)


def _awaited_is_unseen(states: RankStates, awaited: set[int]) -> Diagnosis | None:
    """An unseen rank may be about to send, so nothing can be concluded."""
    unseen = states.of["unknown"]
    if awaited & unseen or (unseen and not states.of["working"]):
        return _caused_by(states, "unknown", awaited | unseen)
    return None


def _awaited_is_working(states: RankStates, awaited: set[int]) -> Diagnosis | None:
    """A rank at work will get to the others, and may yet release one that is halted."""
    working = states.of["working"]
    if awaited & working or (states.waiters and working and awaited & states.halted):
        return _caused_by(states, "slow", awaited - states.of["dead"])
    return None


def _nobody_waits(states: RankStates) -> Diagnosis | None:
    """Work that holds nobody up is progress, unless all of it is sleep or a wait for data."""
    working = states.of["working"]
    if not working or states.waiters:
        return None
    activities = (rank.activity for rank in states.ranks.examples_of(working))
    if all(one and (one.naps or one.awaits) for one in activities):
        return _caused_by(states, "slow", working | states.halted)
    return _caused_by(states, "slow", states.halted) if states.halted else Diagnosis("progressing")


def _halted_outside(graph: WaitGraph, blame: Blame, awaited: set[int]) -> Diagnosis | None:
    """No rank works, and some wait on the outside world. That is a hang once it has lasted."""
    states, halted = graph.states, graph.states.halted
    if not halted or states.of["working"] or (graph.free and not awaited & halted):
        return None
    found = _caused_by(states, "hung", awaited & halted or halted)
    if halted - states.stalled:
        return replace(found, verdict="slow")
    if blame.rests_on(states.unsure):
        return replace(found, verdict="unknown", doubt="unseen")
    if states.ticking & halted:
        return replace(found, verdict="unknown", doubt="ticking")
    activities = (rank.activity for rank in states.ranks.examples_of(halted))
    hopeless = all(activity and activity.hopeless for activity in activities)
    permanent = hopeless and not (states.ticking or states.listening)
    if states.others_work and not permanent:
        return replace(found, verdict="slow")
    return replace(found, permanent=permanent)


def _unexplained(graph: WaitGraph, awaited: set[int]) -> Diagnosis:
    """Ranks wait, but for nothing that another rank is seen to withhold."""
    states = graph.states
    waiting = graph.free or states.of["finalizing"]
    kind: Kind = "transfer" if waiting <= states.transferring else "entered"
    entered = [Finding(kind, tuple(sorted(waiting)))] if waiting else []
    return _caused_by(states, "unknown", awaited & states.of["dead"], *entered)


def _caused_by(states: RankStates, verdict: Verdict, ranks: set[int], *more: Finding) -> Diagnosis:
    """A rank that is blocked on a working rank's lock or pipe only waits for that one."""
    activities = ((rank, states.activity(rank)) for rank in sorted(ranks & states.halted))
    holders = {rank: activity and activity.holding_rank for rank, activity in activities}
    queued = {rank: by for rank, by in holders.items() if by is not None and by in states.active}
    ranks = ranks.difference(queued).union(queued.values())
    more = (Finding("queued", tuple(queued)), *more) if queued else more
    return _diagnosis(verdict, (*_causes(states, ranks), *more), states.waiters if ranks else ())


def _causes(states: RankStates, ranks: set[int]) -> tuple[Finding, ...]:
    """Ranks that wait for no other, by what they do: the halted first, then the fewest."""
    alike: dict[tuple[Kind, str | None, bool], list[int]] = defaultdict(list)
    for number in sorted(ranks):
        if activity := states.activity(number):
            alike["activity", activity.doing, activity.messages == "undelivered"].append(number)
        elif number in states.unjoined:
            alike["unjoined", None, False].append(number)
        else:
            alike["dead" if number in states.of["dead"] else "missing", None, False].append(number)
    findings = (Finding(key[0], tuple(numbers)) for key, numbers in alike.items())
    working = states.of["working"]
    return tuple(sorted(findings, key=lambda f: (f.ranks[0] in working, len(f.ranks))))


def _diagnosis(
    verdict: Verdict, findings: tuple[Finding, ...], waiters: Iterable[int]
) -> Diagnosis:
    suspects = set[int]().union(*(finding.suspects for finding in findings))
    behind = set(waiters).difference(suspects, *(finding.others for finding in findings))
    return Diagnosis(verdict, tuple(sorted(suspects)), False, findings, tuple(sorted(behind)))
