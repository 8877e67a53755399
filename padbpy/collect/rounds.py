"""The rounds of questions that turn a job into snapshots."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from padbpy.collect import assemble, discover
from padbpy.collect.roster import Roster, missing, troubles
from padbpy.config import settings
from padbpy.errors import UsageError
from padbpy.launch.fleet import Fleet
from padbpy.model.activity import Progress
from padbpy.model.ranges import fold
from padbpy.model.snapshot import Note, Part, Rank, Snapshot
from padbpy.model.stack import Frame
from padbpy.protocol.codec import Malformed
from padbpy.protocol.probes import Describe, Execute, Ping, Probes
from padbpy.protocol.progress import Activities, Observe, Observed, Revisit
from padbpy.protocol.requests import Inspect, Inspection, Survey
from padbpy.protocol.source import (
    LibraryLines,
    ReadSource,
    ReadVariables,
    SourceFile,
    SourceLines,
    Variables,
)
from padbpy.rmgr import Settings
from padbpy.runtimes import is_own_code
from padbpy.stacks import own_frame

_full_duplex_log = logging.getLogger("padbpy.debug.full_duplex")


class Watched(NamedTuple):
    progress: Progress | None
    answers: dict[str, Activities]  # by host
    notes: tuple[Note, ...]


UNWATCHED = Watched(None, {}, ())


def watch(fleet: Fleet, settings: settings.Settings) -> Watched:
    before = set(fleet.failures)
    window = settings.progress_window
    fleet.ask(Observe(window), Observed, window + settings.timeout)
    answers = fleet.ask(Revisit(), Activities)
    ages = [one.output_age for one in answers.values() if one.output_age is not None]
    progress = Progress(
        window,
        min(ages, default=None),
        next((one.exception for one in answers.values() if one.exception), None),
        {host: one.oom_kills for host, one in answers.items() if one.oom_kills} or None,
    )
    return Watched(progress, answers, tuple(lost_since(fleet, before, "progress is unknown")))


def lost_since(fleet: Fleet, before: set[str], cost: str) -> list[Note]:
    return [
        Note(f"{cost}: {reason}", hosts=(host,))
        for host, reason in fleet.failures.items()
        if host not in before
    ]


_SECONDS = 3.0
_MOST_FILES = 200
_MOST_PLACES = 2000

Place = tuple[str, "str | None", int]  # path, library and line


def quoted(fleet: Fleet, snapshots: list[Snapshot], timeout: float) -> list[Snapshot]:
    places = [_places(snapshot, fleet) for snapshot in snapshots]
    askers: dict[str, Rank] = {}
    lines: dict[str, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    every = {place: rank for some in places for place, rank in some.items()}
    for (path, library, line), rank in list(every.items())[:_MOST_PLACES]:
        if path in askers or len(askers) < _MOST_FILES:
            askers.setdefault(path, rank)
            lines[path][library].append(line)
    files = defaultdict(list)
    for path, rank in askers.items():
        mentions = tuple(
            LibraryLines(library, tuple(some)) for library, some in lines[path].items()
        )
        files[fleet.machines[rank.host]].append(SourceFile(path, rank.pid, mentions))
    if not files:
        return snapshots
    request = ReadSource({machine: tuple(some) for machine, some in files.items()})
    answers = fleet.ask(request, SourceLines, min(_SECONDS, timeout))
    found = {one for answer in answers.values() for one in answer.excerpts}
    excerpts = sorted(found, key=lambda one: (one.path, one.first_line))
    paths = [{path for path, _, _ in some} for some in places]
    return [
        replace(snapshot, sources=tuple(one for one in excerpts if one.path in own))
        for snapshot, own in zip(snapshots, paths)
    ]


def _places(snapshot: Snapshot, fleet: Fleet) -> dict[Place, Rank]:
    """A rank for each, on a node that still answers. The innermost frames come first."""
    stacks = {
        id(thread.frames): (thread.frames, rank)
        for rank in reversed(snapshot.ranks)
        if rank.host not in fleet.failures
        for thread in rank.threads or ()
    }
    found: list[tuple[int, Place, Rank]] = []
    for frames, rank in stacks.values():
        own = [
            (frame.path, frame.library, frame.line)
            for frame in frames or ()
            # Python names code that has no file <string>, <stdin> and so on.
            if frame.line and frame.path and not frame.path.startswith("<") and own_frame([frame])
            if frame.library or frame.language
        ]
        found += ((depth, place, rank) for depth, place in enumerate(own))
    places: dict[Place, Rank] = {}
    for _, place, rank in sorted(found, key=lambda item: (item[0], item[2].rank)):
        places.setdefault(place, rank)
    return places


def representatives(ranks: Sequence[Rank], *, everyone: bool = False) -> list[Rank]:
    """One rank for each distinct stack, or `everyone`; the rarest stacks first.

    Only the program's own compiled frames count: the rest have no variables to show.
    """
    places: dict[int, int] = {}  # by the identity of a stack, which ranks share
    numbers: dict[tuple[Frame, ...], int] = {(): 0}
    groups: dict[frozenset[int], list[Rank]] = defaultdict(list)
    for rank in ranks:
        own = []
        for thread in rank.threads or ():
            place = places.get(id(thread.frames))
            if place is None:
                frames = tuple(f for f in thread.frames or () if is_own_code(f) and not f.language)
                place = places[id(thread.frames)] = numbers.setdefault(frames, len(numbers))
            if place:
                own.append(place)
        if own:
            groups[frozenset(own)].append(rank)
    ordered = sorted(groups.values(), key=len)
    firsts = [group[0] for group in ordered]
    return firsts + [rank for group in ordered for rank in group[1:]] if everyone else firsts


_PARTING_SECONDS = 2  # for an agent to end the commands that ran out of time


@dataclass(frozen=True)
class Parts:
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
    fleet: Fleet, found: discover.Discovery, settings: Settings, wants: Parts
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
    _full_duplex_log.debug(f"asking for {', '.join(wants.parts)} of ranks {spans}")
    if wants.probe:
        probed = fleet.ask(replace(wants.probe, ranks=spans), Probes, _time_for(wants, settings))
        _full_duplex_log.debug(f"hosts that answered: {len(probed)}")
        base, blank = Snapshot(job, None, wants.parts, notes=tuple(notes)), Inspection()
        answers = dict.fromkeys(probed, blank)
        bare = merge(base, launches, wants, surveys, answers, unreached, dict(fleet.failures), {})
        by_place = assemble.by_place(probed)
        return [assemble.attach(snapshot, by_place) for snapshot in bare]
    answers = fleet.ask(Inspect(spans, wants.stacks, wants.queues), Inspection)
    _full_duplex_log.debug(f"hosts that answered: {len(answers)}")
    lost = dict(fleet.failures)
    watched = watch(fleet, settings) if wants.progress else UNWATCHED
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
        snapshots = quoted(fleet, snapshots, settings.timeout)
    return snapshots


def merge(
    base: Snapshot,
    launches: list[Roster],
    wants: Parts,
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


def _time_for(wants: Parts, settings: Settings) -> float:
    if isinstance(wants.probe, Execute):
        return wants.probe.seconds + _PARTING_SECONDS
    return settings.timeout + (wants.probe.seconds if isinstance(wants.probe, Describe) else 0)


def _with_wanted_ranks(launches: list[Roster], wants: Parts) -> list[Roster]:
    having = [one for one in launches if wants.of(one) != set()]
    if not having:
        last = max(one.size for one in launches) - 1
        raise UsageError("the job has no such rank", remedy=f"give -r ranks from 0 to {last}")
    return having


def _deepen(
    fleet: Fleet, snapshots: list[Snapshot], settings: Settings, wants: Parts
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
    request = ReadVariables({machine: tuple(some) for machine, some in pids.items()}, budget)
    depths = fleet.ask(request, Variables, budget + 1)
    notes = assemble.notes_of(depths.items())
    notes += lost_since(fleet, before, "no parameters or locals")
    return [assemble.deepened(snapshot, depths, notes) for snapshot in snapshots]
