"""From every node's survey to the job's launches: who is each rank, and who is missing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from padbpy.launch import bootstrap
from padbpy.model.snapshot import Launch, Missing, Sighting
from padbpy.protocol.requests import FoundRanks, LocalLaunch, Survey

_UNREACHED = (
    "run padbpy --check JOBID to try each way in; the settings launch-mode, connect-timeout and "
    "group-wrapper choose them"
)


class Seat(NamedTuple):
    host: str
    pid: int
    found: FoundRanks


@dataclass
class Roster:
    launch: Launch
    nodes: dict[str, LocalLaunch] = field(default_factory=dict)
    seats: dict[int, Seat] = field(default_factory=dict)  # by rank
    absent: dict[int, Missing] = field(default_factory=dict)  # by rank: seen to have no program
    clashes: list[Missing] = field(default_factory=list)
    mpi: bool = False

    @property
    def size(self) -> int:
        return self.launch.size or max([*self.seats, *self.absent], default=-1) + 1


def rosters(surveys: Mapping[str, Survey]) -> list[Roster]:
    """The launches that belong to the job."""
    launchers = {name for survey in surveys.values() for name in survey.origins}
    launches: dict[str, Roster] = {}
    for host, survey in surveys.items():
        for here in survey.launches:
            launches.setdefault(here.launch.id, Roster(here.launch)).nodes[host] = here
    for launch_id, roster in list(launches.items()):
        nodes = roster.nodes
        if not any(h.in_job or not launchers.isdisjoint(h.origins) for h in nodes.values()):
            del launches[launch_id]
        elif launch_id.isupper():  # only a variable's name: nothing ties one node's to another's
            roster.nodes = {host: here for host, here in nodes.items() if here.in_job}
    for roster in launches.values():
        _seat(roster, surveys)
    return [launches[launch_id] for launch_id in sorted(launches, key=lambda i: (len(i), i))]


def _seat(roster: Roster, surveys: Mapping[str, Survey]) -> None:
    launch_id = roster.launch.id
    found = [(h, one) for h in roster.nodes for one in surveys[h].found if one.launch == launch_id]
    programs = {one.program for _, one in found if one.mpi}
    roster.mpi = bool(programs)
    for host, one in found:
        for rank, pid in zip(one.ranks, one.pids):
            # In an MPI launch, something else with no MPI is what a dead rank's wrapper went on to.
            if programs and one.program and one.program not in programs:
                name = one.program.rpartition("/")[2]
                roster.absent[rank] = _dead(host, rank, (Sighting(pid, name, one.state),))
            elif rank in roster.seats:
                reason = f"pid {pid} also claims rank {rank}, and is left out"
                roster.clashes.append(Missing(host, None, reason))
            else:
                roster.seats[rank] = Seat(host, pid, one)
    for host in roster.nodes:
        for remains in surveys[host].remains:
            if remains.launch == launch_id:
                roster.absent[remains.rank] = _dead(host, remains.rank, remains.processes)


def _dead(host: str, rank: int, processes: tuple[Sighting, ...]) -> Missing:
    reason = "the program is not running: it has exited, or has not been started"
    return Missing(host, (rank,), reason, processes=processes, gone=True)


def troubles(surveys: Mapping[str, Survey], failures: Mapping[str, str]) -> list[Missing]:
    """Hosts and processes that could not be read, so may hold ranks of any launch."""
    return [
        Missing(
            host, None, reason, bootstrap.REMEDY if bootstrap.LEFT_ALONE in reason else _UNREACHED
        )
        for host, reason in failures.items()
    ] + [
        Missing(host, None, refusal.reason, refusal.remedy, processes=refusal.processes)
        for host, survey in surveys.items()
        for refusal in survey.refusals
    ]


def missing(
    roster: Roster, wanted: set[int] | None, trouble: list[Missing], *, every_host: bool
) -> list[Missing]:
    """Account for each wanted rank that has no seat, naming its host only where that is certain.

    `every_host`: a scheduler listed the hosts, so the job has no others.
    """
    unseen = {r for r in range(roster.size) if r not in roster.seats and r not in roster.absent}
    entries = [one for rank, one in sorted(roster.absent.items()) if rank not in roster.seats]
    troubled = {one.host: one for one in reversed(trouble)}
    seen: dict[str | None, int] = defaultdict(int)
    for host in (*(s.host for s in roster.seats.values()), *(one.host for one in entries)):
        seen[host] += 1
    placed: dict[str | None, set[int]] = {}
    suspects = dict.fromkeys(troubled)
    short = 0  # of the ranks that were started on hosts that could be read
    for host, here in roster.nodes.items():
        if here.local_ranks is not None:
            placed[host] = unseen.intersection(here.local_ranks)
            unseen -= placed[host]
            suspects.pop(host, None)
        elif here.local_size is not None and here.local_size > seen[host]:
            suspects[host] = None
            short += 0 if host in troubled else here.local_size - seen[host]
    if len(suspects) == 1 and (troubled or len(unseen) == short):
        placed[next(iter(suspects))], unseen = unseen, set()

    for one in trouble:
        ranks = placed.pop(one.host, None)
        if ranks:
            entries.append(
                Missing(one.host, _sorted(ranks), one.reason, one.remedy, None, one.processes)
            )
        elif unseen or (wanted is None and (not one.processes or roster.launch.size is None)):
            entries.append(one)
    gone = "no process: exited, or never started"
    entries += [
        Missing(host, _sorted(ranks), gone, gone=True) for host, ranks in placed.items() if ranks
    ]
    if unseen and (len(unseen) == short or (every_host and not trouble)):
        entries.append(Missing(None, _sorted(unseen), gone, gone=True))
    elif unseen:
        reason = (
            "not found on the hosts that answered" if trouble else gone + ", or on another host"
        )
        remedy = None if trouble else "if the job has more hosts, name them all with --hosts"
        entries.append(Missing(None, _sorted(unseen), reason, remedy))
    if wanted is not None:
        entries = _only(entries, wanted)
    return entries + roster.clashes


def _only(entries: list[Missing], wanted: set[int]) -> list[Missing]:
    kept = []
    for one in entries:
        ranks = one.ranks and tuple(rank for rank in one.ranks if rank in wanted)
        if ranks != ():
            kept.append(replace(one, ranks=ranks))
    return kept if any(one.ranks for one in kept) else []


def _sorted(ranks: set[int]) -> tuple[int, ...]:
    return tuple(sorted(ranks))
