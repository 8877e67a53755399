"""A PBS job's history, from the logs alone."""

from __future__ import annotations

import heapq
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from padbpy import hostlist
from padbpy.errors import UnknownJob, UsageError
from padbpy.model.history import (
    UNKNOWN_RESOURCES,
    Event,
    History,
    Kind,
    Resources,
    TracedJob,
    UnreadLog,
)
from padbpy.model.job import Note

from .gatekeeper import Gatekeeper, GridRecord, is_grid_id
from .logs import Entry, accounting_folder, entries, log_files, server_folder
from .qstat import Client, JobId, PbsJob, integer, read_id, seconds, size
from .usage import read_allotment

_LETTERS: dict[str, Kind] = {
    "Q": "queued",
    "S": "started",
    "R": "requeued",
    "D": "deleted",
    "A": "aborted",
    "E": "ended",
}
_OTHER_LETTERS = {"C": "Checkpointed", "T": "Restarted from a checkpoint", "M": "Moved"}
_MESSAGES: dict[Kind, str] = {
    "queued": r"Job Queued at request of ",
    "started": r"Job Run at request of ",
    "requeued": r"Job Rerun\b|(?i:(?:Sub)?job requeued|requeueing job)",
    "deleted": r"Job (?:to be )?deleted\b",
    "aborted": r"Job aborted\b|Aborted by ",
    "ended": r"Exit_status=",
}
_QUEUED = re.compile(
    r"Job Queued at request of (?P<requestor>[^,]*)(?:, owner = (?P<owner>[^,]*),"
    r"(?: job name = (?P<name>.*), queue = (?P<queue>[^\s,]+))?)?"
)
_DESTINATION = re.compile(r"child reported success .*\(dest=(\w[\w.-]*)[^)]*\)")
_ROUTINE = re.compile(r"enqueuing into ([^\s,]+),|dequeuing from ")
_MOST_EVENTS = 2000
_LONGEST_TEXT = 1000
# The lines of one submission are written within moments of each other.
_AT_ONCE = timedelta(seconds=60)
_FORGOTTEN = timedelta(days=30)
_MOST_TIMELINES = 20
_SIGNALLED = 256
# The gatekeeper's host can keep another time zone.
_SKEW = timedelta(hours=27)


def _kind_of(entry: Entry) -> Kind:
    if entry.kind:
        return _LETTERS.get(entry.kind, "other")
    kinds = (kind for kind, pattern in _MESSAGES.items() if re.match(pattern, entry.message))
    return next(kinds, "other")


