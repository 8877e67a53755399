"""The verdict: a heading, a few sentences of evidence, and the command to look closer."""

from __future__ import annotations

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

from padbpy.model.activity import HIDDEN_RUNTIME, NO_UNWINDER, Activity
from padbpy.model.diagnosis import Diagnosis, Finding
from padbpy.model.ranks import LikeRanks, Rank, RankGroup, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.report import collectives, evidence, headings, outside, profile
from padbpy.runtimes import operation
from padbpy.text import words
from padbpy.text.terminal import Prose
from padbpy.verdict import waits

_MOST_FINDINGS = 3
_MOST_PLACES = 2
_HALTED = ("blocked", "uninterruptible", "stopped")
_COLOURS = {"hung": "red", "slow": "yellow", "progressing": "green", "unknown": "magenta"}
_DOUBTS = {
    "ticking": "If that does not end it, the job is hung.",
    "suspended": "The scheduler has suspended the job. Look again once it has resumed.",
}
_REMEDIES = {
    "missing": "A report that takes in every rank would settle it.",
    "starved": "A longer -Oprogress-window would settle it.",
    "device": "A GPU may be computing: nvidia-smi or rocm-smi on that node would settle it.",
    NO_UNWINDER: "Have libdw installed on the nodes, and leave -Ounwinder at auto.",
    HIDDEN_RUNTIME: "A program that is not stripped, or that links to MPI's shared library, "
    "would settle it.",
}
# What a node's own fault can look like, unlike a wrong tag or a wait for input.
_OF_A_NODE = ("dead", "missing", "uninterruptible", "starved", "device", "computing", "io", "mpi")


def lines(snapshot: Snapshot, diagnosis: Diagnosis) -> Iterator[str]:
    facts = evidence.Evidence(snapshot)
    word = (headings.word(diagnosis), f"bold {_COLOURS[diagnosis.verdict]}")
    yield Prose(word, " ", (headings.heading(snapshot, diagnosis, facts.ranks), "bold"))
    yield from (Prose(f"  {sentence}") for sentence in _sentences(snapshot, diagnosis, facts))
    suspects = (rank for finding in diagnosis.findings for rank in finding.suspects[:1])
    # What kept padbpy from reading a rank would keep gdb from it too.
    for rank in filter(None, map(snapshot.table.get, islice(suspects, 1))):
        if rank.threads:
            yield Prose("  To look closer: ", (_closer(snapshot, rank), "bold"))


def _closer(snapshot: Snapshot, rank: Rank) -> str:
    thread, host = evidence.thread_of(rank), shlex.quote(rank.host)
    # gdb would never return from a process in state D, and shows a script as its interpreter.
    if rank.activity and rank.activity.doing == "uninterruptible":
        return f"ssh -t {host} cat /proc/{rank.pid}/wchan"
    if thread and any(frame.language for frame in thread.frames or ()):
        return f"padbpy -X -r {rank.rank} {shlex.quote(snapshot.job.id)}"
    look = f"gdb -p {rank.pid}"
    if snapshot.entered:
        look = shlex.quote(f'sg {shlex.quote(snapshot.entered)} -c "{look}"')
    return f"ssh -t {host} {look}"


def summary(snapshot: Snapshot, diagnosis: Diagnosis) -> str:
    facts = evidence.Evidence(snapshot)
    heading = f"{words.sentence(headings.heading(snapshot, diagnosis, facts.ranks))}."
    sentences = list(_sentences(snapshot, diagnosis, facts)) or [heading]
    if diagnosis.seconds:
        both_sides = any(finding.number for finding in diagnosis.findings[:1])
        sentences.insert(1 + both_sides, f"That has lasted {words.duration(diagnosis.seconds)}.")
    return " ".join(sentences)


def _sentences(snapshot: Snapshot, diagnosis: Diagnosis, facts: evidence.Evidence) -> Iterator[str]:
    ranks = facts.ranks
    first = diagnosis.findings[:_MOST_FINDINGS]
    yield from dict.fromkeys(sentence for finding in first for sentence in facts.sentences(finding))
    if rest := [rank for f in diagnosis.findings[_MOST_FINDINGS:] for rank in f.suspects]:
        yield f"Also suspect: {words.ranks(set(rest))}."
    whom = words.ranks(diagnosis.suspects) if len(diagnosis.suspects) == 1 else "them"
    yield from _behind(snapshot, diagnosis.waiting, whom)
    if diagnosis.verdict != "progressing":
        yield from collectives.age(ranks.examples, known=bool(diagnosis.seconds))
    yield from _how_long(snapshot, diagnosis, ranks)
    if woken := _waker(diagnosis, ranks):
        yield woken
    if diagnosis.doubt == "unseen":
        yield from _unproven([like.first for like in _suspects_first(diagnosis, ranks)])
    elif diagnosis.doubt:
        yield _DOUBTS[diagnosis.doubt]
    elif diagnosis.verdict == "unknown":
        remedies = (_REMEDIES.get(key) for f in diagnosis.findings for key in _causes(f, ranks))
        yield from list(dict.fromkeys(filter(None, remedies)))[:2]
    if diagnosis.verdict in ("hung", "unknown"):
        yield from collectives.setting(ranks.examples[:1])
    yield from _surroundings(snapshot, diagnosis, ranks)
    if diagnosis.stragglers:
        yield profile.straggler_line(snapshot, diagnosis.stragglers)


def _suspects_first(diagnosis: Diagnosis, ranks: RankTable) -> dict[LikeRanks, int]:
    """Each state, with the first suspect that is in it, or else the first rank."""
    suspects = ranks.split(filter(ranks.like_of.__contains__, diagnosis.suspects))
    return {like: suspects.get(like, like.numbers)[0] for like in (*suspects, *ranks.like)}


