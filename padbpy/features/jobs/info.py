"""--job-info: a job as its scheduler sees it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from padbpy.errors import PadbError
from padbpy.features.mode import JobMode
from padbpy.model.details import Details, FairShare, Placement, Priority, Waiting
from padbpy.model.job import Note
from padbpy.model.snapshot import Snapshot
from padbpy.report import overview
from padbpy.rmgr import Job, ResourceManager
from padbpy.text import words
from padbpy.text.layout import QUOTED, cut, wrap

_INDENT = 12
_PROSE = 88
_MOST_PLACEMENTS = 6
_LONGEST_TEXT = 400
_LARGEST_SIZE = 1 << 80  # a float cannot hold every int
_HOPELESS = re.compile(r"will never start|can ever meet")
_UNQUOTED = "The scheduler drops quotes, so one argument with spaces looks like several."
Row = tuple[str, list[str]]  # a label, and its lines
_PRIORITY_MEANINGS = {
    "pbs": "This is the job's own setting. The scheduler may rank jobs by other things.",
}
_SCALES = {
    "fair_tree": "Under Fair Tree this is a place among all users, not a part of the machine: 1 is "
    "first and near 0 is last. Accounts are ranked by use against share, and then their users.",
    "classic": "Under the classic algorithm 1 means no recent use, 0.5 that use matches the share, "
    "and near 0 that it is far over.",
    "depth_oblivious": "Under the depth-oblivious algorithm 1 means no recent use, 0.5 that use "
    "matches the share, and near 0 that it is far over.",
    None: "It runs from 0 to 1, and falls as recent use outgrows the share.",
}


def ask(manager: ResourceManager, job: Job) -> Snapshot:
    try:
        details = manager.details(job)
    except PadbError as error:
        note = Note(f"the job's limits and command are unknown: {error.message}", error.remedy)
        return Snapshot(job, notes=(note,))
    if details is None:
        scheduler = manager.order <= ResourceManager.order
        note = Note(f"padbpy cannot ask {manager.name} for a job's limits, or why it waits")
        return Snapshot(job, notes=(note,) if scheduler else ())
    return Snapshot(job, notes=details.notes, details=replace(details, notes=()))


def lines(snapshot: Snapshot) -> Iterator[str]:
    for label, values in _rows(snapshot.job, snapshot.details):
        for index, value in enumerate(filter(None, values)):
            yield ("" if index else f"{label}:").ljust(_INDENT) + value
    yield from overview.caveats(snapshot)


def _rows(job: Job, details: Details | None) -> Iterator[Row]:
    own_word = job.scheduler_state if (job.scheduler_state or "").lower() != job.state else None
    state = job.state + (f" ({own_word})" if own_word else "")
    ending = outcome(details.exit_status, details.signal) if details else ""
    yield "Job", [f"{job.id} ({job.rmgr})"]
    yield "Name", [_brief(job.name)]
    yield "State", [_joined(state, ending)]
    if details and details.waiting:
        yield from _waiting(details.waiting, details.seen_at)
    yield "Owner", [job.owner or "unknown"]
    yield "Group", [job.group or ""]
    if details:
        yield from _submission(job, details)
    yield "Elapsed", [words.duration(job.elapsed_seconds) if job.elapsed_seconds else ""]
    if details:
        yield from _request(job, details)
    if job.hosts or job.state != "pending":
        yield "Hosts", [_hosts(job.hosts)]
    if details:
        yield "Per node", _placements(details.placement or ())
        if details.priority:
            yield "Priority", _priority(details.priority, job)
        if details.fair_share:
            yield "Fair share", _fair_share(details.fair_share, job)


def _submission(job: Job, details: Details) -> Iterator[Row]:
    yield words.queue_title(job.rmgr), [details.queue or ""]
    yield "Account", [_joined(details.account, details.qos and f"QOS {details.qos}")]
    yield "Reserved", [details.reservation or ""]
    times = {"Submitted": details.submitted, "Started": details.started, "Ended": details.ended}
    yield from ((label, [_when(time, details.seen_at)]) for label, time in times.items())


def _request(job: Job, details: Details) -> Iterator[Row]:
    yield "Time limit", [_limit(details)]
    yield "Asks for" if job.state == "pending" else "Resources", [_resources(details)]
    spaced = " " in (details.command or "")
    yield "Command", [_brief(details.command) or "unknown", _UNQUOTED * spaced]
    yield "Folder", [_brief(details.folder)]


def _waiting(waiting: Waiting, now: str) -> Iterator[Row]:
    reason = _brief(waiting.reason)
    said = f" ({reason})" if reason and reason not in waiting.explanation else ""
    yield "Why", prose(f"{words.sentence(_brief(waiting.explanation))}{said}.")
    yield "What to do", prose(waiting.advice and f"{words.sentence(waiting.advice)}.")
    if _HOPELESS.search(waiting.explanation):
        start = "never, as things stand"
    elif waiting.estimated_start:
        start = f"{_when(waiting.estimated_start, now)}, by the scheduler's estimate"
    else:
        start = "not until it is released" if waiting.held else "the scheduler gives no estimate"
    yield "Start", [start]


def _when(time: str | None, now: str) -> str:
    if not time:
        return ""
    try:
        ahead = int((datetime.fromisoformat(time) - datetime.fromisoformat(now)).total_seconds())
    except (ValueError, TypeError, OverflowError):
        return clock(time)
    span = words.duration(abs(ahead))
    return f"{clock(time)} ({f'in {span}' if ahead > 0 else f'{span} ago'})"


def _limit(details: Details) -> str:
    if details.time_limit_seconds is None:
        return "none" if details.no_time_limit else ""
    limit, left = words.duration(details.time_limit_seconds), details.time_left_seconds
    if left is None:
        return limit
    return f"{limit}, with {words.duration(left)} left" if left > 0 else f"{limit}, now used up"


def _resources(details: Details) -> str:
    counts = (("node", details.nodes), ("CPU", details.cpus), ("GPU", details.gpus))
    return _joined(
        *(words.count(number, noun) for noun, number in counts if number),
        f"{size(details.memory_bytes)} of memory" if details.memory_bytes else None,
    )


def _hosts(hosts: tuple[str, ...]) -> str:
    if not hosts:
        return "none"
    text = words.hosts(hosts)
    return text if text.endswith("...)") else f"{text} ({len(hosts):,})"


def _placements(groups: tuple[Placement, ...]) -> list[str]:
    shown, rest = groups[:_MOST_PLACEMENTS], groups[_MOST_PLACEMENTS:]
    names = [words.hosts(group.hosts) for group in shown]
    width = max(map(len, names), default=0)
    found = [f"{name:{width}}  {_placement(group)}" for name, group in zip(names, shown)]
    if rest:
        hosts = words.count(len({host for group in rest for host in group.hosts}), "more node")
        found.append(f"and {hosts} in {words.count(len(rest), 'layout')}; --json lists all")
    return found


def _placement(group: Placement) -> str:
    if group.cpu_ids:
        cpus = f"CPU ids {cut(group.cpu_ids, 60)}"
    elif group.slots:
        cpus = f"slots {cut(group.slots, 60)}"
    else:
        cpus = "" if group.cpus is None else words.count(group.cpus, "CPU")
    return _joined(
        cpus,
        size(group.memory_bytes) if group.memory_bytes else None,
        cut(group.gres or "", 60),
        None if group.component is None else f"component {group.component}",
    )


def _priority(priority: Priority, job: Job) -> list[str]:
    parts = sorted((priority.parts or {}).items(), key=lambda part: -part[1])
    made_of = ", ".join(f"{name.replace('_', ' ')} {points:,}" for name, points in parts)
    if (ahead := priority.jobs_ahead) is not None:
        meaning = "Higher goes first, then older. "
        meaning += f"Waiting jobs in its partition with more: {ahead:,}."
    elif job.rmgr in _PRIORITY_MEANINGS:
        meaning = _PRIORITY_MEANINGS[job.rmgr]
    else:
        meaning = "Higher goes first." + (" A held job has 0." if priority.value == 0 else "")
    return [f"{priority.value:,}" + (f" ({made_of})" if made_of else ""), meaning]


def _fair_share(share: FairShare, job: Job) -> list[str]:
    use = use_against_share(share, job.owner or "The owner")
    return [share_factor(share), *prose(f"{use} {share_meaning(share)}".strip())]


def share_factor(share: FairShare) -> str:
    factor = "unknown" if share.factor is None else f"{share.factor:.6f}"
    where = f", partition {share.queue}" if share.queue else ""
    return f"{factor} in account {share.account}{where}"


def use_against_share(share: FairShare, user: str) -> str:
    """Recent use against share, as far as it is known."""
    tree = share.algorithm == "fair_tree"
    own = _against(user, share.usage_fraction, share.share_fraction, " the account's" * tree)
    account = _against("The account", share.account_usage_fraction, share.account_share_fraction)
    return " ".join(filter(None, (account, own)))


def share_meaning(share: FairShare) -> str:
    parts = [_SCALES[share.algorithm]]
    if share.weight == 0:
        parts.append("This cluster gives it no weight in a job's priority.")
    elif share.weight is not None:
        parts.append(f"It gives a job up to {share.weight:,} points of priority.")
    if share.half_life_seconds:
        parts.append(f"Past use counts half after {words.duration(share.half_life_seconds)}.")
    return " ".join(parts)


def _against(who: str, used: float | None, share: float | None, whose: str = "") -> str:
    if used is None or share is None:
        return ""
    return f"{who} has {_percent(used)} of{whose} recent use, for a share of {_percent(share)}."


def _percent(fraction: float) -> str:
    return f"{fraction:.2%}" if 0 < fraction < 0.01 else f"{fraction:.0%}"


def clock(time: str) -> str:
    """An ISO 8601 time, to the minute."""
    return time[:16].replace("T", " ")


def size(number: int) -> str:
    return words.size(max(0, min(number, _LARGEST_SIZE)))


def outcome(status: int | None, signal: int | None) -> str:
    if signal:
        return f"signal {signal}"
    return "" if status is None else f"exit status {status}"


def prose(text: str | None, width: int = _PROSE) -> list[str]:
    """Wrapped, but never within a command in backquotes."""
    return wrap(text or "", max(width, 20), whole=QUOTED, split_words=False)


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _brief(text: str | None) -> str:
    return cut(text or "", _LONGEST_TEXT)


JOB_INFO = JobMode(
    "job_info",
    "--job-info",
    None,
    lambda snapshot, *_: lines(snapshot),
    ask=lambda manager, job, _: ask(manager, job),
    self_contained=True,
)
