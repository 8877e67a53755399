"""The verdict's first line: who is to blame, and for what."""

from __future__ import annotations

import re
from collections.abc import Mapping

from padbpy.model.activity import Awaits, Doing
from padbpy.model.diagnosis import Diagnosis, Finding, Kind
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.report import causes
from padbpy.runtimes import runtime_of
from padbpy.text import words

# `who` are a finding's ranks, and `whom` its others. A verb has its singular, then its plural.
_FINDINGS: dict[Kind, str] = {
    "cycle": "{who} {waits for itself|wait for each other}",
    "hub": "{who} {waits|wait} for any rank, and they all wait too",
    "mismatch": "{who} {waits|wait} for one message, but {was|were} sent another",
    "collective": "{who} {does|do} not make the same collective call as the rest",
    "split": "{who} and {whom} do not make the same collective call",
    "absent": "{who} {waits|wait} outside the collective that the rest are in",
    "skipped": "{who} {has|have} not taken part in a collective",
    "ahead": "{who} {is|are} in a collective, while others await {its|their} messages",
    "crossed": "{who} {is|are} in a collective, while {whom} cannot get there",
    "agreed": "{who} {is|are all} in a collective that does not end",
    "holding": "{who} {waits|wait} in {runtime} while holding a lock",
    "misled": "{who} {names|name} the wrong leader for the other group",
    "locked": "{who} {holds|hold} a lock, and {waits|wait} for ranks that need it",
    "miscounted": "{who} {is|are} out of step with the rest in calling new_group",
    "misnamed": "{who} and {whom} do not make the same calls of new_group",
    "unjoined": "{who} never joined",
    "finalized": "{who} {has|have} finished, while others wait for {it|them}",
    "unanswered": "{whom} waits for {who}, which has finished",
    "left": "{who} {waits|wait} for ranks that have finished",
    "dead": "{who} {has|have} exited or died",
}
_ACTIVITIES: dict[Doing, str] = {
    "busy": "{is|are} at work within {runtime}",
    "computing": "{is|are} computing",
    "io": "{is|are} reading or writing",
    "sleeping": "{is|are} asleep",
    "helper": "{waits|wait} for another process",
    "blocked": "{is|are} blocked",
    "uninterruptible": "{is|are} stuck in the kernel",
    "stopped": "{is|are} stopped",
    "crashed": "{has|have} crashed",
}
_AWAITS: dict[tuple[Awaits | None, Doing], str] = {
    ("loader", "blocked"): "{waits|wait} for a blocked DataLoader worker",
    ("loader", "helper"): "{waits|wait} for a slow DataLoader worker",
    ("lock", "blocked"): "{waits|wait} for a lock on a file",
    ("lock", "helper"): "{waits|wait} for a lock on a file",
    ("debugger", "blocked"): "{is|are} at a forgotten breakpoint",
    ("debugger", "stopped"): "{is|are} at a forgotten breakpoint",
}


def word(diagnosis: Diagnosis) -> str:
    """Such as `HUNG for 41m05s:`."""
    seconds = diagnosis.seconds if diagnosis.verdict in ("hung", "slow") else None
    return diagnosis.verdict.upper() + (f" for {words.duration(seconds)}:" if seconds else ":")


def heading(snapshot: Snapshot, diagnosis: Diagnosis, ranks: Mapping[int, Rank]) -> str:
    if not snapshot.progress or not snapshot.table:
        return "no rank could be watched"
    if diagnosis.verdict == "progressing":
        window = f"in {snapshot.progress.seconds:.1f} s"
        moved = any(rank.activity and rank.activity.moved for rank in snapshot.table.examples)
        return f"messages moved {window}" if moved else f"ranks worked, and none waited, {window}"
    if diagnosis.doubt in ("unseen", "ticking"):
        return "it looks hung, but that is not proven"
    if diagnosis.verdict == "unknown" or not diagnosis.findings:
        return "the evidence does not settle it"
    text = _culprit(diagnosis.findings[0], ranks)
    if diagnosis.verdict == "slow" and (count := len(diagnosis.waiting)):
        text += f", while {words.count(count, 'rank')} {'waits' if count == 1 else 'wait'}"
    return text


def _culprit(finding: Finding, ranks: Mapping[int, Rank]) -> str:
    first = ranks.get(finding.ranks[0])
    activity, cause = first.activity if first else None, causes.cause(finding, ranks)
    state = activity and (
        _AWAITS.get((activity.awaits, activity.doing)) or _ACTIVITIES.get(activity.doing)
    )
    form = (cause and cause.heading) or _FINDINGS.get(finding.kind)
    form = form or "{who} " + (state or "{holds|hold} the rest up")
    runtime = runtime_of(first.mpi_call.name) if first and first.mpi_call else None
    several = len(finding.ranks) > 1
    form = re.sub(r"{([^{}|]+)\|([^{}]+)}", lambda verb: verb[1 + several], form)
    who, whom = words.ranks(finding.ranks), words.ranks(finding.others)
    return form.format(who=who, whom=whom, runtime=runtime.name if runtime else "its library")
