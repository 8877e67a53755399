"""From every node's survey to the job's launches: who is each rank, and who is missing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field, replace
from itertools import filterfalse
from typing import NamedTuple

from padbpy import hostlist
from padbpy.launch import bootstrap
from padbpy.lazy import dataclass
from padbpy.model.job import Launch, Missing, Note, Sighting
from padbpy.protocol.requests import FoundRanks, LocalLaunch, Survey
from padbpy.text import words

_UNREACHED = (
    "run padbpy --check JOBID to try each way in; the settings launch-mode, connect-timeout and "
    "group-wrapper choose them"
)
_GONE = "no process: exited, or never started"
_UNJOINED = "a program there has not called init_process_group, so its rank is not known"


class Placed(NamedTuple):
    """What a node's like processes share."""

    host: str
    found: FoundRanks


@dataclass
class Roster:
    """One launch, such as an mpirun or a job step, and the process of each of its ranks."""

    launch: Launch
    nodes: dict[str, LocalLaunch] = field(default_factory=dict)
    processes: dict[int, Placed] = field(default_factory=dict)  # by rank
    pids: dict[int, int] = field(default_factory=dict)  # by rank
    placed: list[Placed] = field(default_factory=list)  # the distinct values of `processes`
    # By host, the pids that bear the launch's name and are not among `processes`.
    impostors: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    absent: dict[int, Missing] = field(default_factory=dict)  # by rank: seen to have no program
    clashes: list[Missing] = field(default_factory=list)
    mpi: bool = False
    unstarted: list[Missing] = field(default_factory=list)  # what may yet become its ranks

    @property
    def world(self) -> int | None:
        """The size of the PyTorch world that its ranks have joined."""
        return max((local.world for local in self.nodes.values() if local.world), default=None)

    @property
    def size(self) -> int:
        return self.launch.size or max([*self.processes, *self.absent], default=-1) + 1

    def ranks_of(self, placed: Placed) -> Sequence[int]:
        """Less those that another process claimed first."""
        claimed = placed.found.ranks
        if not self.clashes:
            return claimed
        return [rank for rank in dict.fromkeys(claimed) if self.processes[rank] is placed]

    @property
    def is_whole(self) -> bool:
        """Whether each of its ranks has been seen, alive or not."""
        dead = sum(rank not in self.processes for rank in self.absent)
        return len(self.processes) + dead == self.launch.size


def rosters(surveys: Mapping[str, Survey]) -> list[Roster]:
    """The launches that belong to the job."""
    launchers = {name for survey in surveys.values() for name in survey.origins}
    launches: dict[str, Roster] = {}
    for host, survey in surveys.items():
        for local in survey.launches:
            launches.setdefault(local.launch.id, Roster(local.launch)).nodes[host] = local
    own = [roster for roster in launches.values() if _belongs_to_job(roster, launchers)]
    for roster in own:
        if roster.launch.id.isupper():  # only a variable's name: nothing ties its nodes together
            roster.nodes = {host: local for host, local in roster.nodes.items() if local.in_job}
        _add_ranks(roster, surveys)
        roster.unstarted = list(_unstarted(roster, surveys))
    return sorted(own, key=lambda roster: (len(roster.launch.id), roster.launch.id))


def merged(launches: list[Roster]) -> dict[str, Launch]:
    """By id, the launches whose ranks make up one PyTorch world, as a step on each node may."""
    parts = defaultdict(list)
    for roster in launches:
        counts = {len(roster.processes), *(local.local_size for local in roster.nodes.values())}
        if roster.world and roster.world not in counts:
            parts[roster.world].append(roster)
    found = {}
    for world, own in parts.items():
        ranks = [rank for roster in own for rank in roster.processes]
        if len(own) > 1 and len(ranks) == len(set(ranks)):
            whole = replace(own[0].launch, size=world)
            found.update(dict.fromkeys((roster.launch.id for roster in own), whole))
    return found