def _unproven(ranks: list[Rank]) -> Iterator[str]:
    """What hides the messages of ranks that seem to wait, and what would show them."""
    activities = [rank.activity for rank in ranks if rank.activity]
    channel = next((one.uncounted for one in activities if one.uncounted), None)
    where = f"through {channel}" if channel else "here"
    waiting = [one for one in activities if one.messages in ("unseen", "apart")]
    like = (
        "one long transfer" if waiting and all(a.stuck for a in waiting) else "a healthy exchange"
    )
    yield (
        f"padbpy cannot see whether these ranks' messages move {where}, and {like} can look the "
        "same. If the program's output has stopped too, it is a deadlock."
    )
    if any(one.perf_refused for one in activities):
        yield (
            "perf could prove that a call has not returned, but is refused. The administrator can "
            "set kernel.perf_event_paranoid to 2, and allow perf_event_open in any container."
        )


def _causes(finding: Finding, ranks: RankTable) -> tuple[str, ...]:
    """Its kind; or what its ranks do, and the detail of that."""
    if finding.kind not in ("activity", "missing") or finding.ranks[0] not in ranks:
        return (finding.kind,)
    activity = ranks[finding.ranks[0]].activity
    return (activity.doing, activity.detail or "") if activity else ("unknown",)


def _how_long(snapshot: Snapshot, diagnosis: Diagnosis, ranks: RankTable) -> Iterator[str]:
    """What was watched for a hang, and when a wait on the outside world becomes one."""
    progress = snapshot.progress
    if not progress or diagnosis.verdict not in ("hung", "slow"):
        return
    at_work = any(rank.activity and rank.activity.works for rank in ranks.examples)
    if progress.others_work and diagnosis.verdict == "slow":
        yield "Another program of the job is at work, and may yet end that wait."
    elif at_work and (diagnosis.active or diagnosis.verdict != "hung"):
        halted = any(_causes(first, ranks)[0] in _HALTED for first in diagnosis.findings[:1])
        yield from ["Other ranks still work."] if halted or diagnosis.verdict == "hung" else ()
    elif diagnosis.verdict == "hung":
        whole = snapshot.launch and snapshot.launch.size == len(ranks)
        seen = "" if whole else " that was seen"
        yield f"No rank{seen} made progress in {progress.seconds:.1f} s."
    else:
        limit = words.duration(math.ceil(progress.stall_timeout))
        yield f"Such a wait is a hang once it has lasted {limit} (stall-timeout)."


def _needs_only_time(activity: Activity) -> bool:
    return activity.ticking or (activity.listening and activity.seconds is not None)


def _waker(diagnosis: Diagnosis, ranks: RankTable) -> str | None:
    """What keeps a hang from being certain, or from being permanent."""
    timed = diagnosis.doubt == "ticking"
    if not timed and (diagnosis.verdict != "hung" or diagnosis.permanent):
        return None
    for like, number in _suspects_first(diagnosis, ranks).items():
        activity = like.first.activity
        if activity and (_needs_only_time(activity) if timed else activity.listening):
            return f"Rank {number}'s wait could still be ended by {activity.waker or 'a thread'}."
    return None


def _behind(snapshot: Snapshot, ranks: Sequence[int], whom: str) -> Iterator[str]:
    """Those that merely wait, by where they do."""

    @cache
    def site(group: RankGroup) -> str | None:
        thread = evidence.thread_of(group.first)
        return evidence.site(thread) if thread else None

    alike: dict[str, list[int]] = defaultdict(list)
    for like, numbers in snapshot.table.split(ranks).items():
        rank = like.first
        where = site(snapshot.group_of[rank.rank])
        for call in waits.calls_of(rank)[:1] if where is not None else ():
            known, number = operation(call.name), evidence.numbered(rank) or ""
            named = call.communicator and known.kind == "collective" and not known.starts
            on = f" on {call.communicator}" if named and not number else ""
            alike[f"{call.name}{on}{where}{number}"] += numbers
    groups = sorted(alike.items(), key=lambda item: -len(item[1]))
    for place, numbers in groups[:_MOST_PLACES]:
        verb = "waits" if len(numbers) == 1 else "wait"
        yield f"{words.sentence(words.ranks(numbers))} {verb} for {whom} in {place}."
    if left := sum(len(numbers) for _, numbers in groups[_MOST_PLACES:]):
        yield f"{words.count(left, 'more rank')} {'waits' if left == 1 else 'wait'} elsewhere."


def _surroundings(snapshot: Snapshot, diagnosis: Diagnosis, ranks: RankTable) -> Iterator[str]:
    """What the nodes show."""
    of_a_node = all(_causes(finding, ranks)[0] in _OF_A_NODE for finding in diagnosis.findings)
    if of_a_node and len(diagnosis.suspects) > 1:
        absent = {n: missing.host for missing in snapshot.missing for n in missing.ranks or ()}
        hosts = (ranks.host(n) if n in ranks else absent.get(n) for n in diagnosis.suspects)
        if (host := next(hosts)) and all(other == host for other in hosts) and ranks.hosts - {host}:
            yield f"All the suspects are on {host}: that node may be at fault."
    progress = snapshot.progress
    if progress and progress.oom_kills:
        kills = sum(progress.oom_kills.values())
        what = "a process" if kills == 1 else f"{kills:,} processes"
        where = words.hosts(progress.oom_kills)
        yield f"The job ran out of memory on {where}, and the kernel killed {what}."
    yield from outside.output(snapshot, diagnosis)
