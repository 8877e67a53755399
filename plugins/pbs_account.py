"""What a finished PBS job used: from qstat while it remembers the job, or else from the logs."""

from __future__ import annotations

import re
import time
from dataclasses import replace

from padbpy.errors import SchedulerError
from padbpy.model.accounting import Account, Ending
from padbpy.model.snapshot import Note
from padbpy.rmgr import Job, ResourceManager

from .moments import iso
from .pbs_allotment import read_allotment
from .pbs_end_record import find_end
from .pbs_records import Record, read_qstat
from .pbs_values import integer, seconds, size

# A negative status is the daemon's own, and the two families number them differently.
_TORQUE_KILLS: dict[int, Ending] = {-10: "out_of_memory", -11: "out_of_time"}
_PRO_KILLS: dict[int, Ending] = {-26: "out_of_memory", -27: "out_of_memory", -29: "out_of_time"}
_SIGNALLED = 256


def account(manager: ResourceManager, job: Job) -> Account:
    # A job that was found in the logs has no state of qstat's.
    record = _from_qstat(manager, job) if job.scheduler_state else None
    if record:
        return read_account(record, "qstat")
    if ended := find_end(manager.settings, job.id):
        return read_account(*ended)
    raise SchedulerError(
        "qstat no longer has its record, and its end is in no log that can be read here",
        remedy="run padbpy on the PBS server, or name its server_logs with -Opbs-log-dir=",
    )


def _from_qstat(manager: ResourceManager, job: Job) -> Record | None:
    server = manager.settings.pbs_server
    job_id = job.id + (f"{'@' if '.' in job.id else '.'}{server}" if server else "")
    job_id = job.id if "@" in job.id else job_id
    output = manager.run("qstat", "-f", job_id)
    records = read_qstat(output.stdout)
    # Only PBS Pro says this, so -x cannot mean Torque's XML.
    if not records and "Job has finished" in output.stderr + output.stdout:
        records = read_qstat(manager.run("qstat", "-x", "-f", job_id).stdout)
    return next((record for record in records if record.id == job.id), None)


def read_account(record: Record, source: str) -> Account:
    given = read_allotment(record)
    request = {
        name: value
        for name in ("select", "nodes", "mem", "pmem")
        if (value := record.placement(f"resource_list.{name}", certain=True))
    }
    elapsed = seconds(record.early("resources_used.walltime"))
    started = _moment(record, "start", "stime", "start_time")
    ended = _moment(record, "end", "obittime", "comp_time")
    if elapsed is None and started and ended and ended >= started:
        elapsed = ended - started
    shares = given.shares.values()
    status = integer(record.late("exit_status"))
    signal = status - _SIGNALLED if status and _SIGNALLED < status < _SIGNALLED + 128 else None
    memory = sum(share.memory_bytes or 0 for share in shares)
    found = Account(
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
        request=request,
    )
    ran = record.placement("exec_host", certain=False) or elapsed is not None or started
    if not ran and status is None and found.state in ("C", "F", "X"):
        return replace(found, nodes=0, cpus=0, memory_limit_bytes=None)
    if not found.cpus:
        cpus = record.placement("resource_list.ncpus", certain=True)
        found = replace(found, cpus=integer(cpus) or None)
    is_pro = "select" in request or found.state in ("F", "X") or record.late("exec_vnode")
    found = replace(found, ending=_ending(found, _PRO_KILLS if is_pro else _TORQUE_KILLS))
    if found.cpu_seconds is None and found.peak_memory_bytes is None:
        return replace(found, unmeasured=_why_unmeasured(found))
    if found.state == "E":
        return replace(found, notes=(Note("the job is still exiting, so its figures may grow"),))
    return found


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


def _moment(record: Record, *keys: str) -> int | None:
    """The logs give seconds since 1970, and qstat a local time."""
    text = next(filter(None, map(record.late, keys)), "")
    if number := re.match(r"[0-9]{1,11}\b", text):
        return int(number[0]) or None
    try:
        return int(time.mktime(time.strptime(text, "%a %b %d %H:%M:%S %Y")))
    except (ValueError, OverflowError):
        return None
