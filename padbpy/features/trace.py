"""--trace: a job's history, from its scheduler or the scheduler's logs."""

from __future__ import annotations

import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from padbpy.efficiency import clock, exceeds_cores, implausible, is_figure
from padbpy.errors import PadbError, UnknownJob, UsageError
from padbpy.features.mode import Question
from padbpy.features.request import Request
from padbpy.managers import Managers
from padbpy.model.history import Event, Grid, History, Resources
from padbpy.model.job import Note
from padbpy.rmgr import ResourceManager
from padbpy.text import words
from padbpy.text.layout import cut, wrap
from padbpy.text.terminal import Styled

_LOG_READER = "pbs"  # its logs can be read where none of its commands is installed
_INDENT = 13
_MOST_EVENTS = 14
_MOST_MISSING = 5
_LONGEST_TEXT = 200


def ask(managers: Managers, request: Request) -> History:
    history = _find(managers, request)
    doubts = implausible(history.resources, len(history.job.hosts or ()))
    history = replace(history, not_credible=doubts)
    return _resolved(history, request.settings.connect_timeout) if request.resolve else history


def _find(managers: Managers, request: Request) -> History:
    errors: list[PadbError] = []
    for manager in _to_ask(managers, request):
        try:
            if history := manager.history(request.job_id or ""):
                return history
        except UsageError:
            raise
        except PadbError as error:
            errors.append(error)
    if errors:
        raise next((error for error in errors if not isinstance(error, UnknownJob)), errors[0])
    raise PadbError(
        f"padbpy cannot ask {request.settings.rmgr} for a job's history",
        remedy="--trace needs Slurm's accounting, or PBS's logs with -Ormgr=pbs",
    )


def _to_ask(managers: Managers, request: Request) -> list[ResourceManager]:
    settings = request.settings
    if settings.rmgr:
        return list(managers.in_use())
    if settings.pbs_log_dir or settings.gatekeeper_log or "://" in (request.job_id or ""):
        return [managers.load(_LOG_READER)]
    able = [m for m in managers.in_use() if type(m).history is not ResourceManager.history]
    return able or [managers.load(_LOG_READER)]


def _resolved(history: History, seconds: float) -> History:
    if not history.grid or not history.grid.address:
        return history
    address, names = history.grid.address, []

    def look_up() -> None:
        with suppress(OSError, ValueError):
            names.append(socket.gethostbyaddr(str(ipaddress.ip_address(address)))[0])

    # The resolver has no time limit of its own.
    thread = threading.Thread(target=look_up, daemon=True)
    thread.start()
    thread.join(seconds)
    if names:
        return replace(history, grid=replace(history.grid, address_name=names[0]))
    late = f" within {seconds:g} s" if thread.is_alive() else ""
    return replace(history, notes=(*history.notes, Note(f"no name was found for {address}{late}")))


def lines(history: History, width: int) -> Iterator[str]:
    yield _heading(history)
    if history.not_credible:
        yield from (Styled((line, "yellow")) for line in _wrapped(_doubts(history), width))
    yield ""
    grid = _grid(history.grid) if history.grid else ()
    for label, text in (*_facts(history), *_figures(history), *grid):
        yield from [f"{label}:".ljust(_INDENT) + text] if text else []
    yield from _timeline(history.events)
    yield from [""] if history.missing or history.notes else []
    for log in history.missing[:_MOST_MISSING]:
        yield Styled((f"Missing: {log.path}: {log.reason}.", "yellow"))
    if len(history.missing) > _MOST_MISSING:
        yield f"And {words.count(len(history.missing) - _MOST_MISSING, 'more log')}; see --json."
    for note in history.notes:
        yield from _wrapped(f"Note: {note.text}.", width)
        yield from words.remedy_lines(note.remedy)


def _wrapped(text: str, width: int) -> list[str]:
    return wrap(text, max(min(width, 100), 20), hanging="  ", split_words=False)


def _heading(history: History) -> str:
    job, elapsed = history.job, history.resources.elapsed_seconds
    kinds = {event.kind for event in history.events}
    unusual = next((kind for kind in ("deleted", "aborted") if kind in kinds), None)
    parts = [job.scheduler_state or unusual or job.state or "its end is not in the logs"]
    parts += words.ending(history.exit_status, history.signal)
    if job.state == "finished" and job.hosts == ():
        parts += [] if "started" in kinds else ["never started"]
    elif job.state == "finished" and is_figure(elapsed):
        parts.append(f"after {clock(elapsed or 0)}")
    name = f' "{cut(job.name, _LONGEST_TEXT)}"' if job.name else ""
    return f"Job {job.id}{name} ({job.rmgr}): {', '.join(parts)}"


