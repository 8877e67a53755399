"""Why a job waits, in plain words and with what to do; its priority, and its owner's fair share."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from padbpy import lazy
from padbpy.errors import SchedulerError
from padbpy.model.details import Algorithm, FairShare, Priority, Waiting
from padbpy.model.job import Note
from padbpy.rmgr import Settings

from .client import Client, Config
from .records import seconds

_SEE_BOTH = "see the limits with `sacctmgr show assoc` and `sacctmgr show qos`"
_CODE = lazy.pattern(
    r"(?P<owner>Association|Assoc|QOS)?(?P<kind>Grp|Max|Min)?"
    r"(?P<what>(?i:cpu)|Memory|Mem|Node|Energy|GRES|License|BB|Billing|Unknown|SubmitJobs?|Jobs?"
    r"|WallDuration|Wall|Time|Resource)(?P<time>RunMinutes|RunMins|Minutes)?"
    r"(?:Per(?P<per>Job|Node|User|Account))?(?:Limit|NotSatisfied)?"
)
_RESOURCES = {
    "cpu": "CPUs",
    "mem": "memory",
    "node": "nodes",
    "energy": "energy",
    "gres": "GPUs or other generic resources",
    "license": "licences",
    "bb": "burst buffer",
    "billing": "billing units",
    "submit": "submitted jobs",
    "job": "running jobs",
    "wall": "wall time",
    "time": "wall time",
}


_RELEASE = "release it with `scontrol release {id}`"
_ADMIN = "only an administrator can release it, with `scontrol release {id}`; ask them why"
_WAIT = "nothing: this passes by itself"
_SOONER = (
    "wait. A shorter limit can fit it into a gap sooner: `scontrol update JobId={id} TimeLimit=...`"
)
_NODES = "see why with `sinfo -R`, then wait or submit it for other nodes"
_MOVE = "wait, or move it with `scontrol update JobId={id} Partition=...`"
_LOOK_UP = "see the limit with `scontrol show partition`, then "
_SMALLER = _LOOK_UP + "change the request or use another partition"
_ACCOUNT = "list the owner's with `sshare -U`, then `scontrol update JobId={id} Account=...`"
_QOS = "choose another with `scontrol update JobId={id} QOS=...`; `sacctmgr show qos` lists them"
_UNRESERVE = "run `scontrol update JobId={id} Reservation=`, then `scontrol release {id}`"
_AGAIN = "cancel it with `scancel {id}`, and submit it again"
_FAILED = "read its output; if it is still held then, " + _RELEASE

_HOLDS = {
    "JobHeldUser": ("it is held by its owner, or on their behalf", _RELEASE),
    "JobHeldAdmin": ("it is held by an administrator", _ADMIN),
    "JobHoldMaxRequeue": ("it is held, after being requeued too often", _FAILED),
    "ReservationDeleted": ("it is held, because its reservation was deleted", _UNRESERVE),
}
_REASONS = {
    "None": ("Slurm gives no reason yet", "look again in a minute"),
    "Priority": ("jobs of higher priority are ahead of it", _SOONER),
    "Resources": ("the resources that it needs are in use", _SOONER),
    "BeginTime": (
        "its earliest start time has not come",
        "wait, or let it go now with `scontrol update JobId={id} StartTime=now`",
    ),
    "Licenses": ("a licence that it needs is in use", "wait; see `scontrol show licenses`"),
    "Reservation": (
        "its reservation has not begun, or has no room",
        "see when and where with `scontrol show reservation`",
    ),
    "ReservationInvalid": ("its reservation is not valid", _UNRESERVE),
    "JobArrayTaskLimit": (
        "as many elements run as the array allows at once",
        "wait, or allow more with `scontrol update JobId={array} ArrayTaskThrottle=...`",
    ),
    "ReqNodeNotAvail": ("a node that it needs is down, drained or reserved", _NODES),
    "NodeDown": ("a node that it needs is down", _NODES),
    "PartitionDown": ("its partition is down", _MOVE),
    "PartitionInactive": ("its partition is inactive", _MOVE),
    "PartitionNodeLimit": ("its node count is outside what the partition now allows", _SMALLER),
    "PartitionTimeLimit": (
        "it asks for more time than the partition allows",
        _LOOK_UP + "shorten it with `scontrol update JobId={id} TimeLimit=...`, "
        "or use another partition",
    ),
    "PartitionConfig": ("it asks for more than the partition has or allows", _SMALLER),
    "MaxMemPerLimit": ("it asks for more memory per CPU or node than is allowed", _SMALLER),
    "BadConstraints": (
        "no nodes can ever meet its request",
        "compare it with `sinfo -o '%N %c %m %f %G'`, and submit it again with a request that fits",
    ),
    "Constraints": ("no free nodes have the features that it asks for", "wait, or ask for fewer"),
    "InvalidAccount": ("its account is not valid", _ACCOUNT),
    "AccountNotAllowed": ("its account may not use the partition", _ACCOUNT),
    "InvalidQOS": ("its QOS is not valid", _QOS),
    "QOSNotAllowed": ("its QOS is not allowed for the account or partition", _QOS),
    "QOSUsageThreshold": ("the account's fair share is too low for its QOS", _QOS),
    "AccountingPolicy": ("a limit of its account or QOS stops it", _SEE_BOTH),
    "DeadLine": ("it cannot end before its deadline", _AGAIN + " with a later one"),
    "Prolog": ("its nodes are running the site's prolog", _WAIT),
    "Cleaning": ("it was requeued, and its last run is being cleaned up", _WAIT),
    "SchedDefer": ("the site puts off scheduling new jobs", _WAIT),
    "FedJobLock": ("the federation's clusters are agreeing which runs it", _WAIT),
    "BurstBufferResources": ("there is too little free burst buffer", "see `scontrol show burst`"),
    "BurstBufferStageIn": ("its files are being copied to the burst buffer", _WAIT),
    "BurstBufferOperation": ("a burst buffer operation failed", "check its burst buffer request"),
    "FrontEndDown": ("no front-end node is up to run it", "tell an administrator"),
    "MaxPoweredUpNodes": ("as many nodes are powered up as the site allows", _WAIT),
    "PowerNotAvail": ("the cluster's power cap leaves too little for it", _WAIT),
    "PowerReserved": ("the power that it needs is reserved", _WAIT),
    "MpiPortsBusy": ("the MPI ports that it needs are in use", _WAIT),
    "NvidiaImexChannels": ("no NVIDIA IMEX channel is free", _WAIT),
    "SystemFailure": ("Slurm, a file system or the network failed", "tell an administrator"),
    "JobLaunchFailure": ("its last launch failed", _FAILED),
    "NonZeroExitCode": ("its last run ended with an error", _FAILED),
    "RaisedSignal": ("its last run was ended by a signal", _FAILED),
    "OutOfMemory": ("its last run ran out of memory", _AGAIN + " with more"),
    "TimeLimit": ("its last run reached its time limit", _AGAIN + " with more"),
    "InactiveLimit": ("its srun or salloc stopped answering", _AGAIN),
}
_MAINTENANCE = (
    "it would run into a reservation for maintenance",
    "see when with `scontrol show reservation`; wait, or shorten it to end before that with "
    "`scontrol update JobId={id} TimeLimit=...`",
)
_AWAITED = {
    "after": "to start",
    "afterany": "to end",
    "afterok": "to succeed",
    "afternotok": "to fail",
    "aftercorr": "to succeed, element by element",
    "afterburstbuffer": "to end and stage out its files",
}
_MOST_AWAITED = 4
_NODE_LIMITS = ("MinNodes", "MaxNodes", "TotalNodes")
_MEMORY_LIMITS = ("MaxMemPerNode", "MaxMemPerCPU")
# By reason, the fields of a partition that can be to blame.
PARTITION_LIMITS = {
    "PartitionTimeLimit": ("MaxTime",),
    "PartitionNodeLimit": _NODE_LIMITS,
    "MaxMemPerLimit": _MEMORY_LIMITS,
    "PartitionConfig": ("MaxTime", *_NODE_LIMITS, "TotalCPUs", "MaxCPUsPerNode", *_MEMORY_LIMITS),
}

_SHARE_COLUMNS = "Account,User,Partition,NormShares,EffectvUsage,FairShare,LevelFS"
_PARTS = {"FAIRSHARE": "fair_share", "JOBSIZE": "job_size", "ASSOC": "association"}
# Slurm works the figures out only every PriorityCalcPeriod, a minute at the least.
_FRESH_SECONDS = 60


def waiting(
    job_id: str, state: str, reason: str, dependency: str | None, priority: int | None
) -> Waiting:
    """`reason` is a code, or a sentence with either spaces or underscores between its words."""
    text = reason.replace("_", " ").strip()
    code = re.split(r"[,:]", text)[0]
    explanation, advice = _explained(state, code, text, dependency)
    # A hold is a priority of 0, whatever reason is given.
    held = code in _HOLDS or (priority == 0 and state != "CONFIGURING") or " held" in text
    if held and "held" not in explanation:
        explanation = f"it is held: {explanation}"
        if "scontrol release" not in (advice or ""):
            advice = f"{advice}. " * bool(advice) + "It then needs `scontrol release {id}`"
    if advice:
        target = f"'{job_id}'" if "[" in job_id else job_id
        advice = advice.replace("{id}", target).replace("{array}", job_id.partition("_")[0])
    return Waiting(
        None if reason in ("", "None") else reason, explanation, held, advice, dependency
    )


def with_limits(waiting: Waiting, partitions: Mapping[str, Callable[[str], str]]) -> Waiting:
    """With the limits that its reason refers to, as scontrol would take them.

    For each partition, a function gives the value of a field.
    """
    said = []
    for name, field in partitions.items():
        limits = [
            f"{key}={value}{'M' * (key in _MEMORY_LIMITS)}"
            for key in PARTITION_LIMITS[waiting.reason or ""]
            if (value := field(key)) not in ("", "0", "UNLIMITED")
        ]
        said += [f"{name} has {', '.join(limits)}"] if limits else []
    if not said:
        return waiting
    advice = (waiting.advice or "").removeprefix(_LOOK_UP)
    if len(partitions) == 1:
        (field,) = partitions.values()
        advice = advice.replace("TimeLimit=...", f"TimeLimit={field('MaxTime')}")
    return replace(waiting, explanation=f"{waiting.explanation}: {'; '.join(said)}", advice=advice)


def _explained(state: str, code: str, text: str, dependency: str | None) -> tuple[str, str | None]:
    lowered = text.lower()
    if state in ("CONFIGURING", "POWER_UP_NODE"):
        return "it has its nodes, which are starting up", _WAIT
    if code.startswith("Dependency"):
        return _depends(dependency or "", hopeless=code != "Dependency")
    if "reserved for maintenance" in lowered:
        return _MAINTENANCE
    if known := _HOLDS.get(code) or _REASONS.get(code) or _limit(code):
        return known
    if state == "RESV_DEL_HOLD" or re.match(r"reservation .* deleted", lowered):
        return _HOLDS["ReservationDeleted"]
    if "requeued" in lowered and "held" in lowered:
        failed = "fail" in lowered
        advice = f"{_RELEASE}, or ask an administrator if that is refused"
        return "it is held, after " + ("a failed launch" if failed else "being requeued"), advice
    if lowered.startswith("nodes required for job are"):
        return "its nodes are down, drained, or kept for partitions of higher priority", _NODES
    if "not in group permitted" in lowered or "not permitted to use this partition" in lowered:
        return "its owner, account or QOS may not use the partition", _MOVE.replace("wait, or ", "")
    if not text:
        return "Slurm gives no reason", None
    return f"Slurm says: {text}", "see JOB REASON CODES in `man squeue`, or ask an administrator"


def _limit(code: str) -> tuple[str, str] | None:
    """What a code for an account's or a QOS's limit means, and what to do."""
    match = _CODE.fullmatch(code)
    if not match or not (match["owner"] or match["kind"]):
        return None
    names = (name for start, name in _RESOURCES.items() if match["what"].lower().startswith(start))
    what, per = next(names, "a resource"), (match["per"] or "").lower()
    # The limits that name no owner are a QOS's.
    account = (match["owner"] or "").startswith("Assoc")
    whose = "the account's" if account else "its QOS's"
    see = f"`sacctmgr show {'assoc' if account else 'qos'}` gives the limit"
    if match["kind"] == "Min":
        return f"it asks for less than {whose} minimum of {what}", f"ask for more; {see}"
    if per in ("job", "node"):
        what += " times minutes" if match["time"] else ""
        advice = f"waiting will not help: ask for less, or use another account or QOS; {see}"
        return f"it is over {whose} limit on {what} per {per}", advice
    if match["time"] == "Minutes" or match["what"] == "Wall":
        advice = f"ask for less time, or ask an administrator for a larger budget; {see}"
        used = what if match["what"] == "Wall" else f"time on {what}"
        return f"too little is left of {whose} budget of {used}", advice
    what += " times the minutes left to running jobs" if match["time"] else ""
    scope = f" per {per}" if per else ""
    advice = f"wait for other jobs under that limit to end, unless this one alone is over it; {see}"
    return f"it would pass {whose} limit on {what}{scope}", advice


def _depends(dependency: str, *, hopeless: bool) -> tuple[str, str]:
    drop = "`scontrol update JobId={id} Dependency=`"
    awaited, failed = [], []
    # Old versions put several jobs after one kind, and no state in parentheses.
    for kind, jobs, state in re.findall(r"([a-z]+)((?::[\d_*+]+)*)(?:\((\w+)\))?", dependency):
        found = [_awaited(kind, job) for job in jobs.split(":")[1:]]
        if kind == "singleton":
            found = ["the owner's earlier jobs of the same name to end"]
        awaited += found if state != "fulfilled" else []
        failed += found if state == "failed" else []
    listed = (hopeless and failed) or awaited or ["another job"]
    if len(listed) > _MOST_AWAITED:
        listed[_MOST_AWAITED:] = [f"{len(listed) - _MOST_AWAITED:,} more"]
    what = (" or " if "?" in dependency else " and ").join(listed)
    if hopeless:
        advice = "cancel it with `scancel {id}`, or let it run anyway with " + drop
        return f"it will never start: it needs {what}, which can no longer happen", advice
    return f"it waits for {what}", f"wait, or drop the dependency with {drop}"


def _awaited(kind: str, job: str) -> str:
    job, _, minutes = job.partition("+")
    who = f"all of array {job[:-2]}" if job.endswith("_*") else f"job {job}"
    return f"{who} {_AWAITED.get(kind, f'({kind})')}" + f", plus {minutes} min" * bool(minutes)


class Shares(NamedTuple):
    found: tuple[FairShare, ...] | None
    notes: tuple[Note, ...] = ()


# Under --watch each refresh has a new manager, but the same settings.
_cache: dict[str, tuple[Settings, float, Shares]] = {}


def shares(client: Client, user: str) -> Shares:
    """The user's fair share in each account, or a note on why there is none."""
    cached = _cache.get(user)
    if cached and cached[0] is client.settings and time.monotonic() - cached[1] < _FRESH_SECONDS:
        return cached[2]
    try:
        found = _shares(client, user)
    except SchedulerError as error:
        found = _no_shares(error.message)
    _cache[user] = client.settings, time.monotonic(), found
    return found