def _unstarted(roster: Roster, surveys: Mapping[str, Survey]) -> Iterator[Missing]:
    """On the hosts where nothing says how many of its ranks were started."""
    ranks: dict[str, set[int]] = defaultdict(set)
    for host, found in roster.placed if roster.world else ():
        ranks[host].update(set(found.pids).difference(roster.impostors.get(host, ())))
    waiting = at_rendezvous(surveys)
    for host, survey in surveys.items():
        if (local := roster.nodes.get(host)) and (local.local_size or local.local_ranks):
            continue
        if waiting and survey.rendezvous:
            agents = tuple(one.agent for one in survey.rendezvous)
            yield Missing(host, None, waiting.text, waiting.remedy, processes=agents)
        elif roster.world and (others := [p for p in survey.unjoined if p.pid not in ranks[host]]):
            yield Missing(host, None, _UNJOINED, processes=tuple(others))


def at_rendezvous(surveys: Mapping[str, Survey]) -> Note | None:
    """What to say if torchrun's agents have no workers because they wait for each other."""
    waiting = [(host, one.nodes) for host, survey in surveys.items() for one in survey.rendezvous]
    if not waiting:
        return None
    hosts, wanted = list(dict.fromkeys(host for host, _ in waiting)), max(n for _, n in waiting)
    text = (
        f"torchrun waits at the rendezvous on {hostlist.compress(hosts)}, so it has started no "
        f"workers: it wants {words.count(wanted, 'node')}, and {len(waiting)} "
        f"{'is' if len(waiting) == 1 else 'are'} waiting"
    )
    if len(waiting) >= wanted:
        same = "--rdzv-endpoint and --rdzv-id, or the same --master-addr and its own --node-rank"
        return Note(text, f"if this lasts, check that each has the same {same}")
    remedy = "check that --nnodes is the number of nodes on which torchrun was started"
    if absent := [host for host in surveys if host not in hosts]:
        remedy += f", and see the job's output for what became of it on {hostlist.compress(absent)}"
    return Note(text, remedy)


def _belongs_to_job(roster: Roster, launchers: set[str]) -> bool:
    """Some of its ranks are marked as the job's, or were started by one of the job's launchers."""
    nodes = roster.nodes.values()
    return any(local.in_job or not launchers.isdisjoint(local.origins) for local in nodes)


def _add_ranks(roster: Roster, surveys: Mapping[str, Survey]) -> None:
    own = [
        (host, found)
        for host in roster.nodes
        for found in surveys[host].found
        if found.launch == roster.launch.id
    ]
    programs = {found.program for _, found in own if found.mpi}
    roster.mpi = bool(programs)
    for host, found in own:
        # In an MPI launch, something else with no MPI is what a dead rank's wrapper went on to.
        if programs and found.program and found.program not in programs:
            name = found.program.rpartition("/")[2]
            roster.impostors[host] += found.pids
            for rank, pid in zip(found.ranks, found.pids):
                roster.absent[rank] = _dead(host, rank, (Sighting(pid, name, found.state),))
        else:
            _place(roster, Placed(host, found))
    for host, survey in surveys.items():
        for found in survey.found if host not in roster.nodes else ():
            if found.launch == roster.launch.id:
                roster.impostors[host] += found.pids
    for host in roster.nodes:
        for remains in surveys[host].remains:
            if remains.launch == roster.launch.id:
                roster.absent[remains.rank] = _dead(host, remains.rank, remains.processes)


def _place(roster: Roster, placed: Placed) -> None:
    """The first process that claims a rank has it."""
    before, pids, processes = len(roster.pids), roster.pids, roster.processes
    for rank, pid in zip(placed.found.ranks, placed.found.pids):
        if rank in pids:
            reason = f"pid {pid} also claims rank {rank}, and is left out"
            roster.clashes.append(Missing(placed.host, None, reason))
            roster.impostors[placed.host].append(pid)
        else:
            processes[rank], pids[rank] = placed, pid
    roster.placed += [placed] * (len(pids) > before)


def _dead(host: str, rank: int, processes: tuple[Sighting, ...]) -> Missing:
    reason = "the program is not running: it has exited, or has not been started"
    return Missing(host, (rank,), reason, processes=processes, gone=True)


