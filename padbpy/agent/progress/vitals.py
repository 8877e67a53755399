"""Reading each rank's counters for the guard of `--run`. Nothing here judges a rank."""

from __future__ import annotations

import contextlib
import time
import zlib
from collections import Counter
from itertools import takewhile
from typing import NamedTuple

from padbpy.agent.inspect.examine import InspectedRanks, examine
from padbpy.agent.inspect.inspector import Inspector
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.mpi.polling import loops
from padbpy.agent.progress import threads
from padbpy.agent.progress.threads import ThreadSample, glimpses, runs_program
from padbpy.agent.progress.traffic import TrafficMonitor
from padbpy.agent.ranks.node import Node
from padbpy.agent.ranks.processes import Process, Roles, is_padbpy
from padbpy.protocol.progress import NodeCounters, RankCounters, ReadCounters, ThreadCounters

_PATIENCE = 5.0
# A loop that only polls is caught in MPI at one look in this many, at the least.
_LOOKS_TO_A_POLL = 8
_MOST_LOOKS = 48
_BETWEEN_LOOKS = 0.001


def read_counters(node: Node, request: ReadCounters, deadline: float) -> NodeCounters:
    inspector = Inspector.current(node)
    if inspector is None:
        return NodeCounters()
    taken, readers = inspector.ranks, inspector.readers
    roles = Roles(node.options.scripts, node.options.launchers)
    processes = {rank.process.pid: rank.process for rank in node.ranks}
    processes = {pid: process for pid, process in processes.items() if pid in taken.seen}

    def read_signals(_: None) -> TrafficMonitor:
        signals = TrafficMonitor({pid: taken.targets[pid] for pid in processes}, readers.sequence)
        signals.read()
        return signals

    (signals,) = timeout.each(read_signals, [None], patience=2 * _PATIENCE, deadline=deadline)
    if isinstance(signals, Exception):
        return NodeCounters()
    totals = signals.totals
    found = timeout.by_key(
        lambda pid: _vitals(taken, processes[pid], roles, totals(pid)),
        processes,
        deadline,
        _PATIENCE,
    )
    return NodeCounters(tuple(one for one in found.values() if isinstance(one, RankCounters)))


def _vitals(
    taken: InspectedRanks, rank: Process, roles: Roles, messages: object | None
) -> RankCounters:
    of_libraries = {one.tid for one in taken.threads[rank.pid][1:] if not runs_program(one)}
    in_mpi, running, latest = _whereabouts(taken, rank.pid, of_libraries)
    of_libraries |= _at_barriers(latest, rank.pid)
    meters = {
        tid: meter
        for process in (rank, *rank.descendants())
        for tid, meter in threads.meters(process.pid).items()
        if tid not in of_libraries
    }
    efforts = [
        ThreadCounters(tid, meter.seconds, meter.wakes, tid in in_mpi, tid in running)
        for tid, meter in meters.items()
    ]
    main, look = meters.get(rank.pid), latest.get(rank.pid)
    timed = bool(main and main.sleep and threads.is_timed(main.sleep))
    asleep = timed and not in_mpi and not (look and _only_polls(taken, rank.pid, rank.pid, look))
    in_handler = bool(look and look.handler)
    characters = sum(threads.characters(rank.pid))
    family = set(rank.descendants())
    for process in {*family, *_wrappers(rank, roles)} - {rank}:
        with contextlib.suppress(OSError):  # one that has ended is counted in its parent
            read, written = threads.characters(process.pid)
            characters += written + (read if process in family else 0)
    # A loop that polls counts its turns, and is caught at different places.
    frames = sorted((tid, one.place, one.data) for tid, one in in_mpi.items() if not one.polling)
    checksum = None if messages is None else _checksum(messages)
    return RankCounters(
        rank.pid,
        characters,
        checksum,
        _checksum(frames),
        tuple(efforts),
        sleeping=asleep and not in_handler,
        sleeping_in_handler=asleep and in_handler,
    )


class _Whereabouts(NamedTuple):
    """By tid."""

    in_mpi: dict[int, ThreadSample]
    running: set[int]  # outside MPI, at every look
    latest: dict[int, ThreadSample]


def _whereabouts(taken: InspectedRanks, pid: int, skipped: set[int]) -> _Whereabouts:
    target, in_mpi = taken.targets[pid], {}
    running, hits = set(procfs.threads(pid)) - skipped, Counter[int]()
    for looks in range(1, _MOST_LOOKS + 1):
        seen = examine(target, taken.holder, taken.unwinder, None, None)
        latest = glimpses(target, seen, taken.namer)
        for tid in running.intersection(latest):
            look = latest[tid]
            hits[tid] += _only_polls(taken, pid, tid, look) if look.polling else bool(look.call)
            if look.call and hits[tid] * _LOOKS_TO_A_POLL >= looks:
                in_mpi[tid] = look
        running &= {one.tid for one in seen.capture.threads if one.state == "R"} - in_mpi.keys()
        running -= _at_barriers(latest, pid)
        if not running:
            break
        time.sleep(_BETWEEN_LOOKS)
    return _Whereabouts(in_mpi, running, latest)


def _at_barriers(latest: dict[int, ThreadSample], pid: int) -> set[int]:
    """The threads, other than the main one, that only await their OpenMP team."""
    return {tid for tid, one in latest.items() if one.at_barrier} - {pid}


def _only_polls(taken: InspectedRanks, pid: int, tid: int, look: ThreadSample) -> bool:
    """Looks alone cannot tell: a thread that yields in its polls is nearly always caught there."""
    target = taken.targets[pid]
    frames = next((one.frames or () for one in taken.threads[pid] if one.tid == tid), ())
    loop = loops.python_loop(target, frames) or loops.native_loop(target, look.steps)
    return bool(loop and loop.idle)


def _wrappers(rank: Process, roles: Roles) -> list[Process]:
    """The processes between the launcher and a rank, and all that they have started."""
    above = list(
        takewhile(
            lambda one: one.owned and not (roles.launcher(one) or is_padbpy(one)), rank.ancestors()
        )
    )
    launched = above and above[-1].parent and roles.launcher(above[-1].parent)
    return [above[-1], *above[-1].descendants()] if launched else []


def _checksum(value: object) -> int:
    return zlib.crc32(repr(value).encode())
