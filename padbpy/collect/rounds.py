"""The rounds of requests that turn a job's launches into snapshots."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Literal, NamedTuple, Optional

from padbpy.collect import assemble, discover
from padbpy.collect.beside import with_other_work
from padbpy.collect.output import with_output
from padbpy.collect.profile import with_profile, with_shares
from padbpy.collect.roster import Roster, missing, unreadable
from padbpy.errors import UsageError
from padbpy.launch.fleet import Fleet
from padbpy.lazy import dataclass
from padbpy.model.activity import Progress
from padbpy.model.job import Missing, Note, Part
from padbpy.model.ranges import fold
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame
from padbpy.protocol.probes import Describe, Execute, Ping, Probes
from padbpy.protocol.profile import NodeProfile, SampleRanks
from padbpy.protocol.progress import Activities, Observe, Observed, Revisit
from padbpy.protocol.requests import Inspect, Inspection
from padbpy.protocol.source import (
    LibraryLines,
    ReadSource,
    ReadVariables,
    SourceFile,
    SourceLines,
    Variables,
)
from padbpy.rmgr import ResourceManager, Settings
from padbpy.runtimes.packages import needs_gdb, script_indexes
from padbpy.stacks import own_frame

_full_duplex_log = logging.getLogger("padbpy.debug.full_duplex")

_CLEAN_UP_SECONDS = 2  # for an agent to end the commands that ran out of time
_SOURCE_SECONDS = 3.0
_MOST_FILES = 200
_MOST_LINES = 2000

_SourceLine = tuple[str, Optional[str], int]  # path, library and line


@dataclass(frozen=True)
class Parts:
    """What to collect, and of which ranks."""

    stacks: bool = False
    queues: bool = False
    # Whose parameters and locals: nobody's, one rank's for each distinct stack, or everyone's.
    variables: Literal["none", "some", "all"] = "none"
    ranks: tuple[range, ...] | None = None
    hosts_given: bool = False
    progress: bool = False  # which needs stacks and queues
    shares: bool = False  # with `progress`: enough of a profile to name a clear straggler
    profile: bool = False  # which needs stacks
    step: str | None = None  # only this job step, whatever the settings say
    probe: Ping | Describe | Execute | None = None  # instead of reading the ranks
    signal: int | None = None  # sent to the ranks that answer the probe
    commands: bool = False
    usage: bool = False
    sources: bool = False  # the lines around the program's own frames
    expression: str | None = None  # to evaluate on each rank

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
            "profile": self.profile,
            "values": self.expression is not None,
        }
        return tuple(part for part, wanted in asked.items() if wanted)

    def of(self, roster: Roster) -> set[int] | None:
        """The launch's ranks that are wanted; None for all."""
        if self.ranks is None:
            return None
        return {
            rank for span in self.ranks for rank in range(span.start, min(span.stop, roster.size))
        }

    def found_in(self, roster: Roster) -> list[int]:
        """The wanted ranks that have a process, in order."""
        wanted = self.of(roster)
        return sorted(roster.processes if wanted is None else wanted.intersection(roster.processes))


def look(
    fleet: Fleet,
    found: discover.Discovery,
    manager: ResourceManager,
    settings: Settings,
    parts: Parts,
    *,
    every_host: bool,
) -> list[Snapshot]:
    """A snapshot of each launch that was found. `every_host`: the job has no others."""
    job, surveys, every = found
    step = parts.step or (settings.slurm_job_step if manager.has_steps else None)
    launches, notes = discover.worth_reporting(every, step)
    if not launches:
        if unread := unreadable(surveys, fleet.failures):
            return [Snapshot(job, None, parts.parts, missing=tuple(unread))]
        raise discover.no_ranks(job, surveys, every, step)
    unreached = {host: why for host, why in fleet.failures.items() if host not in surveys}
    rounds = _Rounds(
        fleet,
        settings,
        parts,
        _with_wanted_ranks(launches, parts),
        unreadable(surveys, unreached),
        set(surveys),
        every_host,
    )
    return rounds.run(Snapshot(job, None, parts.parts, notes=tuple(notes)))


def _with_wanted_ranks(launches: list[Roster], parts: Parts) -> list[Roster]:
    having = [roster for roster in launches if parts.of(roster) != set()]
    if not having:
        last = max(roster.size for roster in launches) - 1
        raise UsageError("the job has no such rank", remedy=f"give -r ranks from 0 to {last}")
    return having


