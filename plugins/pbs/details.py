"""For --job-info and --jobs: a PBS job's limits, command and slots, and why it waits."""

from __future__ import annotations

import re
import shlex
import time
from collections import Counter
from dataclasses import replace

from padbpy import hostlist
from padbpy.errors import SchedulerError, UsageError
from padbpy.model.details import Details, Gap, JobList, ListedJob, Placement, Priority, Waiting
from padbpy.model.job import Note
from padbpy.model.ranges import fold, spans
from padbpy.privacy.masking import masked
from padbpy.privacy.secrets import Secrets
from padbpy.rmgr import Job

from ..common import failed, iso, iso_if_ahead, iso_now
from .qstat import Client, PbsJob, describe, integer, seconds, size, size_of

_MOST_SLOTS = 1 << 16  # on one node

_NO_FAIR_SHARE = Note(
    "fair share is not available: PBS does not give it to ordinary users",
    "an administrator can see it with pbsfs, or with Maui's `diagnose -f` or Moab's `mdiag -f`",
)
_TORQUE_FORGETS = Note(
    "Torque lists a finished job only for as long as its keep_completed setting says",
    "--trace finds an older one in the logs",
)

_SOONER = "wait. A shorter limit can fit it into a gap sooner: `qalter -l walltime=... {id}`"
_SMALLER = "compare it with `pbsnodes -a` and `qstat -Qf`, and submit a request that fits"
# The first that matches counts.
_COMMENTS = (
    (r"^can never run|not enough total", "no nodes can ever meet its request", _SMALLER),
    (r"queue not (started|an exec)", "its queue is not running jobs", "wait, or use `qmove`"),
    (
        r"dedicated time",
        "it would run into time that is set aside, as for maintenance",
        "wait, or shorten it to end before that with `qalter -l walltime=... {id}`",
    ),
    (r"prime ?time", "its queue runs jobs only at certain hours", "wait, or use `qmove`"),
    (r"subjobs limit", "as many elements run as the array allows at once", "wait"),
    (
        r"\blimit\b",
        "a limit on running jobs or their resources is reached",
        "wait for other jobs under that limit to end; `qstat -Qf` and `qstat -Bf` give the limits",
    ),
    (r"zero shares", "its owner has no fair share", "ask an administrator for one"),
    (
        r"top job|reservation|strict|starving|sort_formula",
        "jobs of higher priority, or a reservation, are ahead of it",
        _SOONER,
    ),
    (r"ineligible state", "a node that it needs is busy, offline or down", "see `pbsnodes -l`"),
    (
        r"insufficient|not enough|no available|too few free",
        "the resources that it needs are not free",
        _SOONER,
    ),
)
# The letter in Hold_Types: whose hold it is, and who can lift it.
_HOLDS = {
    "p": ("for a bad password", "an administrator"),
    "s": ("by the system or an administrator", "an administrator"),
    "o": ("by an operator", "an operator"),
    "u": ("by its owner, or on their behalf", None),
}
_AWAITED = {"after": "start", "afterok": "succeed", "afternotok": "fail", "afterany": "end"}
_MOST_AWAITED = 4


def details(client: Client, job: Job) -> Details:
    record, output = client.record(job.id)
    if record is None:
        raise failed("qstat", output, "qstat -B")
    pending, over = job.state == "pending", job.state == "finished"
    limit = seconds(record.only("resource_list.walltime"))
    placement = _placement(record) if job.hosts else None if "[]" in job.id else ()
    nodes, cpus = size_of(record)
    if placement:
        cpus = sum((group.cpus or 0) * len(group.hosts) for group in placement) or cpus
    status, signal = _ending(record) if over else (None, None)
    priority = integer(record.only("priority"))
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
        gpus=integer(record.only("resource_list.ngpus")) or None,
        account=record.only("account_name"),
        submitted=iso(_epoch(record, "ctime", "qtime")),
        started=None if pending else iso(_epoch(record, "stime", "start_time")),
        ended=iso(_epoch(record, "obittime", "comp_time")) if over else None,
        exit_status=status,
        signal=signal,
        waiting=waiting(record, job.scheduler_state or "") if pending else None,
        priority=Priority(priority) if pending and priority is not None else None,
        notes=(_NO_FAIR_SHARE,) if pending else (),
    )


