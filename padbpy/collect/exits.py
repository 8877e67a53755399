"""Ranks that exit, and jobs that end, while padbpy is looking at them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from padbpy.errors import NoRanks
from padbpy.launch.fleet import Fleet
from padbpy.model.job import Job, Missing, Note
from padbpy.model.ranges import fold
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.probes import Ping, Probes
from padbpy.text import words

DEAD = "X"  # the state of a rank that was read, and had gone by the end of the window
EXITED = "it exited while padbpy was looking"
_JOB_ENDED = "the job ended while padbpy was looking at it"
_PROGRAM_ENDED = "the program ended while padbpy was looking at it: every rank has exited"


class JobEnded(NoRanks):
    """It ended before anything could be read."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"job {job.id} ended while padbpy was looking at it", remedy=_remedy(job))


def _remedy(job: Job) -> str:
    if job.state == "pending":
        return "it is back in the queue, so try again once it runs"
    if job.scheduler_state:
        return f"see its output; padbpy --usage {job.id} may show how it ended"
    return "see its output for how it ended"


def ending(snapshot: Snapshot) -> Missing | None:
    """Why it has no verdict, if that is because the launch ended."""
    reasons = (_JOB_ENDED, _PROGRAM_ENDED)
    return next((m for m in snapshot.missing if m.part == "progress" and m.reason in reasons), None)


def any_exited(snapshot: Snapshot) -> bool:
    return any(rank.state == DEAD for rank in snapshot.table.examples) or any(
        missing.reason == EXITED for missing in snapshot.missing
    )


def exited_since(fleet: Fleet, snapshot: Snapshot) -> set[int]:
    """Ask about one rank of each kind, and about the rest only if one of those has gone."""

    def gone(ranks: Collection[Rank]) -> set[int]:
        assert snapshot.launch
        request = Ping({snapshot.launch.id: fold(sorted(rank.rank for rank in ranks))})
        answers = fleet.ask(request, Probes).items()
        pids = {(host, r.pid) for host, answer in answers for r in answer.ranks if r.gone}
        return {rank.rank for rank in ranks if (rank.host, rank.pid) in pids}

    examples = [group.first for group in snapshot.groups]
    return gone(snapshot.ranks) if examples and gone(examples) else set()


def settled(snapshot: Snapshot, late: set[int]) -> Snapshot:
    """Of a job that goes on. `late` are the ranks that exited only after they had been watched."""
    table = snapshot.table
    dead = table.where(lambda rank: rank.state == DEAD)
    gone = late | dead
    if late or any_exited(snapshot):
        gone.update(n for missing in snapshot.missing if missing.gone for n in missing.ranks or ())
        if snapshot.launch and len(gone) == snapshot.launch.size:
            return _ended(snapshot, _PROGRAM_ENDED)
    # The others were watched before these exited, so must not be taken to wait for dead ranks.
    if late := late - dead:
        note = Note(f"{words.ranks(late)} exited just after being read")
        snapshot = replace(snapshot, notes=(*snapshot.notes, note))
    if not dead:
        return snapshot
    by_host = defaultdict(list)
    for rank in sorted(dead):
        by_host[table.host(rank)].append(rank)
    exited = [Missing(host, tuple(own), EXITED, gone=True) for host, own in by_host.items()]
    living = RankTable(tuple(like for like in table.like if like.first.state != DEAD))
    # A verdict's shares say nothing of ranks that were on their way out.
    return replace(snapshot, table=living, missing=(*snapshot.missing, *exited), profile=None)


def of_ended_job(snapshot: Snapshot, job: Job, lost: Mapping[str, str]) -> Snapshot:
    """`lost` has the reason for each agent that went with the job, which is then of no interest."""
    said = tuple(lost.values())
    missing = []
    for entry in snapshot.missing:
        unread = not (entry.gone or entry.part) and (entry.host is None or entry.host in lost)
        if not unread and entry.reason != EXITED:
            missing.append(entry)
        elif entry.ranks:
            missing.append(Missing(entry.host, entry.ranks, _JOB_ENDED, gone=True))
    notes = tuple(note for note in snapshot.notes if not note.text.endswith(said))
    job = replace(snapshot.job, state=job.state, scheduler_state=job.scheduler_state)
    return _ended(replace(snapshot, job=job, missing=tuple(missing), notes=notes), _JOB_ENDED)


def _ended(snapshot: Snapshot, reason: str) -> Snapshot:
    """What was read stays, but no verdict: ranks on their way out may have looked hung."""
    if "progress" in snapshot.collected:
        numbers = tuple(snapshot.numbers())
        why = Missing(None, numbers, reason, _remedy(snapshot.job), "progress", gone=True)
        return replace(
            snapshot,
            collected=tuple(part for part in snapshot.collected if part != "progress"),
            progress=None,
            profile=None,
            table=snapshot.table.changed(lambda rank: replace(rank, activity=None)),
            missing=(why, *snapshot.missing),
        )
    if any(missing.reason in (_JOB_ENDED, _PROGRAM_ENDED) for missing in snapshot.missing):
        return snapshot
    return replace(snapshot, notes=(*snapshot.notes, Note(reason)))
