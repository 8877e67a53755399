"""Slurm's reasons for a job's wait, in plain words and with what to do."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from padbpy.model.details import Waiting

_SEE_BOTH = "see the limits with `sacctmgr show assoc` and `sacctmgr show qos`"
_CODE = re.compile(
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
