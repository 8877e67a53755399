"""Why a PBS job waits, from its state, holds, dependencies and the scheduler's comment."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace

from padbpy.model.details import Waiting

from ..common.base import iso_if_ahead
from .records import PbsJob, epoch, only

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


def waiting(record: PbsJob, letter: str) -> Waiting:
    comment, depend = only(record, "comment"), only(record, "depend")
    holds = only(record, "hold_types") or ""
    start = None
    if letter == "H":
        explanation, advice, held = _held(holds, _awaited(depend or ""))
        # A comment from before the hold stays in the record.
        comment = comment if comment and "held" in comment.lower() else None
    elif letter == "W":
        held, comment, start = False, None, epoch(record, "execution_time")
        explanation = "its earliest start time has not come"
        advice = "wait, or change the time with `qalter -a TIME {id}`"
    else:
        held, start = False, epoch(record, "estimated.start_time")
        explanation, advice = _queued(letter, comment)
    found = Waiting(comment, explanation, held, advice.replace("{id}", shlex.quote(record.id)))
    return replace(found, dependency=depend, estimated_start=iso_if_ahead(start))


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
