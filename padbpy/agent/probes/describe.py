"""Answering `Ping`, `Describe` and `Signal`, never for a process that took over a rank's pid."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Callable

from padbpy.agent.linux import procfs, timeout
from padbpy.agent.linux.procfs import machine_id
from padbpy.agent.ranks.node import LocalRank, Node
from padbpy.model.probes import Fields, Probed
from padbpy.protocol.probes import Describe, Ping, Probes, Signal, Signalled

_PATIENCE_SECONDS = 3
# rt_ptiority is how padb spells it.
_STAT = """
    pid comm state ppid pgrp session tty_nr tpgid flags minflt cminflt majflt cmajflt utime stime
    cutime cstime priority nice num_threads itrealvalue starttime vsize rss rlim startcode endcode
    startstack kstkesp kstkeip signal blocked sigignore sigcatch wchan nswap cnswap exit_signal
    processor rt_ptiority policy delayacct_blkio_ticks guest_time cguest_time
""".split()  # noqa: SIM905

Pair = tuple[str, str]


def ping(node: Node, request: Ping, deadline: float) -> Probes:
    started = _start_times(node.among(request.ranks))

    def read(pid: int) -> Probed:
        return Probed(pid, tuple(procfs.threads(pid)) if request.tids else None)

    return Probes(tuple(_each(read, started, deadline)))


def describe(node: Node, request: Describe, deadline: float) -> Probes:
    started = _start_times(node.among(request.ranks))
    if not started:
        return Probes()
    usage = _usage(started, request.seconds, deadline) if request.seconds else {}
    loads = [(f"load{span}", f"{n:.2f}") for span, n in zip((1, 5, 15), os.getloadavg())]

    def fields(pairs: Iterable[Pair]) -> Fields:
        some = [pair for pair in pairs if request.only is None or pair[0].lower() in request.only]
        return Fields(tuple(name for name, _ in some), tuple(value for _, value in some))

    def read(pid: int) -> Probed:
        tids, tasks, problem = procfs.threads(pid), [], None
        first = list(_task(pid, pid, request)) if request.basics else []
        try:
            first += _shared(procfs.living_thread(pid), request)
        except PermissionError:
            problem = "/proc does not let this user see its files and maps"
        for tid in tids[1:] if request.every_thread and request.basics else ():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                tasks.append(fields(_task(pid, tid, request)))
        totals = [("threads", str(len(tids))), *loads, *usage.get(pid, ())]
        return Probed(
            pid, None, (fields(first), *tasks), fields(totals * request.basics), problem=problem
        )

    return Probes(tuple(_each(read, started, deadline)))


def lives(pid: int, started: int) -> bool:
    """Whether the pid is still that of the process that was chosen."""
    try:
        stat = procfs.stat(pid)
    except (FileNotFoundError, ProcessLookupError):
        return False
    return stat.started == started and not (stat.state in "ZX" and stat.threads <= 1)


def _start_times(ranks: Iterable[LocalRank]) -> dict[int, int]:
    """By pid."""
    return {rank.process.pid: rank.process.stat.started for rank in ranks}


def _each(
    read: Callable[[int], Probed], started: Mapping[int, int], deadline: float
) -> Iterator[Probed]:
    def checked(pid: int) -> Probed:
        found = read(pid)
        return found if lives(pid, started[pid]) else Probed(pid, gone=True)

    for pid, found in timeout.by_key(checked, started, deadline, _PATIENCE_SECONDS).items():
        if isinstance(found, Probed):
            yield found
        elif isinstance(found, (FileNotFoundError, ProcessLookupError)):
            yield Probed(pid, gone=True)
        else:
            why = getattr(found, "strerror", None) or found
            yield Probed(pid, problem=f"/proc could not be read: {why}")


def _task(pid: int, tid: int, request: Describe) -> Iterator[Pair]:
    folder = f"/proc/{pid}/task/{tid}"
    with contextlib.suppress(OSError):
        yield "exe", os.readlink(f"{folder}/exe")
    yield from (pair for pair in procfs.status(pid, tid).items() if pair[1])
    with contextlib.suppress(OSError):
        yield "wchan", _text(f"{folder}/wchan")
    yield "stat", _text(f"{folder}/stat")
    if request.only is None or "cmdline" in request.only:  # it waits for the rank's memory lock
        yield "cmdline", " ".join(procfs.words(f"{folder}/cmdline"))
    if request.stat:
        yield from ((f"stat.{name}", value) for name, value in _stat(folder).items())


def _shared(tid: int, request: Describe) -> Iterator[Pair]:
    """What all of a process's threads have in common."""
    for number, target in sorted(procfs.descriptors(tid).items()) if request.fds else ():
        with contextlib.suppress(OSError, IndexError):
            words = _text(f"/proc/{tid}/fdinfo/{number}").split(None, 4)
            target += f" ({words[1]} {words[3]})"  # its position and flags
        yield f"fd{number}", target
    if request.maps:
        yield from (("maps", line) for line in _text(f"/proc/{tid}/maps").split("\n") if line)


def _usage(pids: Iterable[int], seconds: float, deadline: float) -> dict[int, list[Pair]]:
    """Percentages of one processor."""

    def sample(pid: int) -> tuple[float, int, int]:
        stat = _stat(f"/proc/{pid}")
        return time.monotonic(), int(stat["utime"]), int(stat["stime"])

    before = timeout.by_key(sample, pids, deadline, _PATIENCE_SECONDS)
    time.sleep(seconds)
    usage = {}
    for pid, last in timeout.by_key(sample, pids, deadline, _PATIENCE_SECONDS).items():
        first = before[pid]
        if isinstance(first, tuple) and isinstance(last, tuple):
            elapsed, user, system = (b - a for a, b in zip(first, last))
            scale = 100 / (elapsed * os.sysconf("SC_CLK_TCK"))
            ticks = {"pcpu": user + system, "pucpu": user, "pscpu": system}
            usage[pid] = [(name, str(round(count * scale))) for name, count in ticks.items()]
    return usage


def _stat(folder: str) -> dict[str, str]:
    head, _, tail = _text(f"{folder}/stat").rpartition(") ")
    pid, _, name = head.partition(" ")
    return dict(zip(_STAT, [pid, f"{name})", *tail.split()]))


def _text(path: str) -> str:
    return os.fsdecode(procfs.read(path)).rstrip("\n")


def send_signal(node: Node, request: Signal, deadline: float) -> Signalled:
    started = _start_times(node.ranks)
    sent, refused = [], []
    for pid in request.pids.get(machine_id(), ()):
        try:
            if pid in started and _send(pid, started[pid], request.number):
                sent.append(pid)
        except (ProcessLookupError, FileNotFoundError):
            pass
        except OSError:
            refused.append(pid)
    return Signalled(tuple(sent), tuple(refused))


def _send(pid: int, started: int, number: int) -> bool:
    # Opened before the check, the descriptor stays bound to the process that passes it.
    handle = None
    with contextlib.suppress(AttributeError, OSError):  # Linux has had it since 5.3
        handle = os.pidfd_open(pid)
    try:
        if not lives(pid, started):
            return False
        if handle is None:
            os.kill(pid, number)
        else:
            signal.pidfd_send_signal(handle, number)
        return True
    finally:
        if handle is not None:
            os.close(handle)