def priority(client: Client, raw_id: str, value: int, partition: str | None) -> Priority:
    if value == 0:
        return Priority(0)
    # A version that lacks a column leaves it out, heading and all.
    sprio = client.try_ask("sprio", "-j", raw_id, "-o", "%i|%Y|%A|%F|%J|%P|%Q|%N|%T|%S|%B")
    table = "" if sprio.status else sprio.stdout
    rows = [row for row in _table(table, "JOBID") if row["JOBID"] == raw_id]
    # There is a row for each of the job's partitions.
    rows.sort(key=lambda row: row.get("PRIORITY") != str(value))
    ahead = None
    if partition and re.fullmatch(r"\w[\w.-]*", partition):
        others = client.try_ask("squeue", "-h", "-t", "PENDING", "-p", partition, "-o", "%Q")
        values = re.findall(r"^ *(\d{1,10}) *$", others.stdout, re.MULTILINE)
        if values and not others.status:
            ahead = sum(int(other) > value for other in values)
    return Priority(value, _priority_parts(rows[0]) if rows else None, ahead)


def _priority_parts(row: dict[str, str]) -> dict[str, int]:
    parts = {}
    for heading, text in row.items():
        # TRES is a list such as cpu=12,mem=3.
        points = sum(map(int, re.findall(r"(?:^|=)(-?\d{1,10})", text)))
        if points and heading not in ("JOBID", "PRIORITY"):
            parts[_PARTS.get(heading, heading.lower())] = -points if heading == "NICE" else points
    return parts


