"""For --job-info: a PBS job's limits, command and slots, and why it waits."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from padbpy import hostlist
from padbpy.errors import UsageError
from padbpy.model.details import Details, Placement, Priority
from padbpy.model.ranges import fold, spans
from padbpy.privacy.masking import masked
from padbpy.privacy.secrets import Secrets
from padbpy.rmgr import Job

from ..common.base import failed, iso, iso_now
from . import reasons
from .client import Client
from .records import NO_FAIR_SHARE, PbsJob, ending, epoch, integer, only, seconds, size, size_of

_MOST_SLOTS = 1 << 16  # on one node


def details(client: Client, job: Job) -> Details:
    record, output = client.record(job.id)
    if record is None:
        raise failed("qstat", output, "qstat -B")
    pending, over = job.state == "pending", job.state == "finished"
    limit = seconds(only(record, "resource_list.walltime"))
    placement = _placement(record) if job.hosts else None if "[]" in job.id else ()
    nodes, cpus = size_of(record)
    if placement:
        cpus = sum((group.cpus or 0) * len(group.hosts) for group in placement) or cpus
    status, signal = ending(record) if over else (None, None)
    priority = integer(only(record, "priority"))
    return Details(
        seen_at=iso_now(),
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
        submitted=iso(epoch(record, "ctime", "qtime")),
        started=None if pending else iso(epoch(record, "stime", "start_time")),
        ended=iso(epoch(record, "obittime", "comp_time")) if over else None,
        exit_status=status,
        signal=signal,
        waiting=reasons.waiting(record, job.scheduler_state or "") if pending else None,
        priority=Priority(priority) if pending and priority is not None else None,
        notes=(NO_FAIR_SHARE,) if pending else (),
    )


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
    secrets.learn_environment(
        re.sub(r"\\(.)", r"\1", entry).partition("=")[::2] for entry in entries
    )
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
    try:
        shares = _counted_slots(text) if counted else _numbered_slots(text)
    except (UsageError, ValueError):
        return None
    groups: dict[Placement, list[str]] = {}
    for host, share in shares.items():
        groups.setdefault(share, []).append(host)
    return tuple(replace(same, hosts=tuple(hosts)) for same, hosts in groups.items()) or None


def _counted_slots(exec_host: str) -> dict[str, Placement]:
    """From PBS Pro's n1/0*4+n2/0."""
    counts: Counter[str] = Counter()
    for term in exec_host.split("+"):
        chunk = re.fullmatch(r"[0-9]+(?:\*([0-9]{1,6}))?", term.strip().partition("/")[2])
        if not chunk:
            raise ValueError(term)
        for host in hostlist.exec_host(term):
            counts[host] += int(chunk[1] or 1)
    return {host: Placement((), count) for host, count in counts.items()}


def _numbered_slots(exec_host: str) -> dict[str, Placement]:
    """From Torque's n1/0-3+n2/0, or n1/cpus=0-3 where the numbers are the CPUs' own."""
    numbers: dict[str, set[int]] = {}
    for term in exec_host.split("+"):
        ranges = spans(term.strip().partition("/")[2].removeprefix("cpus=").partition("/")[0])
        if sum(map(len, ranges)) > _MOST_SLOTS:
            raise ValueError(term)
        for host in hostlist.exec_host(term):
            numbers.setdefault(host, set()).update(*ranges)
    shares = {}
    for host, own in numbers.items():
        share, listed = Placement((), len(own) or None), fold(sorted(own)) or None
        are_cpus = "/cpus=" in exec_host
        shares[host] = replace(share, cpu_ids=listed) if are_cpus else replace(share, slots=listed)
    return shares
