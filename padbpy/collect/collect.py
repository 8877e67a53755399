"""The rounds of questions that turn a job into snapshots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from padbpy.analysis.representatives import representatives
from padbpy.collect import assemble, debug, discover, probes, progress
from padbpy.collect.roster import Roster, missing, troubles
from padbpy.errors import UsageError
from padbpy.launch.fleet import Fleet
from padbpy.model.codec import Malformed
from padbpy.model.probes import Describe, Execute, Ping, Probes
from padbpy.model.protocol import Activities, Deepen, Depth, Inspect, Inspection, Survey
from padbpy.model.ranges import fold
from padbpy.model.snapshot import Note, Part, Snapshot
from padbpy.rmgr import Settings

_PARTING_SECONDS = 2  # for an agent to end the commands that ran out of time


@dataclass(frozen=True)
class Wants:
    stacks: bool = False
    queues: bool = False
    # Whose parameters and locals: nobody's, one rank's for each distinct stack, or everyone's.
    variables: Literal["none", "some", "all"] = "none"
    ranks: tuple[range, ...] | None = None
    hosts_given: bool = False
    progress: bool = False  # which needs stacks and queues
    step: str | None = None  # only this job step, whatever the settings say
    probe: Ping | Describe | Execute | None = None  # instead of reading the ranks
    signal: int | None = None  # sent to the ranks that answer the probe
    commands: bool = False
    usage: bool = False
    sources: bool = False  # the lines around the program's own frames

    @property
    def parts(self) -> tuple[Part, ...]:
        asked: dict[Part, bool] = {
            "stacks": self.stacks,
            "variables": self.variables != "none",
            "queues": self.queues,
            "progress": self.progress,
            "process": isinstance(self.probe, Describe),
            "output": isinstance(self.probe, Execute),
            "tids": self.probe == Ping(tids=True),
            "ping": self.probe == Ping() and self.signal is None,
            "signal": self.signal is not None,
            "commands": self.commands,
            "usage": self.usage,
        }
        return tuple(part for part, wanted in asked.items() if wanted)

    def of(self, roster: Roster) -> set[int] | None:
        if self.ranks is None:
            return None
        return {
            rank for span in self.ranks for rank in range(span.start, min(span.stop, roster.size))
        }

    def seated(self, roster: Roster) -> set[int]:
        wanted = self.of(roster)
        return set(roster.seats) if wanted is None else wanted.intersection(roster.seats)


def look(
    fleet: Fleet, found: discover.Discovery, settings: Settings, wants: Wants
) -> list[Snapshot]:
    """A snapshot of each launch that was found."""
    job, surveys, every = found
    step = wants.step or (settings.slurm_job_step if job.rmgr == "slurm" else None)
    launches, notes = discover.worth_reporting(every, step)
    if not launches:
        trouble = troubles(surveys, fleet.failures)
        if not trouble:
            raise discover.no_ranks(job, surveys, every, step)
        return [Snapshot(job, None, wants.parts, missing=tuple(trouble))]
    launches = _with_wanted_ranks(launches, wants)
    unreached = dict(fleet.failures)
    spans = {one.launch.id: fold(sorted(wants.seated(one))) for one in launches}
    debug.log("full_duplex", f"asking for {', '.join(wants.parts)} of ranks {spans}")
    if wants.probe:
        probed = fleet.ask(replace(wants.probe, ranks=spans), Probes, _time_for(wants, settings))
        debug.log("full_duplex", f"hosts that answered: {len(probed)}")
        base, blank = Snapshot(job, None, wants.parts, notes=tuple(notes)), Inspection()
        answers = dict.fromkeys(probed, blank)
        bare = merge(base, launches, wants, surveys, answers, unreached, dict(fleet.failures), {})
        by_place = probes.by_place(probed)
        return [probes.attach(snapshot, by_place) for snapshot in bare]
    answers = fleet.ask(Inspect(spans, wants.stacks, wants.queues), Inspection)
    debug.log("full_duplex", f"hosts that answered: {len(answers)}")
    lost = dict(fleet.failures)
    watched = progress.watch(fleet, settings) if wants.progress else progress.UNWATCHED
    base = Snapshot(
        job,
        None,
        wants.parts,
        notes=(*notes, *watched.notes),
        progress=watched.progress,
        entered=fleet.entered,
    )
    snapshots = merge(base, launches, wants, surveys, answers, unreached, lost, watched.answers)
    if wants.variables != "none":
        snapshots = _deepen(fleet, snapshots, settings, wants)
    if wants.sources:
        from padbpy.collect import sources

        snapshots = sources.quoted(fleet, snapshots, settings.timeout)
    return snapshots


def merge(
    base: Snapshot,
    launches: list[Roster],
    wants: Wants,
    surveys: dict[str, Survey],
    answers: dict[str, Inspection],
    unreached: dict[str, str],
    lost: dict[str, str],
    activities: Mapping[str, Activities],
) -> list[Snapshot]:
    """`unreached` hosts failed before they were surveyed; `lost` ones at any time."""
    facts = {}
    stacks: dict[Any, Any] = {}
    for host, answer in answers.items():
        try:
            facts[host] = assemble.facts_of(answer, stacks, activities.get(host))
        except Malformed as error:
            lost = {**lost, host: f"its agent failed: {error}"}
    trouble = troubles(surveys, {h: why for h, why in unreached.items() if h not in surveys})
    every_host = not wants.hosts_given and base.job.rmgr not in ("mpirun", "local")
    # A rank that has overwritten its environment passes for a program with no launcher.
    strays = any(one.launch.launcher == "none" for one in launches)
    snapshots = []
    for roster in launches:
        wanted = wants.of(roster)
        ranks, lacking = assemble.ranks_of(roster, wanted, facts, lost)
        absent = missing(roster, wanted, trouble, every_host=every_host)
        if strays:
            absent = [replace(one, gone=False) for one in absent]
        notes = assemble.notes_of(item for item in answers.items() if item[0] in roster.nodes)
        if wants.ranks and max(span.stop for span in wants.ranks) > roster.size:
            notes.append(Note(f"there are no ranks above {roster.size - 1}"))
        snapshots.append(
            replace(
                base,
                launch=roster.launch,
                ranks=tuple(ranks),
                missing=(*absent, *lacking),
                notes=(*base.notes, *notes),
            )
        )
    return snapshots


def _time_for(wants: Wants, settings: Settings) -> float:
    if isinstance(wants.probe, Execute):
        return wants.probe.seconds + _PARTING_SECONDS
    return settings.timeout + (wants.probe.seconds if isinstance(wants.probe, Describe) else 0)


def _with_wanted_ranks(launches: list[Roster], wants: Wants) -> list[Roster]:
    having = [one for one in launches if wants.of(one) != set()]
    if not having:
        last = max(one.size for one in launches) - 1
        raise UsageError("the job has no such rank", remedy=f"give -r ranks from 0 to {last}")
    return having


def _deepen(
    fleet: Fleet, snapshots: list[Snapshot], settings: Settings, wants: Wants
) -> list[Snapshot]:
    pids = defaultdict(list)
    for snapshot in snapshots:
        for rank in representatives(snapshot.ranks, everyone=wants.variables == "all"):
            pids[fleet.machines[rank.host]].append(rank.pid)
    budget = settings.gdb_budget
    if wants.variables == "all":
        budget = max(budget, settings.timeout)
    if not pids or not budget:
        return snapshots
    before = set(fleet.failures)
    request = Deepen({machine: tuple(some) for machine, some in pids.items()}, budget)
    depths = fleet.ask(request, Depth, budget + 1)
    notes = assemble.notes_of(depths.items())
    notes += progress.lost_since(fleet, before, "no parameters or locals")
    return [assemble.deepened(snapshot, depths, notes) for snapshot in snapshots]
