"""What a report says of the world outside the ranks: what one is blocked on, and the output."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from padbpy import stacks
from padbpy.collect.output import HANDLING
from padbpy.model.activity import Activity, Child
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Thread, Wait
from padbpy.model.text import REDACTED
from padbpy.report import tree
from padbpy.runtimes.packages import shown_file
from padbpy.text import terminal, words
from padbpy.text.layout import cells, cut

_LONGEST_COMMAND = 60
_LONGEST_ERROR = 160
_LOCKS = ("flock", "fcntl")
_WRITES = ("write", "pwrite", "send")
_HOPELESS = ", with no thread left to wake it (a fork copies a held lock, but not its holder)"
_NO_HOLDER = "whose holder is not seen on its node: it is elsewhere, or has died and left the file"
_BY_CALL = {
    "futex": "a lock or condition",
    **dict.fromkeys(("wait4", "waitid"), "a child process"),
    **dict.fromkeys(("pause", "rt_sigsuspend", "rt_sigtimedwait"), "a signal"),
    **dict.fromkeys(("accept", "accept4", "connect"), "a connection"),
    **dict.fromkeys(("semop", "semtimedop"), "a System V semaphore"),
    **dict.fromkeys(("msgrcv", "msgsnd"), "a System V message queue"),
    **dict.fromkeys(("poll", "ppoll", "select", "pselect6"), "input or an event"),
    **dict.fromkeys(("epoll_wait", "epoll_pwait", "epoll_pwait2"), "input or an event"),
}


def blocked(activity: Activity, at: str) -> str:
    """What follows `Rank 2 is`. With a `child`, the activity's `detail` is what that waits for."""
    wait, holder, child = activity.wait, activity.holder, activity.child
    if activity.awaits == "lock":
        return f"blocked{at}, waiting for {_lock(activity)}"
    if child:
        lock = f"a lock on {wait.file}, held by " if wait and wait.syscall in _LOCKS else ""
        thing = activity.detail or _thing(child.wait)
        state = f"waiting{_site(child)} for {thing}" if thing else f"blocked{_site(child)}"
        who = _worker(child) if activity.awaits == "loader" else _child(child)
        return f"waiting{at} for {lock}{who}, which is {state}" + _HOPELESS * activity.hopeless
    if activity.detail and not wait:
        return f"blocked{at} on {activity.detail}, locked by {holder}"
    if thing := activity.detail or _thing(wait, holder):
        return f"blocked{at}, waiting for {thing}"
    return f"blocked{at} in {(wait and wait.syscall) or 'the kernel'}"


def helper(activity: Activity, at: str) -> str:
    """The same for a rank that waits for a process which is at work."""
    child = activity.child
    if activity.awaits == "lock":
        other = activity.holder not in (None, "itself")
        return f"waiting{at} for {_lock(activity)}" + ", which is at work" * other
    if activity.awaits == "loader" and not child:
        return f"waiting{at} for a batch from its DataLoader"
    if activity.awaits == "loader" and child:
        state = f"waiting{_site(child)}, while {activity.detail} is" if activity.detail else "still"
        where = "" if activity.detail else _site(child)
        return f"waiting{at} for {_worker(child)}, which is {state} at work{where}"
    who, where = (_child(child), _site(child)) if child else (activity.detail, "")
    return f"waiting{at} for {who}, which is running or in a timed sleep{where}"


def _thing(wait: Wait | None, holder: str | None = None) -> str | None:
    """As far as the system call shows, for when the node said no more."""
    call, file = (wait.syscall or "", wait.file or "") if wait else ("", "")
    if call in _LOCKS:
        return f"a lock on {file or 'a file'}" + (f", held by {holder}" if holder else "")
    if call in _BY_CALL:
        return holder or _BY_CALL[call]
    kind = file.partition(":")[0]
    if kind in ("pipe", "socket"):
        what = f"room in a {kind}" if call.startswith(_WRITES) else f"data on a {kind}"
        return what + (f" that it shares with {holder}" if holder else "")
    if kind == "anon_inode":
        return "an event"
    if call in ("open", "openat") and file:
        return f"{file} to open"
    return f"a write to {file}" if file and call.startswith(_WRITES) else file or None


def _lock(activity: Activity) -> str:
    lock = f"a lock on {activity.detail}"
    if activity.holder:
        return f"{lock}, held by {activity.holder}"
    # The kernel releases a lock of its own when the holder dies.
    return lock if activity.wait else f"{lock}, {_NO_HOLDER}"


def _worker(child: Child) -> str:
    return f"its DataLoader's worker (pid {child.pid})"


def _child(child: Child) -> str:
    command = child.command
    if len(command) > _LONGEST_COMMAND:
        command = cut(re.sub(r"(?<!\S)/\S+/(?=\S)", ".../", command), _LONGEST_COMMAND)
    return f"its child `{command}` (pid {child.pid})"


def _site(child: Child) -> str:
    frame = stacks.own_frame(child.frames or ())
    return (
        f" at {shown_file(frame, child.frames or ())}:{frame.line}" if frame and frame.line else ""
    )


def children(snapshot: Snapshot, strip_below: Collection[str]) -> list[stacks.LikeThreads]:
    """The main threads of the children that ranks wait for, each under its rank's number."""
    activities = ((like.numbers, like.first.activity) for like in snapshot.table.like)
    found = ((ranks, one.child) for ranks, one in activities if one and one.child)
    return [
        stacks.LikeThreads(Thread(child.pid, frames[::-1]), list(ranks))
        for ranks, child in found
        if (frames := tree.trimmed((child.frames or ())[::-1], strip_below))
    ]


def output(snapshot: Snapshot, diagnosis: Diagnosis) -> Iterator[str]:
    progress = snapshot.progress
    if progress and progress.exception and diagnosis.verdict != "progressing":
        error = cut(progress.exception.removesuffix(HANDLING).removesuffix(":"), _LONGEST_ERROR)
        if progress.exception.endswith(HANDLING):
            who = f"Rank {progress.raised_by}"
            yield f"{who} is handling a Python exception, in a with, except or finally: {error}"
        elif progress.raised_by is None:
            yield f"The output has a Python exception, but does not show which rank's: {error}"
        else:
            yield f"Rank {progress.raised_by} raised a Python exception: {error}"
    if progress and progress.output_age is not None:
        # The scheduler was asked some time before the nodes were.
        elapsed = snapshot.job.elapsed_seconds
        age = progress.output_age if elapsed is None else min(progress.output_age, elapsed)
        yield f"The job last wrote to its output {words.duration(age)} ago."


def last_lines(snapshot: Snapshot, diagnosis: Diagnosis) -> list[str]:
    """Of the job's output, where they are worth showing."""
    lines = snapshot.progress.output if snapshot.progress else ()
    return [] if diagnosis.verdict == "progressing" else [x for x in lines if x != REDACTED]


def quoted_output(snapshot: Snapshot, diagnosis: Diagnosis) -> Iterator[str]:
    """Each line takes one row, and has a margin so that it cannot pass for padbpy's own."""
    if lines := last_lines(snapshot, diagnosis):
        yield from ("", terminal.Styled(("Last lines of output", "bold")))
        for line in lines:
            text, room = f"  | {terminal.printable(line.expandtabs())}", terminal.width()
            yield text if cells(text) <= room else _chopped(text, room)


def _chopped(text: str, room: int) -> str:
    from rich.cells import chop_cells

    return f"{chop_cells(text, room - 3)[0]}..."
