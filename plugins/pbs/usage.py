"""For --usage: what a PBS job was given, and what it used, by qstat or else by the logs."""

from __future__ import annotations

import contextlib
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, takewhile
from typing import NamedTuple

from padbpy import hostlist
from padbpy.errors import SchedulerError, UsageError
from padbpy.model.accounting import Account, Ending
from padbpy.model.job import Note
from padbpy.model.ranges import spans
from padbpy.model.usage import Allotment, Share
from padbpy.rmgr import Job, Settings

from ..common import failed, iso
from .logs import accounting_folder, blocks_of, log_files, server_folder
from .qstat import (
    Client,
    PbsJob,
    group_of,
    hosts_of,
    integer,
    owner_of,
    read_qstat,
    seconds,
    size,
)

# A mistyped id is in no log, and must not cost a search through years of them.
SEARCH_SECONDS = 1.0
_LONGEST_LINE = 8 << 20
# After a crash the next line is written straight after part of one, and may be another job's.
_DAMAGE = re.compile(r"\0|.\d\d/\d\d/\d{4} \d\d:\d\d:\d\d[.;]")
_PAIR = re.compile(r"""(?:^| )([\w.-]+)=("[^"]*"|'[^']*'|\S*)""")
_WANTED = re.compile(
    r"resource(_list|s_used)\..*|exec_(host|vnode)|exit_status|start|end|run_count"
)
_RENAMED = {"jobname": "job_name", "user": "euser", "group": "egroup"}
# A negative status is the daemon's own, and the two families number them differently.
_TORQUE_KILLS: dict[int, Ending] = {-10: "out_of_memory", -11: "out_of_time"}
_PRO_KILLS: dict[int, Ending] = {-26: "out_of_memory", -27: "out_of_memory", -29: "out_of_time"}
_SIGNALLED = 256


def allotment(client: Client, job: Job) -> Allotment:
    output = client.run("qstat", "-f", client.qualified(job.id))
    records = read_qstat(output.stdout)
    if not records:
        raise failed("qstat", output, "qstat -B")
    return read_allotment(records[0])


def read_allotment(record: PbsJob) -> Allotment:
    chunks = re.findall(r"\(([^()]*)\)", record.placement("exec_vnode", certain=True) or "")
    cpus, memory = _placed(record, chunks)
    whole, each = size(_asked(record, "mem")), size(_asked(record, "pmem"))
    # Torque lists one slot for `-l ncpus=8`.
    asked = _asked(record, "ncpus")
    if len(cpus) == 1 and not chunks and re.fullmatch(r"[0-9]{1,9}", asked):
        cpus = {host: max(count, int(asked)) for host, count in cpus.items()}
    shares = {}
    for host, count in cpus.items():
        asked_here = whole if len(cpus) == 1 else None
        if each and not whole:
            asked_here = each * count
        shares[host] = Share(count or None, memory.get(host) or asked_here or None)
    return Allotment(shares, seconds(_asked(record, "walltime")) or None, whole or None)


def _placed(record: PbsJob, chunks: list[str]) -> tuple[dict[str, int], dict[str, int]]:
    """The CPUs on each host, and the memory on those whose chunks all give it."""
    terms = _terms(record.placement("exec_host", certain=True) or "")
    cpus: Counter[str] = Counter()
    memory: Counter[str] = Counter()
    unsized: set[str] = set()
    # PBS Pro lists the same chunks in both, and only exec_host is sure to name hosts.
    for index, (hosts, count) in enumerate(terms):
        chunk = chunks[index] if len(chunks) == len(terms) else ""
        sizes = [size(text) or 0 for text in re.findall(r":mem=([^:+]*)", chunk)]
        given = [int(text) for text in re.findall(r":ncpus=([0-9]{1,9})(?![^:+])", chunk)]
        for host in hosts:
            cpus[host] += sum(given) if given else count
            memory[host] += sum(sizes)
        unsized.update(() if sizes else hosts)
    return cpus, {host: total for host, total in memory.items() if host not in unsized}


def _terms(text: str) -> list[tuple[tuple[str, ...], int]]:
    """For each term of exec_host, its hosts and the CPUs on each: 0 if it does not say."""
    terms = []
    for term in "".join(text.split()).split("+"):
        slots, count = term.partition("/")[2], 0
        with contextlib.suppress(ValueError):
            if chunk := re.fullmatch(r"[0-9]+\*([0-9]{1,9})", slots):
                count = int(chunk[1])
            else:
                count = sum(map(len, spans(slots.removeprefix("cpus=").partition("/")[0])))
        with contextlib.suppress(UsageError):
            terms.append((hostlist.exec_host(term), count))
    return terms


def _asked(record: PbsJob, resource: str) -> str:
    # Resource_List follows the job's paths and precedes its variables, and both can imitate it.
    found, listed = "", False
    for key, value in record.attributes:
        if key == "variable_list" and listed:
            break
        listed = listed or key.startswith("resource_list.")
        found = value if key == f"resource_list.{resource}" else found
    return found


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


def _days(settings: Settings) -> list[list[str]]:
    server = server_folder(settings)
    files = [*log_files(server, []), *log_files(accounting_folder(server), [])]
    files.sort(key=lambda file: file[0])
    days = groupby(reversed(files), key=lambda file: file[0])
    return [[path for _, path in day] for _, day in days]


def _lines_with(needle: bytes, path: str, deadline: float) -> Iterator[str]:
    rest = b""  # a line that was cut short could give part of a figure
    with contextlib.suppress(OSError, ValueError):
        for block in takewhile(lambda _: time.monotonic() <= deadline, blocks_of(path)):
            whole, _, rest = (rest[-_LONGEST_LINE:] + block).rpartition(b"\n")
            lines = whole.split(b"\n") if needle in whole else ()
            yield from (line.decode(errors="replace").strip() for line in lines if needle in line)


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
