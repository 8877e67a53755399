"""What heads a report: the job, what is missing from it, and what stands out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from padbpy.model.diagnosis import Diagnosis
from padbpy.model.job import Missing
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.report.padb import JOB_HEADING
from padbpy.text import words
from padbpy.text.terminal import Prose

_MOST_ITEMS = 6  # of each kind, so that the head of a report fits one screen
_HALTED = ("stopped", "uninterruptible")


def headline(snapshot: Snapshot, *, several: bool) -> str:
    job, launch = snapshot.job, snapshot.launch
    text = words.job_title(job)
    if several and launch and launch.launcher != "none":
        text += f", {launch.launcher} launch {launch.id}"
    size = launch.size if launch else None
    seen, used = len(snapshot.table), snapshot.table.hosts
    found = words.count(seen, "rank")
    if size and size != seen:
        found = f"{seen:,} of {words.count(size, 'rank')}"
    hosts = [host for host in job.hosts if host in used] or sorted(used) or job.hosts
    text += f": {found} on {words.hosts(hosts)}, {job.state}"
    if job.state == "running" and job.elapsed_seconds is not None:
        text += f" for {words.duration(job.elapsed_seconds)}"
    return Prose(text)


def job_heading(snapshot: Snapshot, *, launches: int) -> tuple[str, ...]:
    """What padb puts between the output of several jobs."""
    launch = snapshot.launch
    which = f", {launch.launcher} launch {launch.id}" if launch and launches > 1 else ""
    return "", f"{JOB_HEADING}'{snapshot.job.id}'{which}", ""


def caveats(snapshot: Snapshot, diagnosis: Diagnosis | None = None) -> Iterator[str]:
    """Without what the verdict on `diagnosis` has said."""
    yield from _limited(_missing(snapshot), "reasons")
    yield from _limited(_unusual_states(snapshot, diagnosis), "like these")
    for note in snapshot.notes:
        where = f" (on {words.hosts(note.hosts)})" if note.hosts else ""
        yield Prose(("Note:", "bold"), f" {note.text}{where}.")
        yield from map(Prose, words.remedy_lines(note.remedy))


def choices(snapshot: Snapshot) -> Iterator[str]:
    """Why each process was taken for its rank."""
    for rank in snapshot.ranks:
        yield f"Rank {rank.rank} is pid {rank.pid} on {rank.host}: {rank.chosen_because}"


def _limited(items: list[list[str]], noun: str) -> Iterator[str]:
    yield from (Prose(line) for item in items[:_MOST_ITEMS] for line in item)
    if len(items) > _MOST_ITEMS:
        yield Prose(f"And {len(items) - _MOST_ITEMS:,} more {noun}; --json lists all.")


def _missing(snapshot: Snapshot) -> list[list[str]]:
    alike: dict[tuple[object, ...], list[Missing]] = defaultdict(list)
    for missing in snapshot.missing:
        alike[missing.reason, missing.remedy, missing.part, missing.ranks is None].append(missing)
    items = []
    for group in alike.values():
        first = group[0]
        ranks = [rank for missing in group for rank in missing.ranks or ()]
        hosts = list(dict.fromkeys(missing.host for missing in group if missing.host))
        who = ([words.ranks(ranks)] if ranks else []) + ([words.hosts(hosts)] if hosts else [])
        what = f"{first.part} of " if first.part else "" if ranks else "any ranks on "
        text = f" {what}{' on '.join(who)}: {first.reason}"
        lines: list[str] = [Prose(("MISSING:", "bold yellow"), text)]
        seen = [(missing.host, process) for missing in group for process in missing.processes]
        if seen:
            shown = [
                f"{p.name} (pid {p.pid} on {host}, {words.STATES.get(p.state, p.state)})"
                for host, p in seen[:4]
            ]
            more = f" and {len(seen) - 4:,} more" if len(seen) > 4 else ""
            lines.append(f"  /proc shows {', '.join(shown)}{more}.")
        items.append(lines + words.remedy_lines(first.remedy))
    return items


def _unusual_states(snapshot: Snapshot, diagnosis: Diagnosis | None) -> list[list[str]]:
    alike: dict[str, list[int]] = defaultdict(list)
    first = diagnosis.findings[:1] if diagnosis else ()
    told = {rank for finding in first if finding.kind == "activity" for rank in finding.ranks}
    for like in snapshot.table.like:
        if state := _unusual_state(like.first, snapshot):
            halted = like.first.activity and like.first.activity.doing in _HALTED
            alike[state] += (rank for rank in like.numbers if not (halted and rank in told))
    return [
        [f"{words.sentence(words.ranks(ranks))} {'is' if len(ranks) == 1 else 'are'} {state}."]
        for state, ranks in alike.items()
        if ranks
    ]


def _unusual_state(rank: Rank, snapshot: Snapshot) -> str | None:
    if snapshot.job.state == "suspended" and rank.state in ("D", "T"):
        return "frozen, because the job is suspended"
    if rank.state in ("T", "t"):
        return words.STATES[rank.state]
    for thread in rank.threads or ():
        # For a rank with no stack, this is all that there is to say.
        if thread.state == "D" or (thread.tid == rank.pid and not thread.frames):
            return words.thread_state(thread)
    return None
