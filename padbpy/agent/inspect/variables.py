"""The work that is gdb's: variables, and stacks where padbpy's own unwinder cannot serve."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence

from padbpy.agent.gdb import ranks
from padbpy.agent.gdb.sessions import allowance
from padbpy.agent.inspect import answer
from padbpy.agent.inspect.answer import InspectionBuilder
from padbpy.agent.inspect.examine import Examination, InspectedRanks, examine
from padbpy.agent.linux import timeout
from padbpy.agent.mpi.calls import finder
from padbpy.model.snapshot import Note
from padbpy.model.stack import Thread
from padbpy.protocol.requests import Options
from padbpy.protocol.source import RankThreads, Variables


def variables(
    taken: InspectedRanks, options: Options, pids: Iterable[int], budget: float, deadline: float
) -> Variables:
    allowed = allowance(options.gdb, options.path)
    if isinstance(allowed, Note):
        return Variables(notes=(Note(f"no parameters or locals: {allowed.text}", allowed.remedy),))
    deadline = min(deadline, time.monotonic() + budget)
    force = options.unwinder == "gdb-attach"

    def deepen(pid: int) -> tuple[Thread, ...]:
        target, seen = taken.targets[pid], taken.seen.get(pid)
        if seen and seen.walks:
            threads = ranks.with_variables(allowed, deadline, target, seen, taken.namer)
            if not (second := _from_registers(taken, pid, threads)):
                return threads
            again, unmoved = second
            fuller = ranks.with_variables(allowed, deadline, target, again, taken.namer)
            better = {thread.tid: thread for thread in fuller if thread.tid in unmoved}
            return tuple(better.get(thread.tid, thread) for thread in threads)
        capture = seen and seen.capture
        return ranks.unwound(allowed, deadline, target, capture, variables=True, force=force)

    # The margin lets each gdb meet the deadline itself, and so be cleaned up.
    outcomes = timeout.by_key(deepen, pids, deadline + 1, budget + 1, allowed.width)
    deep = [
        RankThreads(pid, taken.python.splice(pid, outcome))
        for pid, outcome in outcomes.items()
        if not isinstance(outcome, Exception)
    ]
    problems = {
        answer.gdb_problem(o, deadline) for o in outcomes.values() if isinstance(o, Exception)
    }
    return Variables(tuple(deep), tuple(sorted(problems, key=str)))


def _from_registers(
    taken: InspectedRanks, pid: int, threads: Sequence[Thread]
) -> tuple[Examination, set[int]] | None:
    """Another look, which stops the sleepers whose unknown values may lie in their registers.

    With it come the threads that were stopped, and found where they had been.
    """
    seen = taken.seen[pid]
    insist = {
        thread.tid
        for thread, copy in zip(threads, seen.capture.threads)
        for frame in (thread.frames or () if copy.may_insist else ())
        if any(one.value is None for one in (*(frame.params or ()), *(frame.locals or ())))
    }
    if not insist:
        return None
    again = examine(taken.targets[pid], taken.holder, taken.unwinder, None, None, insist)
    before, now = _places(seen), _places(again)
    stopped = {copy.tid for copy in again.capture.threads if not copy.spared} & insist
    unmoved = {tid for tid in stopped if before[tid] == now[tid]}
    return (again, unmoved) if unmoved else None


def _places(seen: Examination) -> dict[int, list[int]]:
    pairs = zip(seen.capture.threads, seen.walks)
    return {copy.tid: [step.pc for step in walk.steps] for copy, walk in pairs}


def stacks(
    taken: InspectedRanks,
    options: Options,
    tally: InspectionBuilder,
    pids: list[int],
    deadline: float,
) -> None:
    if options.unwinder != "auto":
        why = f"unwinder is {options.unwinder}"
    elif all(pid in taken.seen for pid in pids):
        why = "libdw.so.1, from elfutils, was not found"
    else:
        why = "padbpy does not know this architecture"
    allowed = allowance(options.gdb, options.path)
    if isinstance(allowed, Note):
        for pid in pids:
            answer.from_proc(tally, pid)
            tally.fail(pid, f"{why}, and {allowed.text}", allowed.remedy, "stacks")
        return
    tally.note(Note(f"gdb took the stacks, which is slower, because {why}"))

    def unwind(pid: int) -> tuple[Thread, ...]:
        capture = taken.seen[pid].capture if pid in taken.seen else None
        if capture and capture.refusal:
            raise PermissionError(pid)
        target, force = taken.targets[pid], options.unwinder == "gdb-attach"
        return ranks.unwound(allowed, deadline, target, capture, variables=False, force=force)

    seconds = deadline + 1 - time.monotonic()
    for pid, outcome in timeout.by_key(unwind, pids, deadline + 1, seconds, allowed.width).items():
        if isinstance(outcome, Exception):
            answer.report(tally, pid, outcome, "stacks")
        else:
            tally.threads(pid, taken.python.splice(pid, outcome))
            tally.calls(pid, finder.by_frames(outcome))