def _doubts(history: History) -> str:
    used, doubts = history.resources, history.not_credible
    if len(doubts) == 2 and used.cpu_seconds == 0 == used.peak_memory_bytes:
        return (
            f"Zero CPU time and zero memory after {clock(used.elapsed_seconds or 0)} are not "
            "credible: the node probably went down, or did not measure the job."
        )
    return " ".join(words.sentence(why) + "." for why in doubts.values())


def _facts(history: History) -> Iterator[tuple[str, str | None]]:
    job = history.job
    yield "Owner", (job.owner or "unknown") + (f", group {job.group}" if job.group else "")
    yield "Submitted", history.submit_host and f"from {history.submit_host}"
    yield words.queue_title(job.rmgr), history.queue
    if job.hosts:
        yield "Node" if len(job.hosts) == 1 else "Nodes", _hosts(job.hosts)
    elif job.hosts is None and any(event.kind == "started" for event in history.events):
        yield "Node", "not in the logs"


def _figures(history: History) -> Iterator[tuple[str, str]]:
    used = history.resources
    if is_figure(used.elapsed_seconds):
        limit = used.time_limit_seconds
        allowed = f" of {clock(limit)} allowed" if limit and is_figure(limit) else ""
        yield "Wall time", clock(used.elapsed_seconds or 0) + allowed
    doubted = {**_excesses(used), **dict.fromkeys(history.not_credible, " (not credible)")}
    if is_figure(used.cpu_seconds):
        cores = f" on {words.count(used.cpus, 'core')}" if used.cpus else ""
        yield "CPU time", clock(used.cpu_seconds or 0) + cores + doubted.get("cpu", "")
    if is_figure(used.peak_memory_bytes):
        text = words.size(used.peak_memory_bytes or 0)
        limit, virtual = used.memory_limit_bytes, used.virtual_memory_bytes
        text += f" of {words.size(limit)} allowed" if limit and is_figure(limit) else ""
        text += f", {words.size(virtual)} virtual" if virtual and is_figure(virtual) else ""
        yield "Memory", text + doubted.get("memory", "")


def _excesses(used: Resources) -> dict[str, str]:
    found = {}
    times = used.cpu_seconds, used.elapsed_seconds, used.cpus
    if all(map(is_figure, times)) and exceeds_cores(*times):
        found["cpu"] = " (more than its cores could give)"
    if used.memory_limit_bytes and (used.peak_memory_bytes or 0) > used.memory_limit_bytes:
        found["memory"] = " (over the limit)"
    return found


def _grid(grid: Grid) -> Iterator[tuple[str, str | None]]:
    yield "Certificate", grid.subject or "not in the gatekeeper's log"
    yield "Mapped to", grid.account and f"{grid.account} (uid {grid.uid}, gid {grid.gid})"
    named = f" ({grid.address_name})" if grid.address_name else ""
    yield "Address", grid.address and grid.address + named
    yield "Grid id", grid.job_id


def _timeline(events: tuple[Event, ...]) -> Iterator[str]:
    """Milestones before the rest, and of each the first and the last."""

    def priority(index: int) -> tuple[bool, int]:
        return events[index].kind in ("step", "other"), min(index, len(events) - 1 - index)

    chosen = sorted(sorted(range(len(events)), key=priority)[:_MOST_EVENTS])
    yield from [""] if events else []
    for event in (events[index] for index in chosen):
        text = cut(event.text, _LONGEST_TEXT)
        text += f" on {_hosts(event.hosts)}" if event.hosts else ""
        text += f" ({event.repeats:,} times)" if event.repeats > 1 else ""
        style = "dim" if event.kind in ("step", "other") else ""
        yield Styled((f"{event.time[:19].replace('T', ' ')}  {text}", style))
    if len(events) > len(chosen):
        yield f"And {words.count(len(events) - len(chosen), 'more event')}; see --json."


def _hosts(hosts: tuple[str, ...]) -> str:
    return cut(hosts[0], _LONGEST_TEXT) if len(hosts) == 1 else words.hosts(hosts)


TRACE = Question("trace", "--trace", "history", ask, lines, per_job=True)
