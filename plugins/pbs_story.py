"""What one job's lines in PBS's logs say of it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from padbpy import hostlist
from padbpy.errors import UsageError
from padbpy.model.history import Event, Kind, Resources

from .pbs_allotment import read_allotment
from .pbs_ids import JobId
from .pbs_logs import Entry
from .pbs_records import Record
from .pbs_values import integer, seconds, size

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
_MOMENT = timedelta(seconds=60)
_FORGOTTEN = timedelta(days=30)


def kind_of(entry: Entry) -> Kind:
    if entry.kind:
        return _LETTERS.get(entry.kind, "other")
    return next((k for k, form in _MESSAGES.items() if re.match(form, entry.message)), "other")


class Story:
    """Built up a line at a time, in bounded memory."""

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
        if entry.time - self.first <= _MOMENT and not (self.over and self.submitted):
            return False
        kind, gap = kind_of(entry), entry.time - self.last
        # Q and `enqueuing` are written again when a job is moved or the server restarts.
        if kind == "queued":
            return not entry.kind or gap > (timedelta(0) if self.over else _FORGOTTEN)
        if self.over and entry.message.startswith("enqueuing into "):
            return bool(re.search(r"state (1|Q|QUEUED)\b", entry.message)) and gap > _MOMENT
        return self.over and gap > _FORGOTTEN

    def add(self, found: JobId, entry: Entry) -> None:
        if len(found.server) > len(self.id.server):
            self.id, self.full_id = found, entry.job_id
        self.last = max(self.last, entry.time)
        kind, source = kind_of(entry), "accounting" if entry.kind else "server"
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
        return (
            event
            if kind == "ended" or time - datetime.fromisoformat(event.time) <= _MOMENT
            else None
        )

    @property
    def exit_status(self) -> int | None:
        return integer(self._run.get("exit_status")) if self.over else None

    @property
    def resources(self) -> Resources:
        get = self._run.get
        placed = [pair for pair in self._run.items() if pair[0].startswith(("exec_", "resource_"))]
        shares = read_allotment(Record(self.full_id, placed)).shares.values()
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
        fields = entry.fields if entry.kind or kind == "ended" else {}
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
        asked = re.search(r"(?:at request of |requestor=)([^\s,]+)", entry.message)
        by = f" by {asked[1]}" if asked else ""
        if kind == "queued":
            return self._queued(entry)
        if kind == "started":
            if not entry.kind and entry.whole and not self.hosts:
                vnodes = entry.message.partition(" on exec_vnode ")[2]
                self._run.setdefault("exec_vnode", vnodes)
                self._place(hostlist.exec_vnode, vnodes)
            return "Started"
        if kind == "ended":
            # A run that is cut short for a rerun has an exit status too.
            rerun = self._milestone == "requeued" and not entry.kind
            self.over, self.has_run = not rerun, True
            status = integer(self._run.get("exit_status"))
            text = "Ended" if status is None else f"Ended with exit status {status}"
            return text + (", which is PBS's own and not the script's" if (status or 0) < 0 else "")
        self.over = kind != "requeued"
        if entry.kind or by:
            return kind.title() + (by or (f": {entry.message}" if kind == "aborted" else ""))
        return entry.message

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
        try:
            self.hosts = read(text or "") or self.hosts
        except UsageError:
            return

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