def _left(record: PbsJob, limit: int | None, elapsed: int | None) -> int | None:
    remaining = record.only("walltime.remaining") or ""
    if remaining.startswith("-"):
        return 0
    if (left := seconds(remaining)) is not None and limit is not None and left <= limit:
        return left
    return None if limit is None or elapsed is None else max(0, limit - elapsed)


def _memory(record: PbsJob, cpus: int | None) -> int | None:
    each = size(record.only("resource_list.pmem"))
    return size(record.only("resource_list.mem")) or (each * cpus if each and cpus else None)


def _command(record: PbsJob, name: str | None) -> str | None:
    """PBS keeps no script's path, except among qsub's arguments."""
    if program := record.only("executable"):
        return _untagged(program + " " + (record.only("argument_list") or ""))
    given = _untagged(record.only("submit_arguments") or record.only("submit_args") or "")
    # They are not quoted, so there is no telling where the values of -v end.
    if variables := re.search(r"(?:^| )-[VIXhz]*v", given):
        last = given.rpartition(" ")[2]
        script = "=" not in last and (last.endswith((".sh", ".pbs")) or last.split("/")[-1] == name)
        given = f"{given[: variables.end()]} ..." + f" {last}" * script
    return f"qsub {given}" if given else None


def _secrets(record: PbsJob) -> Secrets:
    """Unlike Slurm, PBS shows the job's environment to its owner."""
    entries = re.split(r"(?<!\\),", record.only("variable_list") or "")
    secrets = Secrets()
    secrets.learn_environment(
        re.sub(r"\\(.)", r"\1", entry).partition("=")[::2] for entry in entries
    )
    return secrets


def _untagged(text: str) -> str:
    return re.sub(r"(?:\s*</?jsdl-hpcpa:\w+>)+", " ", text).strip()


def _folder(record: PbsJob) -> str | None:
    if folder := record.only("init_work_dir"):
        return folder
    # PBS Pro records where qsub ran only here. It escapes commas, and Torque does not.
    variables = record.only("variable_list") or ""
    match = re.search(r"(?:^|(?<!\\),)PBS_O_WORKDIR=(/.*?)(?:(?<!\\),[^,=/]+=|,?$)", variables)
    return re.sub(r"\\(.)", r"\1", match[1]) if match else None


def _placement(record: PbsJob) -> tuple[Placement, ...] | None:
    text = record.placement("exec_host", certain=True) or ""
    if (record.only("euser") or "").endswith(")"):  # Slurm's wrapper, which writes no slots
        return None
    # PBS Pro's number after the slash is an index, and its count comes after a star.
    counted = "*" in text or record.only("exec_vnode") or record.only("resource_list.select")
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


def job_list(client: Client, user: str, *, finished: bool) -> JobList:
    gaps, notes = [], [_NO_FAIR_SHARE]
    records = None
    if finished and _is_pro(client):
        try:
            records = client.jobs_of(user, "-x")
        except SchedulerError as error:
            remedy = "PBS keeps them only if an administrator sets job_history_enable"
            gaps.append(Gap(f"finished jobs: {error.message}", remedy))
    elif finished:
        notes.append(_TORQUE_FORGETS)
    records = client.jobs_of(user) if records is None else records
    since = time.time() - client.settings.recent
    begun = {_array(record.id) for record in records if "[]" not in record.id}
    jobs = []
    for record in {record.id: record for record in records}.values():
        if record.id in begun:  # its elements stand for it
            continue
        try:
            job = describe(record, client.name)
        except SchedulerError as error:
            gaps.append(Gap(error.message, error.remedy))
            continue
        ended = (
            _epoch(record, "obittime", "comp_time", "mtime") if job.state == "finished" else None
        )
        # A job in state E still holds its nodes.
        current = job.state != "finished" or job.scheduler_state == "E"
        if current or (finished and (ended or since) >= since):
            jobs.append(_listed(job, record, None if current else ended))
    return JobList(user, tuple(jobs), None, tuple(gaps), tuple(notes))


def _is_pro(client: Client) -> bool:
    """To Torque, -x means XML."""
    output = client.run("qstat", "--version")
    return "pbs_version" in output.stdout + output.stderr


def _array(job_id: str) -> str | None:
    return re.sub(r"\[\d+\]", "[]", job_id) if re.match(r"\d+\[\d", job_id) else None


