"""A PBS job's history, from the logs alone."""

from __future__ import annotations

import heapq
import os
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from padbpy.errors import UnknownJob
from padbpy.model.history import UNKNOWN_RESOURCES, History, TracedJob, UnreadLog
from padbpy.model.snapshot import Note
from padbpy.rmgr import ResourceManager

from .gatekeeper import Gatekeeper, Passage, is_grid_id
from .log_search import Unread
from .pbs_ids import JobId, read_id
from .pbs_logs import accounting_folder, entries, log_files, server_folder
from .pbs_story import Story

_MOST_STORIES = 20
_SIGNALLED = 256
# The gatekeeper's host can keep another time zone.
_SKEW = timedelta(hours=27)


class _Logs:
    """The jobs that have had one id, in the server's and the accounting log."""

    def __init__(self, server: str, wanted: JobId | None) -> None:
        self.server, self.accounting = server, accounting_folder(server)
        self.unread: list[Unread] = []
        self.stories: deque[Story] = deque(maxlen=_MOST_STORIES)
        self.arrays: deque[Story] = deque(maxlen=_MOST_STORIES)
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
            stories = self.stories if found.element == wanted.element else self.arrays
            story = next((one for one in reversed(stories) if one.id.is_same(found)), None)
            if story is None or story.is_followed_by(entry):
                story = Story(found, entry)
                stories.append(story)
            story.add(found, entry)
        if not wanted.element:
            self.stories += [] if self.stories else self.arrays


def history(manager: ResourceManager, job_id: str) -> History:
    gatekeeper, folder = Gatekeeper(manager.settings), server_folder(manager.settings)
    notes: list[Note] = []
    if is_grid_id(job_id):
        passage = _from_grid(gatekeeper, job_id, notes)
        logs = _Logs(folder, read_id(passage.submission.batch_id or ""))
        near = [one for one in logs.stories if _fits(one, passage.submission.time)]
        story = min(near, key=lambda one: abs(one.first - passage.submission.time), default=None)
        return _history(job_id, story, passage, logs, gatekeeper, notes)
    wanted = read_id(job_id)
    if not wanted:
        raise UnknownJob(
            f"{job_id!r} is neither a PBS job id nor a grid id",
            remedy="give one such as 77, 77.head, '77[4].head' or https://broker:9000/...",
        )
    logs = _Logs(folder, wanted)
    story = max(logs.stories, key=lambda one: one.first, default=None)
    links = gatekeeper.of_batch_id(story.id if story else wanted)
    if story:
        first = story.first
        links = [one for one in links if _fits(story, one.time)]
        links.sort(key=lambda one: -abs(one.time - first))
    passages = gatekeeper.follow([one.key for one in links[-1:]])
    if not story and not passages:
        raise _unknown(job_id, logs, gatekeeper)
    if not passages and manager.settings.gatekeeper_log and not gatekeeper.unread:
        notes.append(Note("the gatekeeper's log has no entry for this job"))
    return _history(job_id, story, next(iter(passages), None), logs, gatekeeper, notes)


def _fits(story: Story, submitted: datetime) -> bool:
    """Whether this can be the job that the gatekeeper submitted then, as ids are used again."""
    early = story.first - submitted
    return early > -_SKEW and early < (_SKEW if story.submitted else timedelta(days=60))


def _from_grid(gatekeeper: Gatekeeper, grid_id: str, notes: list[Note]) -> Passage:
    passages = gatekeeper.follow(gatekeeper.keys_of(grid_id))
    if not passages:
        where = f"is not in {gatekeeper.path}" if gatekeeper.path else "needs the gatekeeper's log"
        raise UnknownJob(
            f"the grid id {grid_id} {where}{_trouble(gatekeeper.unread)}",
            remedy="name the log with -Ogatekeeper-log=, and give the id whole",
        )
    *earlier, last = [one for one in passages if one.submission.batch_id] or passages[-1:]
    ids = dict.fromkeys(str(one.submission.batch_id) for one in earlier)
    if others := [one for one in ids if one != last.submission.batch_id]:
        text = f"this grid job was submitted before, as {', '.join(others[-5:])}"
        notes.append(Note(text, "give one of those ids to trace it"))
    return last