def _shares(client: Client, user: str) -> Shares:
    config = client.config()
    if config.get("AccountingStorageType") in ("accounting_storage/none", "(null)"):
        return _no_shares("this cluster keeps no accounting")
    if config.get("PriorityType") == "priority/basic":
        return _no_shares("this cluster starts jobs in the order of their submission")
    output = client.ask("sshare", "-P", "-u", user, "-o", _SHARE_COLUMNS)
    rows = _table(output.stdout, "Account")
    if not rows:
        said = output.stderr.strip().splitlines()
        return _no_shares(f"sshare says {said[-1][:200]!r}" if said else "sshare shows no accounts")
    accounts = {row["Account"]: row for row in rows if not row.get("User")}
    weight = config.get("PriorityWeightFairShare")
    found = []
    for row in (row for row in rows if row.get("User") == user):
        account = accounts.get(row["Account"], {}) if row["Account"] != "root" else {}
        found.append(
            FairShare(
                account=row["Account"],
                factor=_fraction(row.get("FairShare")),
                algorithm=_algorithm(config, row),
                share_fraction=_fraction(row.get("NormShares")),
                usage_fraction=_fraction(row.get("EffectvUsage")),
                account_share_fraction=_fraction(account.get("NormShares")),
                account_usage_fraction=_fraction(account.get("EffectvUsage")),
                queue=row.get("Partition") or None,
                weight=int(weight) if re.fullmatch(r"[0-9]{1,10}", weight) else None,
                half_life_seconds=seconds(config.get("PriorityDecayHalfLife")),
            )
        )
    return Shares(tuple(found)) if found else _no_shares(f"sshare shows no account for {user}")


def _algorithm(config: Config, row: dict[str, str]) -> Algorithm | None:
    flags = config.get("PriorityFlags").split(",")
    if "DEPTH_OBLIVIOUS" in flags:
        return "depth_oblivious"
    if "NO_FAIR_TREE" in flags:
        return "classic"
    # Only Fair Tree works out a LevelFS. With no flag, it has been the default since 19.05.
    if "FAIR_TREE" in flags or row.get("LevelFS", "").strip("0."):
        return "fair_tree"
    if not config.version:
        return None
    return "fair_tree" if config.version >= (19,) else "classic"


def _table(text: str, first: str) -> list[dict[str, str]]:
    rows = [[cell.strip() for cell in line.split("|")] for line in text.split("\n")]
    heading = next((row for row in rows if row[0] == first), [])
    return [dict(zip(heading, row)) for row in rows if len(row) == len(heading) and row != heading]


def _fraction(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) else None


def _no_shares(why: str) -> Shares:
    return Shares(None, (Note(f"fair share is not available: {why}"),))