class _Timeline:
    """One job's events, built up a line at a time, in bounded memory."""

    def __init__(self, found: JobId, entry: Entry) -> None:
        self.id, self.full_id = found, entry.job_id
        self.first = self.last = entry.time
        self.submitted: datetime | None = None
        self.events: list[Event] = []
        self.dropped = 0
        self.facts: dict[str, str] = {}  # owner, host, name, group and queue
        self.over = self.has_run = False
        self.hosts: tuple[str, ...] | None = None
        self._run: dict[str, str] = {}  # the fields of its last run
        self._milestone: Kind | None = None
        self._unpaired: dict[Kind, Event] = {}  # milestones that only one log has told of

    def is_followed_by(self, entry: Entry) -> bool:
        """Whether the line is of a later job that was given the same id."""
        if entry.time - self.first <= _AT_ONCE and not (self.over and self.submitted):
            return False
        kind, gap = _kind_of(entry), entry.time - self.last
        # Q and `enqueuing` are written again when a job is moved or the server restarts.
        if kind == "queued":
            return not entry.kind or gap > (timedelta(0) if self.over else _FORGOTTEN)
        if self.over and entry.message.startswith("enqueuing into "):
            return bool(re.search(r"state (1|Q|QUEUED)\b", entry.message)) and gap > _AT_ONCE
        return self.over and gap > _FORGOTTEN

    def add(self, found: JobId, entry: Entry) -> None:
        if len(found.server) > len(self.id.server):
            self.id, self.full_id = found, entry.job_id
        self.last = max(self.last, entry.time)
        kind, source = _kind_of(entry), "accounting" if entry.kind else "server"
        if kind == "other":
            self._remark(entry, source)
            return
        twin = self._twin(kind, source, entry.time)
        repeated = kind == "queued" and self.submitted is not None
        if kind == "started" and not twin:
            self.over, self.has_run, self.hosts, self._run = False, True, None, {}
            self._unpaired.pop("ended", None)
        text = self._learn(kind, entry)
        hosts = self.hosts or () if kind == "started" else ()
        if twin:
            self._amend(twin, text if source == "server" or kind == "ended" else twin.text, hosts)
        elif not repeated:
            self._unpaired[kind] = self._append(
                Event(entry.time.isoformat(), kind, text, source, hosts)
            )
            self._milestone = kind

    def _twin(self, kind: Kind, source: str, time: datetime) -> Event | None:
        """The other log's event for the same thing. E waits until the output has been copied."""
        event = self._unpaired.pop(kind, None)
        if not event or event.source == source:
            return None
        at_once = time - datetime.fromisoformat(event.time) <= _AT_ONCE
        return event if at_once or kind == "ended" else None

    @property
    def exit_status(self) -> int | None:
        return integer(self._run.get("exit_status")) if self.over else None

    @property
    def resources(self) -> Resources:
        get = self._run.get
        placed = [pair for pair in self._run.items() if pair[0].startswith(("exec_", "resource_"))]
        shares = read_allotment(PbsJob(self.full_id, placed)).shares.values()
        counts, sizes = [s.cpus or 0 for s in shares], [s.memory_bytes or 0 for s in shares]
        chunks = re.findall(r":ncpus=([0-9]{1,9})(?![^:+)])", get("exec_vnode", ""))
        cpus = (
            integer(get("total_execution_slots"))
            or (sum(counts) if all(counts) else None)
            or integer(get("resources_used.ncpus") or get("resource_list.ncpus"))
            or sum(map(int, chunks))
        )
        memory = size(get("resource_list.mem")) or (sum(sizes) if all(sizes) else None)
        return Resources(
            elapsed_seconds=seconds(get("resources_used.walltime")),
            cpu_seconds=seconds(get("resources_used.cput")),
            peak_memory_bytes=size(get("resources_used.mem")),
            virtual_memory_bytes=size(get("resources_used.vmem")),
            cpus=cpus or None,
            time_limit_seconds=seconds(get("resource_list.walltime")),
            memory_limit_bytes=memory or None,
        )

    def _learn(self, kind: Kind, entry: Entry) -> str:
        """Note what a milestone's line says of the job, and give its event's text."""
        self._note_fields(kind, entry.fields if entry.kind or kind == "ended" else {})
        if kind == "queued":
            return self._queued(entry)
        if kind == "started":
            return self._started(entry)
        if kind == "ended":
            return self._ended(entry)
        self.over = kind != "requeued"
        asked = re.search(r"(?:at request of |requestor=)([^\s,]+)", entry.message)
        by = f" by {asked[1]}" if asked else ""
        if entry.kind or by:
            return kind.title() + (by or (f": {entry.message}" if kind == "aborted" else ""))
        return entry.message

    def _note_fields(self, kind: Kind, fields: dict[str, str]) -> None:
        if kind in ("started", "ended"):
            # In a record of the start, figures could only be part of the job's name.
            skipped = ("exit_status", "resources_used.") if kind == "started" else ()
            self._run.update(pair for pair in fields.items() if not pair[0].startswith(skipped))
            self._place(hostlist.exec_host, fields.get("exec_host"))
        self._note_owner(fields.get("owner"))
        names = {"user": "owner", "group": "group", "jobname": "name"}
        for key in names.keys() & fields.keys():
            self.facts.setdefault(names[key], fields[key])
        self.facts.update({"queue": fields["queue"]} if fields.get("queue") else {})

    def _started(self, entry: Entry) -> str:
        if not entry.kind and entry.whole and not self.hosts:
            vnodes = entry.message.partition(" on exec_vnode ")[2]
            self._run.setdefault("exec_vnode", vnodes)
            self._place(hostlist.exec_vnode, vnodes)
        return "Started"

    def _ended(self, entry: Entry) -> str:
        # A run that is cut short for a rerun has an exit status too.
        rerun = self._milestone == "requeued" and not entry.kind
        self.over, self.has_run = not rerun, True
        status = integer(self._run.get("exit_status"))
        text = "Ended" if status is None else f"Ended with exit status {status}"
        return text + (", which is PBS's own and not the script's" if (status or 0) < 0 else "")

    def _queued(self, entry: Entry) -> str:
        self.submitted = self.submitted or entry.time
        if not entry.kind and (match := _QUEUED.match(entry.message)):
            self._note_owner(match["owner"])
            if match["queue"]:
                self.facts["name"] = match["name"]
                self.facts.update({"queue": match["queue"]} if entry.whole else {})
        owner = "@".join(filter(None, map(self.facts.get, ("owner", "host"))))
        queue = self.facts.get("queue")
        return "Queued" + (f" in {queue}" if queue else "") + (f" by {owner}" if owner else "")

    def _note_owner(self, text: str | None) -> None:
        # A directory's user names can hold an @ of their own.
        owner, at, host = (text or "").rpartition("@")
        if at and "host" not in self.facts:
            self.facts.update(owner=owner, host=host)

    def _place(self, read: Callable[[str], tuple[str, ...]], text: str | None) -> None:
        with suppress(UsageError):
            self.hosts = read(text or "") or self.hosts

    def _remark(self, entry: Entry, source: str) -> None:
        text = _OTHER_LETTERS.get(entry.kind) if entry.kind else entry.message
        if not text:
            return
        if destination := _DESTINATION.match(text):
            self.hosts = self.hosts or (destination[1],)
            if start := next((e for e in reversed(self.events) if e.kind == "started"), None):
                self._amend(start, start.text, self.hosts)
                return
        if routine := _ROUTINE.match(text):
            before = self.facts.get("queue")
            self.facts.update({"queue": routine[1]} if routine[1] else {})
            self.over = self.over or text.endswith("state COMPLETE")
            if not routine[1] or before in (None, routine[1]):
                return
            text = f"Moved to the queue {routine[1]}"
        self._append(Event(entry.time.isoformat(), "other", text, source))

    def _append(self, event: Event) -> Event:
        event = replace(event, text=event.text[:_LONGEST_TEXT])
        last = self.events[-1] if self.events else None
        if last and last.kind == event.kind == "other" and last.text == event.text:
            self.events[-1] = replace(last, repeats=last.repeats + 1)
            return event
        if len(self.events) >= _MOST_EVENTS:
            middle = range(_MOST_EVENTS // 2, _MOST_EVENTS // 2 + 20)
            del self.events[next((i for i in middle if self.events[i].kind == "other"), middle[0])]
            self.dropped += 1
        self.events.append(event)
        return event

    def _amend(self, event: Event, text: str, hosts: tuple[str, ...]) -> None:
        amended = replace(event, text=text[:_LONGEST_TEXT], hosts=hosts)
        if self._unpaired.get(event.kind) is event:
            self._unpaired[event.kind] = amended
        for index in reversed(range(len(self.events))):
            if self.events[index] is event:
                self.events[index] = amended
                return


class _Logs:
    """The jobs that have had one id, in the server's and the accounting log."""

    def __init__(self, server: str, wanted: JobId | None) -> None:
        self.server, self.accounting = server, accounting_folder(server)
        self.unread: list[UnreadLog] = []
        self.timelines: deque[_Timeline] = deque(maxlen=_MOST_TIMELINES)
        self.arrays: deque[_Timeline] = deque(maxlen=_MOST_TIMELINES)
        self.element: str | None = None  # one that was met, if the id is an array's
        if wanted:
            self._read(wanted)

    def _read(self, wanted: JobId) -> None:
        server = entries(self.server, wanted, self.unread, accounting=False)
        accounting = entries(self.accounting, wanted, self.unread, accounting=True)
        for found, entry in heapq.merge(server, accounting, key=lambda pair: pair[1].time):
            if not found.shares_server(wanted):
                continue
            if found.element not in (wanted.element, "[]"):
                self.element = entry.job_id if found.element else self.element
                continue
            timelines = self.timelines if found.element == wanted.element else self.arrays
            timeline = next((job for job in reversed(timelines) if job.id.is_same(found)), None)
            if timeline is None or timeline.is_followed_by(entry):
                timeline = _Timeline(found, entry)
                timelines.append(timeline)
            timeline.add(found, entry)
        if not wanted.element:
            self.timelines += [] if self.timelines else self.arrays


def history(client: Client, job_id: str) -> History:
    gatekeeper, folder = Gatekeeper(client.settings), server_folder(client.settings)
    notes: list[Note] = []
    if is_grid_id(job_id):
        record = _from_grid(gatekeeper, job_id, notes)
        logs = _Logs(folder, read_id(record.submission.batch_id or ""))
        near = [job for job in logs.timelines if _fits(job, record.submission.time)]
        timeline = min(near, key=lambda job: abs(job.first - record.submission.time), default=None)
        return _history(job_id, timeline, record, logs, gatekeeper, notes)
    wanted = read_id(job_id)
    if not wanted:
        raise UnknownJob(
            f"{job_id!r} is neither a PBS job id nor a grid id",
            remedy="give one such as 77, 77.head, '77[4].head' or https://broker:9000/...",
        )
    logs = _Logs(folder, wanted)
    timeline = max(logs.timelines, key=lambda job: job.first, default=None)
    links = gatekeeper.of_batch_id(timeline.id if timeline else wanted)
    if timeline:
        first = timeline.first
        links = [link for link in links if _fits(timeline, link.time)]
        links.sort(key=lambda link: -abs(link.time - first))
    records = gatekeeper.follow([link.key for link in links[-1:]])
    if not timeline and not records:
        raise _unknown(job_id, logs, gatekeeper)
    if not records and client.settings.gatekeeper_log and not gatekeeper.unread:
        notes.append(Note("the gatekeeper's log has no entry for this job"))
    return _history(job_id, timeline, next(iter(records), None), logs, gatekeeper, notes)


def _fits(timeline: _Timeline, submitted: datetime) -> bool:
    """Whether this can be the job that the gatekeeper submitted then, as ids are used again."""
    early = timeline.first - submitted
    return early > -_SKEW and early < (_SKEW if timeline.submitted else timedelta(days=60))


def _from_grid(gatekeeper: Gatekeeper, grid_id: str, notes: list[Note]) -> GridRecord:
    records = gatekeeper.follow(gatekeeper.keys_of(grid_id))
    if not records:
        where = f"is not in {gatekeeper.path}" if gatekeeper.path else "needs the gatekeeper's log"
        raise UnknownJob(
            f"the grid id {grid_id} {where}{_trouble(gatekeeper.unread)}",
            remedy="name the log with -Ogatekeeper-log=, and give the id whole",
        )
    *earlier, last = [r for r in records if r.submission.batch_id] or records[-1:]
    ids = dict.fromkeys(str(r.submission.batch_id) for r in earlier)
    if others := [other for other in ids if other != last.submission.batch_id]:
        text = f"this grid job was submitted before, as {', '.join(others[-5:])}"
        notes.append(Note(text, "give one of those ids to trace it"))
    return last


def _history(
    asked: str,
    timeline: _Timeline | None,
    record: GridRecord | None,
    logs: _Logs,
    gatekeeper: Gatekeeper,
    notes: list[Note],
) -> History:
    unread = [*logs.unread, *gatekeeper.unread]
    if timeline:
        found = _from_timeline(timeline, logs)
        notes += _caveats(timeline, logs)
    else:
        batch_id = record.submission.batch_id if record else None
        job = TracedJob(batch_id or asked, "pbs", None, None, None)
        found = History(job, None, None, None, None, UNKNOWN_RESOURCES, (), None, ())
        if not batch_id:
            unread.append(UnreadLog(gatekeeper.path, "it gives no PBS id for this grid job"))
        elif not any(log.path == logs.server for log in unread):
            unread.append(UnreadLog(logs.server, "it holds no line of this job"))
    # Most sites let only root read the accounting log, and the server's tells most of the story.
    for log in [log for log in unread if log.path == logs.accounting]:
        unread.remove(log)
        text = "the accounting log, which has the request and every node, was not read"
        notes += [Note(f"{text} ({log.path}: {log.reason})")] if timeline else []
    return replace(
        found,
        events=(record.arrival, *found.events) if record else found.events,
        grid=record.grid if record else None,
        missing=tuple(unread),
        notes=tuple(notes),
    )


def _from_timeline(timeline: _Timeline, logs: _Logs) -> History:
    # PBS Pro logs the submission of an array, and not of each element.
    arrays = [job for job in logs.arrays if timeline.id.element and job.first <= timeline.first]
    facts = {**(arrays[-1].facts if arrays else {}), **timeline.facts}
    status = timeline.exit_status
    job = TracedJob(
        id=timeline.full_id,
        rmgr="pbs",
        state="finished" if timeline.over else None,
        owner=facts.get("owner"),
        hosts=timeline.hosts or (() if _never_started(timeline, logs) else None),
        name=facts.get("name"),
        group=facts.get("group"),
    )
    return History(
        job=job,
        submit_host=facts.get("host"),
        queue=facts.get("queue"),
        exit_status=status,
        signal=status - _SIGNALLED if status and _SIGNALLED < status < _SIGNALLED + 65 else None,
        resources=timeline.resources,
        events=tuple(timeline.events),
        grid=None,
        missing=(),
    )


def _never_started(timeline: _Timeline, logs: _Logs) -> bool:
    if (
        timeline.has_run
        or timeline.id.element == "[]"
        or not (timeline.over and timeline.submitted)
    ):
        return False
    # Its start may be in a log that could not be read.
    read = all(log.path == logs.accounting for log in logs.unread)
    return read and not _absent_days(timeline, logs)


def _caveats(timeline: _Timeline, logs: _Logs) -> Iterator[Note]:
    others = [other for other in logs.timelines if other is not timeline]
    if days := [str(other.first.date()) for other in others if other.id.is_same(timeline.id)]:
        text = f"the id was also used on {', '.join(days[-5:])}, for a job that is not shown"
        yield Note(text, "to trace that one, give -Opbs-log-dir= a folder with only its days")
    if ids := dict.fromkeys(other.full_id for other in others if not other.id.is_same(timeline.id)):
        yield Note(f"the number is also that of {', '.join(ids)}", "give that id whole to trace it")
    if timeline.id.element == "[]" and logs.element:
        yield Note("this is an array", f"trace an element by its id, such as '{logs.element}'")
    if not timeline.submitted and timeline.id.element in ("", "[]"):
        yield Note("its submission is not in the logs that were read")
    if absent := _absent_days(timeline, logs):
        more = f" and {len(absent) - 3:,} more days" if len(absent) > 3 else ""
        yield Note(f"{logs.server} has no log for {', '.join(absent[:3])}{more}")
    if timeline.dropped:
        yield Note(f"{timeline.dropped:,} events from the middle of its history are left out")


def _absent_days(timeline: _Timeline, logs: _Logs) -> list[str]:
    present = {day for day, _ in log_files(logs.server, [])}
    span = range(min((timeline.last.date() - timeline.first.date()).days + 1, 3660))
    days = (f"{timeline.first + timedelta(days=offset):%Y%m%d}" for offset in span)
    return [day for day in days if day not in present] if present else []


def _unknown(job_id: str, logs: _Logs, gatekeeper: Gatekeeper) -> UnknownJob:
    if logs.element:
        return UnknownJob(
            f"job {job_id} is an array, and the logs have only its elements",
            remedy=f"trace an element by its id, such as '{logs.element}'",
        )
    days = [day for day, _ in log_files(logs.server, [])]
    absent = not os.path.lexists(os.path.dirname(logs.accounting))
    unread = [log for log in logs.unread if not (absent and log.path == logs.accounting)]
    where = f"{logs.server}, from {days[0]} to {days[-1]}" if days else "PBS's logs"
    return UnknownJob(
        f"job {job_id} was not found in {where}{_trouble([*unread, *gatekeeper.unread])}",
        remedy="check the id, or name the server's server_logs folder with -Opbs-log-dir=",
    )


def _trouble(unread: list[UnreadLog]) -> str:
    text = "".join(f"; could not read {log.path}: {log.reason}" for log in unread[:3])
    return text + (f"; and {len(unread) - 3:,} more" if len(unread) > 3 else "")