def _history(
    asked: str,
    story: Story | None,
    passage: Passage | None,
    logs: _Logs,
    gatekeeper: Gatekeeper,
    notes: list[Note],
) -> History:
    unread = [*logs.unread, *gatekeeper.unread]
    if story:
        found = _told(story, logs)
        notes += _caveats(story, logs)
    else:
        batch_id = passage.submission.batch_id if passage else None
        job = TracedJob(batch_id or asked, "pbs", None, None, None)
        found = History(job, None, None, None, None, UNKNOWN_RESOURCES, (), None, ())
        if not batch_id:
            unread.append(Unread(gatekeeper.path, "it gives no PBS id for this grid job"))
        elif not any(log.path == logs.server for log in unread):
            unread.append(Unread(logs.server, "it holds no line of this job"))
    # Most sites let only root read the accounting log, and the server's tells most of the story.
    for log in [log for log in unread if log.path == logs.accounting]:
        unread.remove(log)
        text = "the accounting log, which has the request and every node, was not read"
        notes += [Note(f"{text} ({log.path}: {log.reason})")] if story else []
    return replace(
        found,
        events=(passage.arrival, *found.events) if passage else found.events,
        grid=passage.grid if passage else None,
        missing=tuple(UnreadLog(*log) for log in unread),
        notes=tuple(notes),
    )


def _told(story: Story, logs: _Logs) -> History:
    # PBS Pro logs the submission of an array, and not of each element.
    arrays = [one for one in logs.arrays if story.id.element and one.first <= story.first]
    facts = {**(arrays[-1].facts if arrays else {}), **story.facts}
    status = story.exit_status
    unstarted = story.over and story.submitted and not story.has_run and story.id.element != "[]"
    # Its start may be in a log that could not be read.
    unstarted = unstarted and not _absent_days(story, logs)
    unstarted = unstarted and all(log.path == logs.accounting for log in logs.unread)
    job = TracedJob(
        id=story.full_id,
        rmgr="pbs",
        state="finished" if story.over else None,
        owner=facts.get("owner"),
        hosts=story.hosts or (() if unstarted else None),
        name=facts.get("name"),
        group=facts.get("group"),
    )
    return History(
        job=job,
        submit_host=facts.get("host"),
        queue=facts.get("queue"),
        exit_status=status,
        signal=status - _SIGNALLED if status and _SIGNALLED < status < _SIGNALLED + 65 else None,
        resources=story.resources,
        events=tuple(story.events),
        grid=None,
        missing=(),
    )


def _caveats(story: Story, logs: _Logs) -> Iterator[Note]:
    others = [one for one in logs.stories if one is not story]
    if days := [str(one.first.date()) for one in others if one.id.is_same(story.id)]:
        text = f"the id was also used on {', '.join(days[-5:])}, for a job that is not shown"
        yield Note(text, "to trace that one, give -Opbs-log-dir= a folder with only its days")
    if ids := dict.fromkeys(one.full_id for one in others if not one.id.is_same(story.id)):
        yield Note(f"the number is also that of {', '.join(ids)}", "give that id whole to trace it")
    if story.id.element == "[]" and logs.element:
        yield Note("this is an array", f"trace an element by its id, such as '{logs.element}'")
    if not story.submitted and story.id.element in ("", "[]"):
        yield Note("its submission is not in the logs that were read")
    if absent := _absent_days(story, logs):
        more = f" and {len(absent) - 3:,} more days" if len(absent) > 3 else ""
        yield Note(f"{logs.server} has no log for {', '.join(absent[:3])}{more}")
    if story.dropped:
        yield Note(f"{story.dropped:,} events from the middle of its history are left out")


def _absent_days(story: Story, logs: _Logs) -> list[str]:
    present = {day for day, _ in log_files(logs.server, [])}
    span = range(min((story.last.date() - story.first.date()).days + 1, 3660))
    days = (f"{story.first + timedelta(days=offset):%Y%m%d}" for offset in span)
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


def _trouble(unread: list[Unread]) -> str:
    text = "".join(f"; could not read {log.path}: {log.reason}" for log in unread[:3])
    return text + (f"; and {len(unread) - 3:,} more" if len(unread) > 3 else "")