class _Rounds(NamedTuple):
    """One look at some launches."""

    fleet: Fleet
    settings: Settings
    parts: Parts
    launches: list[Roster]
    unread: list[Missing]
    searched: set[str]
    every_host: bool  # of the job is among those that were tried

    def run(self, base: Snapshot) -> list[Snapshot]:
        """`base` has what all the launches' snapshots share."""
        parts = self.parts
        spans = {r.launch.id: fold(parts.found_in(r)) for r in self.launches}
        _full_duplex_log.debug(f"asking for {', '.join(parts.parts)} of ranks {spans}")
        if parts.probe:
            return self._probe(base, replace(parts.probe, ranks=spans))
        impostors: dict[str, tuple[int, ...]] = defaultdict(tuple)
        for host, pids in (item for roster in self.launches for item in roster.impostors.items()):
            impostors[self.fleet.machines[host]] += tuple(pids)
        snapshots = self._inspect(base, Inspect(spans, parts.stacks, parts.queues, dict(impostors)))
        if parts.variables != "none":
            snapshots = self._read_variables(snapshots)
        return self._read_sources(snapshots) if parts.sources else snapshots

    def _probe(self, base: Snapshot, request: Ping | Describe | Execute) -> list[Snapshot]:
        seconds = self.settings.timeout + (request.seconds if isinstance(request, Describe) else 0)
        if isinstance(request, Execute):
            seconds = request.seconds + _CLEAN_UP_SECONDS
        answers = self.fleet.ask(request, Probes, seconds)
        _full_duplex_log.debug(f"hosts that answered: {len(answers)}")
        bare = self._snapshots(base, dict.fromkeys(answers, Inspection()), self.fleet.failures, {})
        probed = {(host, r.pid): r for host, answer in answers.items() for r in answer.ranks}
        return [assemble.with_probes(snapshot, probed) for snapshot in bare]

    def _inspect(self, base: Snapshot, request: Inspect) -> list[Snapshot]:
        answers = self.fleet.ask(request, Inspection)
        _full_duplex_log.debug(f"hosts that answered: {len(answers)}")
        base, lost = replace(base, entered=self.fleet.entered), dict(self.fleet.failures)
        activities: dict[str, Activities] = {}
        profiles: dict[str, NodeProfile] = {}
        observed: dict[str, Observed] = {}
        seconds = (
            self.settings.profile_time if self.parts.profile else self.settings.progress_window
        )
        if self.parts.profile:
            profiles = self.fleet.ask(
                SampleRanks(seconds), NodeProfile, seconds + self.settings.timeout
            )
        if self.parts.progress:
            observe = Observe(seconds, self.parts.shares, self._gdb_budget())
            observed = self.fleet.ask(observe, Observed, seconds + self.settings.timeout)
            activities = self.fleet.ask(Revisit(), Activities)
            notes = (*base.notes, *self._lost_since(lost, "progress is unknown"))
            base = replace(base, progress=_progress(self.settings, activities), notes=notes)
        outputs = [node.output for node in activities.values() if node.output]
        snapshots = self._snapshots(base, answers, lost, activities)
        if self.parts.profile:
            failures = self.fleet.failures
            snapshots = [with_profile(one, seconds, profiles, failures) for one in snapshots]
        elif self.parts.shares and observed:
            snapshots = [with_shares(one, seconds, observed.values()) for one in snapshots]
        return [with_output(one, outputs) for one in with_other_work(self.fleet, snapshots)]

    def _snapshots(
        self,
        base: Snapshot,
        answers: dict[str, Inspection],
        lost: Mapping[str, str],
        activities: Mapping[str, Activities],
    ) -> list[Snapshot]:
        """`lost` has the reason for each host that gave no answer."""
        said = assemble.Answers(answers, activities, lost)
        # A rank that has overwritten its environment passes for a program with no launcher.
        strays = any(roster.launch.launcher == "none" for roster in self.launches)
        snapshots = []
        for roster in self.launches:
            wanted = self.parts.of(roster)
            table, lacking = said.table(roster, self.parts.found_in(roster))
            absent = missing(roster, wanted, self.unread, self.searched, every_host=self.every_host)
            if strays:
                absent = [replace(entry, gone=False) for entry in absent]
            notes = assemble.notes_of(item for item in answers.items() if item[0] in roster.nodes)
            if any(span.stop > roster.size for span in self.parts.ranks or ()):
                notes.append(Note(f"there are no ranks above {roster.size - 1}"))
            snapshots.append(
                replace(
                    base,
                    launch=roster.launch,
                    table=table,
                    missing=(*absent, *lacking),
                    notes=(*base.notes, *notes),
                )
            )
        return snapshots

    def _gdb_budget(self) -> float:
        budget = self.settings.gdb_budget
        by_whose = {"none": 0, "some": budget, "all": max(budget, self.settings.timeout)}
        return by_whose[self.parts.variables]

    def _read_variables(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        everyone, budget = self.parts.variables == "all", self._gdb_budget()
        pids = defaultdict(list)
        chosen = [_representatives(snapshot, everyone=everyone) for snapshot in snapshots]
        for rank in chain.from_iterable(chosen):
            pids[self.fleet.machines[rank.host]].append(rank.pid)
        if not pids or not budget:
            return snapshots
        lost = dict(self.fleet.failures)
        request = ReadVariables({machine: tuple(own) for machine, own in pids.items()}, budget)
        answers = self.fleet.ask(request, Variables, budget + 1)
        notes = assemble.notes_of(answers.items())
        notes += self._lost_since(lost, "no parameters or locals")
        return [assemble.with_variables(*both, answers, notes) for both in zip(snapshots, chosen)]

    def _read_sources(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        lines = [_source_lines(snapshot, self.fleet.failures) for snapshot in snapshots]
        every = {line: rank for own in lines for line, rank in own.items()}
        if not every:
            return snapshots
        seconds = min(_SOURCE_SECONDS, self.settings.timeout)
        answers = self.fleet.ask(_source_request(every, self.fleet.machines), SourceLines, seconds)
        found = {excerpt for answer in answers.values() for excerpt in answer.excerpts}
        excerpts = sorted(found, key=lambda excerpt: (excerpt.path, excerpt.first_line))
        paths = [{path for path, _, _ in own} for own in lines]
        notes = assemble.notes_of(answers.items())
        return [
            replace(
                snapshot,
                sources=tuple(e for e in excerpts if e.path in own),
                notes=(*snapshot.notes, *notes),
            )
            for snapshot, own in zip(snapshots, paths)
        ]

    def _lost_since(self, before: Mapping[str, str], cost: str) -> list[Note]:
        hosts = defaultdict(list)
        for host, reason in self.fleet.failures.items():
            if host not in before:
                hosts[reason].append(host)
        return [Note(f"{cost}: {reason}", hosts=tuple(own)) for reason, own in hosts.items()]


def _progress(settings: Settings, answers: Mapping[str, Activities]) -> Progress:
    kills = {host: node.oom_kills for host, node in answers.items() if node.oom_kills}
    return Progress(
        settings.progress_window, oom_kills=kills or None, stall_timeout=settings.stall_timeout
    )


def _representatives(snapshot: Snapshot, *, everyone: bool) -> list[Rank]:
    """One rank for each distinct stack, or `everyone`; the rarest stacks first."""
    numbers: dict[tuple[Frame, ...], int] = {(): 0}
    own = [
        numbers.setdefault(_with_variables(frames or ()), len(numbers))
        for frames in snapshot.stacks
    ]
    by_key: dict[frozenset[int], list[int]] = defaultdict(list)
    for group in snapshot.groups:
        if key := frozenset(own[i] for i in group.stacks if own[i]):
            by_key[key] += group.numbers
    ordered = sorted(by_key.values(), key=len)
    rest = (rank for ranks in ordered for rank in sorted(ranks)[1:]) if everyone else ()
    return [snapshot.table[rank] for rank in (*(ranks[0] for ranks in ordered), *rest)]


def _with_variables(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """The program's own frames: the rest have no variables to show."""
    return (*needs_gdb(frames), *(frames[index] for index in script_indexes(frames)))


def _source_lines(snapshot: Snapshot, lost: Mapping[str, str]) -> dict[_SourceLine, Rank]:
    """The program's own lines, innermost first, each with a rank on a node that still answers."""
    table, examples = snapshot.table, {}
    firsts = (
        next((n for n in g.numbers if table.host(n) not in lost), -1) for g in snapshot.groups
    )
    for number, group in sorted(zip(firsts, snapshot.groups), key=lambda pair: -pair[0]):
        examples.update(dict.fromkeys(group.stacks, table[number]) if number >= 0 else {})
    found: list[tuple[int, _SourceLine, Rank]] = []
    for index, rank in examples.items():
        own = filter(None, map(_source_line, snapshot.stacks[index] or ()))
        found += ((level, line, rank) for level, line in enumerate(own))
    lines: dict[_SourceLine, Rank] = {}
    for _, line, rank in sorted(found, key=lambda item: (item[0], item[2].rank)):
        lines.setdefault(line, rank)
    return lines


def _source_line(frame: Frame) -> _SourceLine | None:
    # Python names code that has no file <string>, <stdin> and so on.
    if not (frame.line and frame.path) or frame.path.startswith("<") or not own_frame([frame]):
        return None
    return (frame.path, frame.library, frame.line) if frame.library or frame.language else None


def _source_request(lines: dict[_SourceLine, Rank], machines: Mapping[str, str]) -> ReadSource:
    """Each file is read on one node, as the first rank that is in it sees it."""
    readers: dict[str, Rank] = {}
    numbers: dict[str, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    for (path, library, number), rank in list(lines.items())[:_MOST_LINES]:
        if path in readers or len(readers) < _MOST_FILES:
            readers.setdefault(path, rank)
            numbers[path][library].append(number)
    files = defaultdict(list)
    for path, rank in readers.items():
        uses = tuple(LibraryLines(library, tuple(own)) for library, own in numbers[path].items())
        files[machines[rank.host]].append(SourceFile(path, rank.pid, uses))
    return ReadSource({machine: tuple(own) for machine, own in files.items()})
