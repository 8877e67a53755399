"""The Globus gatekeeper's log, in which a GATEKEEPER_JM_ID ties one submission's lines together."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from padbpy.model.history import Event, Grid, UnreadLog
from padbpy.rmgr import Settings

from .logs import search
from .qstat import JobId, read_id

_NAME = "globus-gatekeeper.log"
_KEY = r"\d{4}-\d\d-\d\d\.\d\d:\d\d:\d\d\.\d+\.\d+"
_START = re.compile(r"JMA \d{4}/\d\d/\d\d |PID: \d+ -- |TIME: |LCMAPS \d|LCAS +\d|\0")
_LINE = re.compile(
    rf"(?:JMA (\d{{4}}/\d\d/\d\d \d\d:\d\d:\d\d)|(?:PID: \d+ -- )?Notice: \d+:) +"
    rf"GATEKEEPER_JM_ID ({_KEY}) (.*)",
    re.ASCII,
)
_CLIENT = re.compile(r"for (.*) on (\S+)")
_MAPPED = re.compile(r"mapped to (\S+) \((\d{1,10}), *(\d{1,10})\)")
_GRID_ID = re.compile(r"has (?:EDG|GLITE)_WL_JOBID '([^']*)'")
# The fork manager's ids are pids, and other batch systems have numbers of their own.
_BATCH_ID = re.compile(r"has GRAM_SCRIPT_JOB_ID ([^\s|]+)\S* manager type \S*(?:pbs|torque)", re.I)
_MOST_LINKS = 100


class _Record(NamedTuple):
    key: str
    time: datetime
    message: str
    whole: bool


class Submission(NamedTuple):
    key: str
    time: datetime
    batch_id: str | None = None


class GridRecord(NamedTuple):
    """What the log says of one submission."""

    submission: Submission
    grid: Grid
    arrival: Event


def is_grid_id(text: str) -> bool:
    return bool(re.fullmatch(rf"[A-Za-z]+://[!-&(-~]{{1,200}}|{_KEY}", text, re.ASCII))


class Gatekeeper:
    """The log that the settings name, or else one in a usual place, and its rotated copies."""

    def __init__(self, settings: Settings) -> None:
        self.unread: list[UnreadLog] = []
        homes = filter(None, (os.environ.get("GLOBUS_LOCATION"), "/opt/globus"))
        usual = [f"/var/log/{_NAME}", *(f"{home}/var/{_NAME}" for home in homes)]
        given = os.path.expanduser(settings.gatekeeper_log)
        path = given or next(filter(os.path.exists, usual), "")
        self.path = os.path.join(path, _NAME) if os.path.isdir(path) else path
        self._files = self._rotated() if path else []

    def of_batch_id(self, wanted: JobId) -> list[Submission]:
        """Oldest first. A number can have been used more than once."""
        array = wanted._replace(element="[]")  # which is submitted as a whole
        found: deque[Submission] = deque(maxlen=_MOST_LINKS)
        for record in self._records(f"GRAM_SCRIPT_JOB_ID {wanted.number}", rb"[^0-9]"):
            match = _BATCH_ID.match(record.message)
            batch_id = read_id(match[1]) if match else None
            if match and batch_id and (batch_id.is_same(wanted) or batch_id.is_same(array)):
                found.append(Submission(record.key, record.time, match[1]))
        return sorted(set(found), key=lambda link: (link.time, link.key))

    def keys_of(self, grid_id: str) -> list[str]:
        """Oldest first. A broker can submit one job again and again."""
        if re.fullmatch(_KEY, grid_id):
            return [grid_id]
        keys: deque[str] = deque(maxlen=_MOST_LINKS)
        for record in self._records(grid_id, b"'"):
            match = _GRID_ID.match(record.message)
            keys += [record.key] if match and match[1] == grid_id else []
        return sorted(set(keys))

    def follow(self, keys: list[str]) -> list[GridRecord]:
        """What is known of each submission, in one pass."""
        # Each message counts once, however many copies of the log hold it.
        records: dict[str, dict[str, _Record]] = {key: {} for key in keys}
        start = os.path.commonprefix(keys)  # noqa: RUF071
        ends = "|".join(re.escape(key[len(start) :]) for key in keys)
        for record in self._records(start, f"(?:{ends}) ".encode()) if keys else ():
            if record.key in records and len(records[record.key]) < _MOST_LINKS:
                records[record.key].setdefault(record.message[:4096], record)
        return [_summary(list(own.values())) for own in records.values() if own]

    def _rotated(self) -> list[str]:
        folder, name = os.path.split(self.path)
        copy = re.compile(rf"{re.escape(name)}(?:[.-][0-9][0-9._-]*)?(?:\.(?:gz|bz2|xz|zst|Z))?")
        try:
            names = sorted(filter(copy.fullmatch, os.listdir(folder or ".")))
        except (OSError, ValueError):
            names = []
        # With no copies, the attempt to read it gives the reason.
        return [os.path.join(folder, name) for name in names] or [self.path]

    def _records(self, needle: str, after: bytes) -> Iterator[_Record]:
        for path in self._files:
            for line in search(path, needle.encode(), after, self.unread):
                yield from _read(line.text, line.ended)


def _read(text: str, ended: bool) -> Iterator[_Record]:
    """Many processes write to this log, so a line can start in the middle of another."""
    # The submitter chooses what is between the quotes.
    quoted = re.search(r"_WL_JOBID '.*'$", text)
    own = quoted.start() if quoted and "_WL_JOBID '" not in quoted[0][1:] else len(text)
    starts = sorted({0, *(match.start() for match in _START.finditer(text, 0, own))})
    for start, end in zip(starts, [*starts[1:], len(text)]):
        if match := _LINE.match(text[start:end].strip()):
            digits = re.findall(r"\d+", match[1] or match[2])[:6]
            try:
                time = datetime.fromisoformat("{}-{}-{}T{}:{}:{}".format(*digits))
            except ValueError:
                continue
            yield _Record(match[2], time, match[3], ended and end == len(text))


def _summary(records: list[_Record]) -> GridRecord:
    records.sort(key=lambda record: record.time)
    submission = Submission(records[0].key, records[0].time)
    grid = Grid(submission.key, None, None, None, None, None, None)
    for record in records:
        if (match := _CLIENT.fullmatch(record.message)) and not grid.address:
            subject, address = (None if part == "unknown" else part for part in match.groups())
            cut = not record.whole or re.fullmatch(r"\d+(\.\d*){0,2}\.?", match[2])
            grid = replace(grid, subject=subject or grid.subject, address=None if cut else address)
        elif match := _MAPPED.match(record.message):
            grid = replace(grid, account=match[1], uid=int(match[2]), gid=int(match[3]))
        elif match := _GRID_ID.match(record.message):
            grid = replace(grid, job_id=match[1] or grid.job_id)
        elif match := _BATCH_ID.match(record.message):
            submission = Submission(record.key, record.time, match[1])
    text = "Reached the gatekeeper" + (f" from {grid.address}" if grid.address else "")
    arrival = Event(records[0].time.isoformat(), "grid", text, "gatekeeper")
    return GridRecord(submission, grid, arrival)