def _listed(job: Job, record: PbsJob, ended: float | None) -> ListedJob:
    nodes, cpus = size_of(record)
    pending, over = job.state == "pending", job.state == "finished"
    status, signal = _ending(record) if over else (None, None)
    return ListedJob(
        id=job.id,
        rmgr=job.rmgr,
        state=job.state,
        owner=job.owner,
        name=job.name,
        hosts=job.hosts,
        elapsed_seconds=None if pending else job.elapsed_seconds,
        scheduler_state=job.scheduler_state,
        queue=record.early("queue"),
        nodes=len(job.hosts) or nodes,
        cpus=cpus,
        time_limit_seconds=seconds(record.only("resource_list.walltime")),
        array=_array(job.id),
        waiting=waiting(record, job.scheduler_state or "") if pending else None,
        ended=iso(ended),
        exit_status=status,
        signal=signal,
        # 0 means that it was never measured.
        peak_memory_bytes=size(record.early("resources_used.mem")) or None if over else None,
    )


def waiting(record: PbsJob, letter: str) -> Waiting:
    comment, depend = record.only("comment"), record.only("depend")
    holds = record.only("hold_types") or ""
    start = None
    if letter == "H":
        explanation, advice, held = _held(holds, _awaited(depend or ""))
        # A comment from before the hold stays in the record.
        comment = comment if comment and "held" in comment.lower() else None
    elif letter == "W":
        held, comment, start = False, None, _epoch(record, "execution_time")
        explanation = "its earliest start time has not come"
        advice = "wait, or change the time with `qalter -a TIME {id}`"
    else:
        held, start = False, _epoch(record, "estimated.start_time")
        explanation, advice = _queued(letter, comment)
    advice = advice.replace("{id}", shlex.quote(record.id))
    return Waiting(comment, explanation, held, advice, depend, iso_if_ahead(start))


def _queued(letter: str, comment: str | None) -> tuple[str, str]:
    if letter == "T":
        return "it is being moved to another queue or server", "nothing: this passes by itself"
    if not comment:
        return (
            "it is queued, and PBS gives no reason",
            "look again in a minute; under Maui or Moab, ask `checkjob {id}` and `showstart {id}`",
        )
    for pattern, explanation, advice in _COMMENTS:
        if re.search(pattern, comment, re.IGNORECASE):
            return explanation, advice
    return f"PBS says: {comment.rstrip('.')}", "wait, or ask an administrator"


def _held(holds: str, awaited: str) -> tuple[str, str, bool]:
    # A dependency is a system hold, which PBS lifts by itself.
    letters = [letter for letter in _HOLDS if letter in holds and not (awaited and letter == "s")]
    if not letters and awaited:
        return f"it waits for {awaited}", "wait: PBS releases it when that happens", False
    if not letters:
        advice = "try `qrls {id}`, and ask an administrator if that is refused"
        return "it is held, and PBS does not say by whom", advice, True
    whose, who = _HOLDS[letters[0]]
    advice = "release it with `qrls {id}`"
    if who:
        advice = f"only {who} can release it, with `qrls -h {''.join(letters)} {{id}}`; ask why"
    return f"it is held {whose}" + f", and waits for {awaited}" * bool(awaited), advice, True


def _awaited(depend: str) -> str:
    """From such as afterok:7.head@head:8.head,beforeany:9.head"""
    found = []
    for term in depend.split(","):
        kind, *jobs = re.split(r"(?<!\\):", term.strip())
        if verb := _AWAITED.get(kind.removesuffix("array")):
            found += [f"job {job.partition('@')[0]} to {verb}" for job in jobs]
        elif kind == "on":
            found.append("other jobs that name it")
        elif kind.startswith("after"):
            found += [f"job {job.partition('@')[0]} ({kind})" for job in jobs]
    if len(found) > _MOST_AWAITED:
        found[_MOST_AWAITED:] = [f"{len(found) - _MOST_AWAITED:,} more"]
    return " and ".join(found)


def _epoch(record: PbsJob, *keys: str) -> float | None:
    """The first of these times that the job has. qstat prints them in its own time zone."""
    for text in filter(None, (record.only(key) for key in keys)):
        try:
            return integer(text) or time.mktime(time.strptime(text, "%a %b %d %H:%M:%S %Y"))
        except (ValueError, OverflowError):
            continue
    return None


def _ending(record: PbsJob) -> tuple[int | None, int | None]:
    """The exit status, or the signal. PBS adds 256 to a signal, and its own errors are negative."""
    status = integer(record.only("exit_status"))
    return (None, status - 256) if status is not None and 256 < status <= 320 else (status, None)
