"""What a finished PBS job used: from qstat while it remembers the job, or else from the logs."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import lzma
import re
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from padbpy.errors import SchedulerError
from padbpy.model.accounting import Account, Ending
from padbpy.model.snapshot import Note
from padbpy.rmgr import Job, Settings

from ..common.base import iso
from .allotment import read_allotment
from .client import Client
from .logs import accounting_folder, log_files, server_folder
from .records import PbsJob, group_of, hosts_of, integer, owner_of, seconds, size

# A mistyped id is in no log, and must not cost a search through years of them.
SEARCH_SECONDS = 1.0
_BLOCK = 1 << 20
_LONGEST_LINE = 8 << 20
# After a crash the next line is written straight after part of one, and may be another job's.
_DAMAGE = re.compile(r"\0|.\d\d/\d\d/\d{4} \d\d:\d\d:\d\d[.;]")
_PAIR = re.compile(r"""(?:^| )([\w.-]+)=("[^"]*"|'[^']*'|\S*)""")
_WANTED = re.compile(
    r"resource(_list|s_used)\..*|exec_(host|vnode)|exit_status|start|end|run_count"
)
_OPENERS: dict[str, Callable[[Path, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_RENAMED = {"jobname": "job_name", "user": "euser", "group": "egroup"}
# A negative status is the daemon's own, and the two families number them differently.
_TORQUE_KILLS: dict[int, Ending] = {-10: "out_of_memory", -11: "out_of_time"}
_PRO_KILLS: dict[int, Ending] = {-26: "out_of_memory", -27: "out_of_memory", -29: "out_of_time"}
_SIGNALLED = 256


class _Ended(NamedTuple):
    record: PbsJob  # with qstat's names for the attributes
    source: str


def account(client: Client, job: Job) -> Account:
    # A job that was found in the logs has no state of qstat's.
    record = client.record(job.id)[0] if job.scheduler_state else None
    if record:
        return _read_account(record, "qstat")
    if ended := _find_end(client.settings, job.id):
        return _read_account(*ended)
    raise SchedulerError(
        "qstat no longer has its record, and its end is in no log that can be read here",
        remedy="run padbpy on the PBS server, or name its server_logs with -Opbs-log-dir=",
    )


def logged_job(client: Client, job_id: str) -> Job | None:
    """A job whose end is in the logs."""
    if not (ended := _find_end(client.settings, job_id)):
        return None
    record = ended.record
    return Job(
        id=record.id,
        rmgr=client.name,
        state="finished",
        owner=owner_of(record),
        hosts=hosts_of(record, "finished"),
        name=record.late("job_name"),
        group=group_of(record),
        elapsed_seconds=seconds(record.early("resources_used.walltime")),
    )


def _find_end(settings: Settings, job_id: str) -> _Ended | None:
    """Newest day first, and the accounting log before the server's, which says less."""
    number, _, server = job_id.partition("@")[0].partition(".")
    label = re.escape(re.split(r"[.:]", server)[0])
    suffix = rf"(?:\.(?i:{label})(?:[.:][^;]*)?)?" if label else r"(?:\.[^;]*)?"
    whole = rf"({re.escape(number)}{suffix})"
    patterns = (
        ("the accounting log", re.compile(rf"[^;]*;E;{whole};(.*)")),
        ("the server's log", re.compile(rf"(?:[^;]*;){{3}}Job;{whole};(Exit_status=.*)")),
    )
    start = re.compile(rf"[^;]*;S;{whole};|(?:[^;]*;){{3}}Job;{whole};Job Run at request of ")
    deadline = time.monotonic() + (settings.timeout if settings.pbs_log_dir else SEARCH_SECONDS)
    for paths in _days(settings):
        started = False
        for path in paths:
            found = None
            for line in _lines_with(f";{number}".encode(), path, deadline):
                if start.match(line):
                    found, started = None, True
                for source, pattern in patterns:
                    if (match := pattern.fullmatch(line)) and not _DAMAGE.search(line):
                        found = _Ended(_record(match[1], match[2]), source)
            if found or time.monotonic() > deadline:
                return found
        # Any earlier end is that of another run.
        if started:
            break
    return None


def _days(settings: Settings) -> list[list[Path]]:
    server = server_folder(settings)
    files = [*log_files(server, []), *log_files(accounting_folder(server), [])]
    files.sort(key=lambda file: file[0])
    days = groupby(reversed(files), key=lambda file: file[0])
    return [[Path(path) for _, path in day] for _, day in days]


def _lines_with(needle: bytes, path: Path, deadline: float) -> Iterator[str]:
    with contextlib.suppress(OSError, EOFError, zlib.error, lzma.LZMAError):
        if not path.is_file():
            return
        with _OPENERS.get(path.suffix, open)(path, "rb") as file:
            while time.monotonic() <= deadline and (block := file.read(_BLOCK)):
                block += file.readline(_LONGEST_LINE)
                # A line that was cut short could give part of a figure.
                lines = block.split(b"\n")[:-1] if needle in block else ()
                yield from (
                    line.decode(errors="replace").strip() for line in lines if needle in line
                )


def _record(job_id: str, text: str) -> PbsJob:
    # A user's own text comes after `user` and `group`, and before all else that is kept.
    found: dict[str, str] = {}
    for key, value in _PAIR.findall(text):
        if key in _RENAMED:
            found.setdefault(_RENAMED[key], value)
        elif _WANTED.fullmatch(key.lower()):
            found[key.lower()] = value
    return PbsJob(job_id, list(found.items()))


def _read_account(record: PbsJob, source: str) -> Account:
    found = _figures(record, source)
    ran = record.placement("exec_host", certain=False) or found.elapsed_seconds is not None
    if (
        not (ran or _started(record))
        and found.exit_status is None
        and found.state in ("C", "F", "X")
    ):
        return replace(found, nodes=0, cpus=0, memory_limit_bytes=None)
    if not found.cpus:
        cpus = record.placement("resource_list.ncpus", certain=True)
        found = replace(found, cpus=integer(cpus) or None)
    is_pro = "select" in found.request or found.state in ("F", "X") or record.late("exec_vnode")
    found = replace(found, ending=_ending(found, _PRO_KILLS if is_pro else _TORQUE_KILLS))
    if found.cpu_seconds is None and found.peak_memory_bytes is None:
        return replace(found, unmeasured=_why_unmeasured(found))
    if found.state == "E":
        return replace(found, notes=(Note("the job is still exiting, so its figures may grow"),))
    return found


def _figures(record: PbsJob, source: str) -> Account:
    """What the record itself says."""
    given = read_allotment(record)
    elapsed = seconds(record.early("resources_used.walltime"))
    started, ended = _started(record), _epoch(record, "end", "obittime", "comp_time")
    if elapsed is None and started and ended and ended >= started:
        elapsed = ended - started
    shares = given.shares.values()
    status = integer(record.late("exit_status"))
    signal = status - _SIGNALLED if status and _SIGNALLED < status < _SIGNALLED + 128 else None
    memory = sum(share.memory_bytes or 0 for share in shares)
    return Account(
        source=source,
        state=record.early("job_state"),
        ending=None,
        exit_status=status,
        signal=signal,
        started=iso(started),
        ended=iso(ended),
        elapsed_seconds=elapsed,
        time_limit_seconds=given.time_limit_seconds,
        nodes=len(shares) or None,
        cpus=sum(share.cpus or 0 for share in shares) or None,
        cpu_seconds=seconds(record.early("resources_used.cput")),
        memory_limit_bytes=given.memory_bytes or memory or None,
        peak_memory_bytes=size(record.early("resources_used.mem")),
        runs=max(1, integer(record.late("run_count") or record.late("start_count")) or 1),
        request=_request(record),
    )


def _request(record: PbsJob) -> dict[str, str]:
    return {
        name: value
        for name in ("select", "nodes", "mem", "pmem")
        if (value := record.placement(f"resource_list.{name}", certain=True))
    }


def _ending(found: Account, kills: dict[int, Ending]) -> Ending | None:
    status, limit = found.exit_status, found.time_limit_seconds
    if not status:
        return None if status is None else "completed"
    if found.signal and limit and (found.elapsed_seconds or 0) >= limit:
        return "out_of_time"
    # qdel, a limit and the job itself can all have sent a signal.
    return None if found.signal else kills.get(status, "failed")


def _why_unmeasured(found: Account) -> Note:
    if found.state == "M":
        return Note("it was moved to another server", "ask that one, with -Opbs-server=")
    return Note(f"{found.source} has no resources_used for it")


def _started(record: PbsJob) -> int | None:
    return _epoch(record, "start", "stime", "start_time")


def _epoch(record: PbsJob, *keys: str) -> int | None:
    """The logs give seconds since 1970, and qstat a local time."""
    text = next(filter(None, map(record.late, keys)), "")
    if number := re.match(r"[0-9]{1,11}\b", text):
        return int(number[0]) or None
    try:
        return int(time.mktime(time.strptime(text, "%a %b %d %H:%M:%S %Y")))
    except (ValueError, OverflowError):
        return None
