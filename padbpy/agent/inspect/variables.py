"""The work that is gdb's: variables, and stacks where padbpy's own unwinder cannot serve."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial

from padbpy.agent.gdb import ranks as gdb
from padbpy.agent.gdb.sessions import GdbLimits, gdb_limits
from padbpy.agent.inspect.answer import InspectionBuilder
from padbpy.agent.inspect.examine import Examination, InspectedRanks, examine
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.mpi.calls import finder
from padbpy.agent.ranks.node import Node
from padbpy.model.job import Note
from padbpy.model.stack import Thread
from padbpy.protocol.requests import Options
from padbpy.protocol.source import RankThreads, ReadVariables, Variables


def read_variables(node: Node, request: ReadVariables, deadline: float) -> Variables:
    pids, ranks = request.pids.get(procfs.machine_id()), node.recall(InspectedRanks)
    if not (pids and ranks):
        return Variables()
    allowed = gdb_limits(node.options.gdb, node.options.path)
    if isinstance(allowed, Note):
        return Variables(notes=(Note(f"no parameters or locals: {allowed.text}", allowed.remedy),))
    deadline = min(deadline, time.monotonic() + request.budget)
    force = node.options.unwinder == "gdb-attach"
    read = partial(_with_variables, ranks, allowed, deadline, force=force)
    # The margin lets each gdb meet the deadline itself, and so be cleaned up.
    outcomes = timeout.by_key(read, pids, deadline + 1, request.budget + 1, allowed.width)
    found = [
        RankThreads(pid, ranks.python.splice(pid, outcome))
        for pid, outcome in outcomes.items()
        if not isinstance(outcome, Exception)
    ]
    problems = {_problem(o, deadline) for o in outcomes.values() if isinstance(o, Exception)}
    return Variables(tuple(found), tuple(sorted(problems, key=str)))


def _with_variables(
    ranks: InspectedRanks, allowed: GdbLimits, deadline: float, pid: int, *, force: bool
) -> tuple[Thread, ...]:
    target, seen = ranks.targets[pid], ranks.seen.get(pid)
    if not (seen and seen.walks):
        capture = seen and seen.capture
        return gdb.unwound(allowed, deadline, target, capture, variables=True, force=force)
    fill = partial(gdb.with_variables, allowed, deadline, target, namer=ranks.namer)
    threads = fill(seen.capture, seen.walks)
    if not (second := _from_registers(ranks, pid, threads)):
        return threads
    again, unmoved = second
    better = {thread.tid: thread for thread in fill(again.capture, again.walks)}
    return tuple(better[thread.tid] if thread.tid in unmoved else thread for thread in threads)


def _problem(error: Exception, deadline: float) -> Note:
    text = "some ranks have no parameters or locals"
    if time.monotonic() >= deadline and "time" in str(error):
        return Note(f"{text}: the time for gdb ran out", "allow longer with -Ogdb-budget=")
    return Note(f"{text}: {error}")


def _from_registers(
    ranks: InspectedRanks, pid: int, threads: Sequence[Thread]
) -> tuple[Examination, set[int]] | None:
    """Another look, which stops the sleepers whose unknown values may lie in their registers.

    With it come the threads that were stopped, and found where they had been.
    """
    seen = ranks.seen[pid]
    insist = {
        thread.tid
        for thread, copy in zip(threads, seen.capture.threads)
        for frame in (thread.frames or () if copy.may_insist else ())
        if any(var.value is None for var in (*(frame.params or ()), *(frame.locals or ())))
    }
    if not insist:
        return None
    again = examine(ranks.targets[pid], ranks.holder, ranks.unwinder, None, None, insist)
    before, now = _places(seen), _places(again)
    stopped = {copy.tid for copy in again.capture.threads if not copy.spared} & insist
    unmoved = {tid for tid in stopped if before[tid] == now[tid]}
    return (again, unmoved) if unmoved else None


def _places(seen: Examination) -> dict[int, list[int]]:
    pairs = zip(seen.capture.threads, seen.walks)
    return {copy.tid: [step.pc for step in walk.steps] for copy, walk in pairs}


def stacks_by_gdb(
    ranks: InspectedRanks,
    options: Options,
    answer: InspectionBuilder,
    pids: list[int],
    deadline: float,
) -> None:
    if options.unwinder != "auto":
        why = f"unwinder is {options.unwinder}"
    elif all(pid in ranks.seen for pid in pids):
        why = "libdw.so.1, from elfutils, was not found"
    else:
        why = "padbpy does not know this architecture"
    allowed = gdb_limits(options.gdb, options.path)
    if isinstance(allowed, Note):
        for pid in pids:
            answer.threads_from_proc(pid)
            answer.fail(pid, f"{why}, and {allowed.text}", allowed.remedy, "stacks")
        return
    answer.note(Note(f"gdb took the stacks, which is slower, because {why}"))

    def unwind(pid: int) -> tuple[Thread, ...]:
        capture = ranks.seen[pid].capture if pid in ranks.seen else None
        if capture and capture.refusal:
            raise PermissionError(pid)
        target, force = ranks.targets[pid], options.unwinder == "gdb-attach"
        return gdb.unwound(allowed, deadline, target, capture, variables=False, force=force)

    seconds = deadline + 1 - time.monotonic()
    for pid, outcome in timeout.by_key(unwind, pids, deadline + 1, seconds, allowed.width).items():
        if isinstance(outcome, Exception):
            answer.error(pid, outcome, "stacks")
        else:
            answer.threads(pid, ranks.python.splice(pid, outcome))
            answer.calls(pid, finder.by_frames(outcome))