def unreadable(surveys: Mapping[str, Survey], failures: Mapping[str, str]) -> list[Missing]:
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
    roster: Roster,
    wanted: set[int] | None,
    unread: list[Missing],
    searched: Collection[str],
    *,
    every_host: bool,
) -> list[Missing]:
    """Account for each wanted rank that has no process, naming its host only where that is certain.

    `unread` is from `unreadable`. `every_host`: a scheduler listed the hosts, and all were tried.
    """
    entries = [why for rank, why in sorted(roster.absent.items()) if rank not in roster.processes]
    shortfalls = _shortfalls(roster, entries)
    unread = unread if roster.is_whole else unread + roster.unstarted
    unread_hosts = {why.host for why in unread}
    exited = sum(count for host, count in shortfalls.items() if host not in unread_hosts)
    placed, unplaced = _place_unseen(roster, unread_hosts, shortfalls, exited)
    for why in unread:
        if ranks := placed.pop(why.host, None):
            entries.append(replace(why, ranks=_sorted(ranks)))
        elif unplaced or (wanted is None and _may_hide_other_ranks(why, roster)):
            entries.append(why)
    entries += [
        Missing(host, _sorted(ranks), _GONE, gone=True) for host, ranks in placed.items() if ranks
    ]
    if unplaced:
        ran_here = every_host and _may_have_held_more(roster, searched)
        entries.append(_host_unknown(unplaced, exited, bool(unread), ran_here))
    return (entries if wanted is None else _only(entries, wanted)) + roster.clashes


def _shortfalls(roster: Roster, dead: list[Missing]) -> dict[str | None, int]:
    """How many ranks each host lacks, where the launcher says how many it started but not which."""
    seen = Counter(why.host for why in dead)
    for placed in roster.placed:
        seen[placed.host] += len(roster.ranks_of(placed))
    return {
        host: local.local_size - seen[host]
        for host, local in roster.nodes.items()
        if local.local_ranks is None and local.local_size and local.local_size > seen[host]
    }


def _place_unseen(
    roster: Roster, unread: set[str | None], shortfalls: dict[str | None, int], exited: int
) -> tuple[dict[str | None, set[int]], set[int]]:
    """The ranks of which there is no trace: by host where that is certain, and the rest."""
    unseen = set(filterfalse(roster.processes.__contains__, range(roster.size))).difference(
        roster.absent
    )
    placed: dict[str | None, set[int]] = {}
    for host, local in roster.nodes.items():
        if local.local_ranks is not None:
            placed[host] = unseen.intersection(local.local_ranks)
            unseen -= placed[host]
    # If only one host can hold the rest, it does. One that was read must lack just that many.
    candidates = unread.difference(placed).union(shortfalls)
    if len(candidates) == 1 and (unread or len(unseen) == exited):
        placed[candidates.pop()], unseen = unseen, set()
    return placed, unseen


def _may_hide_other_ranks(unread: Missing, roster: Roster) -> bool:
    """With every rank accounted for, a closed process matters only if the size is unknown."""
    return not unread.processes or roster.launch.size is None


def _may_have_held_more(roster: Roster, searched: Collection[str]) -> bool:
    """If every host says how many ranks it had, the rest ran beyond the scheduler's list."""
    nodes = map(roster.nodes.get, searched)
    return not all(local and (local.local_size or local.local_ranks) for local in nodes)


def _host_unknown(ranks: set[int], exited: int, some_unread: bool, ran_here: bool) -> Missing:
    """Ranks are gone if the hosts that were read lack just that many, or must have held them."""
    if len(ranks) == exited or (ran_here and not some_unread):
        return Missing(None, _sorted(ranks), _GONE, gone=True)
    if some_unread:
        return Missing(None, _sorted(ranks), "not found on the hosts that answered")
    remedy = "if the job has more hosts, name them all with --hosts"
    return Missing(None, _sorted(ranks), f"{_GONE}, or on another host", remedy)


def _only(entries: list[Missing], wanted: set[int]) -> list[Missing]:
    """An entry that names no ranks stays only beside one that names a wanted rank."""
    narrowed = []
    for entry in entries:
        ranks = entry.ranks and tuple(rank for rank in entry.ranks if rank in wanted)
        if ranks != ():
            narrowed.append(replace(entry, ranks=ranks))
    return narrowed if any(entry.ranks for entry in narrowed) else []


def _sorted(ranks: set[int]) -> tuple[int, ...]:
    return tuple(sorted(ranks))
