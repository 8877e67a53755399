"""The reason codes for limits, which Slurm builds from an owner, a resource and a scope."""

from __future__ import annotations

import re

SEE_BOTH = "see the limits with `sacctmgr show assoc` and `sacctmgr show qos`"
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


def explained(code: str) -> tuple[str, str] | None:
    """What the code means and what to do, if it is of this family."""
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
