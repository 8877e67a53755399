"""For --job-info: a PBS job's limits, command and slots, and why it waits."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from padbpy import hostlist
from padbpy.errors import UsageError
from padbpy.model.details import Details, Placement, Priority
from padbpy.model.ranges import fold, spans
from padbpy.privacy.masking import masked
from padbpy.privacy.secrets import Secrets
from padbpy.rmgr import Job

from ..common import times
from ..common.errors import failed
from . import reasons
from .records import (
    NO_FAIR_SHARE,
    PbsJob,
    ending,
    epoch,
    integer,
    only,
    read_qstat,
    seconds,
    size,
    size_of,
)

if TYPE_CHECKING:
    from .manager import Pbs

_MOST_SLOTS = 1 << 16  # on one node


def details(manager: Pbs, job: Job) -> Details:
    record = _record(manager, job)
    pending, over = job.state == "pending", job.state == "finished"
    limit = seconds(only(record, "resource_list.walltime"))
    placement = _placement(record) if job.hosts else None if "[]" in job.id else ()
    nodes, cpus = size_of(record)
    if placement:
        cpus = sum((group.cpus or 0) * len(group.hosts) for group in placement) or cpus
    status, signal = ending(record) if over else (None, None)
    priority = integer(only(record, "priority"))
    return Details(
        seen_at=times.now(),
        queue=record.early("queue"),
        time_limit_seconds=limit,
        time_left_seconds=None if pending or over else _left(record, limit, job.elapsed_seconds),
        nodes=len(job.hosts) or nodes,
        cpus=cpus,
        memory_bytes=_memory(record, cpus),
        command=masked(_command(record, job.name), _secrets(record)),
        folder=_folder(record),
        placement=placement,
        gpus=integer(only(record, "resource_list.ngpus")) or None,
        account=only(record, "account_name"),
        submitted=times.iso(epoch(record, "ctime", "qtime")),
        started=None if pending else times.iso(epoch(record, "stime", "start_time")),
        ended=times.iso(epoch(record, "obittime", "comp_time")) if over else None,
        exit_status=status,
        signal=signal,
        waiting=reasons.waiting(record, job.scheduler_state or "") if pending else None,
        priority=Priority(priority) if pending and priority is not None else None,
        notes=(NO_FAIR_SHARE,) if pending else (),
    )


def _record(manager: Pbs, job: Job) -> PbsJob:
    server = manager.settings.pbs_server
    target = job.id + (("@" if "." in job.id else ".") + server if server else "")
    target = job.id if "@" in job.id else target
    output = manager.run("qstat", "-f", target)
    # Only PBS Pro says this, so -x cannot mean Torque's XML.
    if not read_qstat(output.stdout) and "Job has finished" in output.stderr + output.stdout:
        output = manager.run("qstat", "-x", "-f", target)
    for record in read_qstat(output.stdout):
        if record.id == job.id:
            return record
    raise failed("qstat", output, "qstat -B")


def _left(record: PbsJob, limit: int | None, elapsed: int | None) -> int | None:
    remaining = only(record, "walltime.remaining") or ""
    if remaining.startswith("-"):
        return 0
    if (left := seconds(remaining)) is not None and limit is not None and left <= limit:
        return left
    return None if limit is None or elapsed is None else max(0, limit - elapsed)


def _memory(record: PbsJob, cpus: int | None) -> int | None:
    each = size(only(record, "resource_list.pmem"))
    return size(only(record, "resource_list.mem")) or (each * cpus if each and cpus else None)


def _command(record: PbsJob, name: str | None) -> str | None:
    """PBS keeps no script's path, except among qsub's arguments."""
    if program := only(record, "executable"):
        return _untagged(program + " " + (only(record, "argument_list") or ""))
    given = _untagged(only(record, "submit_arguments") or only(record, "submit_args") or "")
    # They are not quoted, so there is no telling where the values of -v end.
    if variables := re.search(r"(?:^| )-[VIXhz]*v", given):
        last = given.rpartition(" ")[2]
        script = "=" not in last and (last.endswith((".sh", ".pbs")) or last.split("/")[-1] == name)
        given = f"{given[: variables.end()]} ..." + f" {last}" * script
    return f"qsub {given}" if given else None


def _secrets(record: PbsJob) -> Secrets:
    """Unlike Slurm, PBS shows the job's environment to its owner."""
    entries = re.split(r"(?<!\\),", only(record, "variable_list") or "")
    secrets = Secrets()
    secrets.learn_environment(re.sub(r"\\(.)", r"\1", one).partition("=")[::2] for one in entries)
    return secrets


def _untagged(text: str) -> str:
    return re.sub(r"(?:\s*</?jsdl-hpcpa:\w+>)+", " ", text).strip()


def _folder(record: PbsJob) -> str | None:
    if folder := only(record, "init_work_dir"):
        return folder
    # PBS Pro records where qsub ran only here. It escapes commas, and Torque does not.
    variables = only(record, "variable_list") or ""
    match = re.search(r"(?:^|(?<!\\),)PBS_O_WORKDIR=(/.*?)(?:(?<!\\),[^,=/]+=|,?$)", variables)
    return re.sub(r"\\(.)", r"\1", match[1]) if match else None


def _placement(record: PbsJob) -> tuple[Placement, ...] | None:
    text = record.placement("exec_host", certain=True) or ""
    if (only(record, "euser") or "").endswith(")"):  # Slurm's wrapper, which writes no slots
        return None
    # PBS Pro's number after the slash is an index, and its count comes after a star.
    counted = "*" in text or only(record, "exec_vnode") or only(record, "resource_list.select")
    numbers: dict[str, set[int]] = {}
    counts: dict[str, int] = {}
    for term in text.split("+"):
        where = term.strip().partition("/")[2]
        chunk = re.fullmatch(r"[0-9]+(?:\*([0-9]{1,6}))?", where)
        try:
            hosts = hostlist.exec_host(term)
            ranges = [] if counted else spans(where.removeprefix("cpus=").partition("/")[0])
        except (UsageError, ValueError):
            return None
        if (counted and not chunk) or sum(map(len, ranges)) > _MOST_SLOTS:
            return None
        for host in hosts:
            counts[host] = counts.get(host, 0) + int((chunk and chunk[1]) or 1)
            numbers.setdefault(host, set()).update(*ranges)
    groups: dict[Placement, list[str]] = {}
    for host, own in numbers.items():
        if counted:
            same = Placement((), counts[host])
        elif "/cpus=" in text:
            same = Placement((), len(own) or None, cpu_ids=fold(sorted(own)) or None)
        else:
            same = Placement((), len(own) or None, slots=fold(sorted(own)) or None)
        groups.setdefault(same, []).append(host)
    return tuple(replace(same, hosts=tuple(hosts)) for same, hosts in groups.items()) or None
