"""Answering `Ping`, `Describe`, `Signal` and `Execute`, never for a rank's reused pid."""

from __future__ import annotations

import contextlib
import os
import pwd
import selectors
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Callable

from padbpy.agent import AGENT_VARIABLE
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.ranks.node import LocalRank, Node
from padbpy.model.probes import Fields, Output, Probed
from padbpy.protocol.probes import Describe, Execute, Ping, Probes, Signal, Signalled

_Pair = tuple[str, str]

_PATIENCE_SECONDS = 3
# rt_ptiority is how padb spells it.
_STAT = """
    pid comm state ppid pgrp session tty_nr tpgid flags minflt cminflt majflt cmajflt utime stime
    cutime cstime priority nice num_threads itrealvalue starttime vsize rss rlim startcode endcode
    startstack kstkesp kstkeip signal blocked sigignore sigcatch wchan nswap cnswap exit_signal
    processor rt_ptiority policy delayacct_blkio_ticks guest_time cguest_time
""".split()  # noqa: SIM905
_MOST_BYTES = 256 << 10  # of a command's output, for each rank
_AT_ONCE = 8
_PARTING_SECONDS = 0.5  # between SIGTERM and SIGKILL, in which a debugger can let go of the rank
# The first shell ends the whole group when its input closes, so nothing outlives a killed agent.
_SCRIPT = """
exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -TERM 0; sleep 1; kill -KILL 0) >/dev/null 2>&1 &
exec /bin/sh -c "$1" sh 3<&-
"""


def ping(node: Node, request: Ping, deadline: float) -> Probes:
    def read(pid: int) -> Probed:
        return Probed(pid, tuple(procfs.threads(pid)) if request.tids else None)

    return Probes(tuple(_each(read, _start_times(node.among(request.ranks)), deadline)))


def describe(node: Node, request: Describe, deadline: float) -> Probes:
    started = _start_times(node.among(request.ranks))
    if not started:
        return Probes()
    usage = _usage(started, request.seconds, deadline) if request.seconds else {}
    loads = [(f"load{span}", f"{n:.2f}") for span, n in zip((1, 5, 15), os.getloadavg())]

    def fields(pairs: Iterable[_Pair]) -> Fields:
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


def _start_times(ranks: Iterable[LocalRank]) -> dict[int, int]:
    """By pid."""
    return {rank.process.pid: rank.process.stat.started for rank in ranks}


def _each(
    read: Callable[[int], Probed], started: Mapping[int, int], deadline: float
) -> Iterator[Probed]:
    def checked(pid: int) -> Probed:
        found = read(pid)
        return found if procfs.lives(pid, started[pid]) else Probed(pid, gone=True)

    for pid, found in timeout.by_key(checked, started, deadline, _PATIENCE_SECONDS).items():
        if isinstance(found, Probed):
            yield found
        elif isinstance(found, (FileNotFoundError, ProcessLookupError)):
            yield Probed(pid, gone=True)
        else:
            why = getattr(found, "strerror", None) or found
            yield Probed(pid, problem=f"/proc could not be read: {why}")


def _task(pid: int, tid: int, request: Describe) -> Iterator[_Pair]:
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


def _shared(tid: int, request: Describe) -> Iterator[_Pair]:
    """What all of a process's threads have in common."""
    for number, target in sorted(procfs.descriptors(tid).items()) if request.fds else ():
        with contextlib.suppress(OSError, IndexError):
            words = _text(f"/proc/{tid}/fdinfo/{number}").split(None, 4)
            target += f" ({words[1]} {words[3]})"  # its position and flags
        yield f"fd{number}", target
    if request.maps:
        yield from (("maps", line) for line in _text(f"/proc/{tid}/maps").split("\n") if line)


def _usage(pids: Iterable[int], seconds: float, deadline: float) -> dict[int, list[_Pair]]:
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
    for pid in request.pids.get(procfs.machine_id(), ()):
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
        if not procfs.lives(pid, started):
            return False
        if handle is None:
            os.kill(pid, number)
        else:
            signal.pidfd_send_signal(handle, number)
        return True
    finally:
        if handle is not None:
            os.close(handle)


def execute(node: Node, request: Execute, deadline: float) -> Probes:
    ranks = node.among(request.ranks)
    end = min(deadline, time.monotonic() + request.seconds)
    _stop_being_root(ranks)
    environ = {**os.environ, "PATH": f"{node.options.path}:{os.environ.get('PATH', os.defpath)}"}

    def run(rank: LocalRank) -> Probed:
        pid = rank.process.pid
        if not procfs.lives(pid, rank.process.stat.started):
            return Probed(pid, gone=True)
        if os.geteuid() == 0 and _uid(procfs.status(pid)) != 0:
            return Probed(pid, problem="the command was not run: it would have run as root")
        if time.monotonic() >= end:
            return Probed(pid, problem="the command was not run: the time limit was reached")
        command = request.command.replace("%p", str(pid)).replace("%r", str(rank.rank))
        output, problem = _run(command, environ, end, request.seconds)
        if output.status in (126, 127) or (output.status and request.must_succeed):
            problem = f"the command failed with status {output.status}"
        return Probed(pid, output=output, problem=problem)

    patience = request.seconds + 4 * _PARTING_SECONDS
    results = timeout.each(run, ranks, patience=patience, deadline=deadline, width=_AT_ONCE)
    probed = (
        got if isinstance(got, Probed) else Probed(pid, problem=f"the command failed: {got}")
        for pid, got in zip((rank.process.pid for rank in ranks), results)
    )
    return Probes(tuple(probed))


def _uid(status: Mapping[str, str]) -> int:
    return int(status["Uid"].split()[0])


def _stop_being_root(ranks: list[LocalRank]) -> None:
    for rank in ranks if os.geteuid() == 0 else ():
        try:
            status = procfs.status(rank.process.pid)
        except OSError:
            continue
        if _uid(status) == 0 or not procfs.lives(rank.process.pid, rank.process.stat.started):
            continue
        from padbpy.agent.capture import privilege

        # The owner can read the command's environment, so none of root's goes into it.
        environ = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        with contextlib.suppress(KeyError):
            user = pwd.getpwuid(_uid(status))
            environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
        os.environ.clear()
        os.environ.update({**environ, AGENT_VARIABLE: "1"})
        os.chdir("/")
        privilege.become_owner_of(status)
        return


def _run(
    command: str, environ: Mapping[str, str], end: float, seconds: float
) -> tuple[Output, str | None]:
    process = subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "padbpy", command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environ,
        start_new_session=True,
    )
    assert process.stdin and process.stdout and process.stderr
    with process.stdin, process.stdout, process.stderr:
        data = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
        problem = None
        if not _read(data, process.pid, end):
            full = sum(map(len, data.values())) > _MOST_BYTES
            limit = f"{_MOST_BYTES >> 10} kB of output" if full else f"{seconds:g} s"
            problem = f"the command was ended after {limit}"
            os.killpg(process.pid, signal.SIGTERM)
            parting = time.monotonic() + _PARTING_SECONDS
            while not _has_exited(process.pid) and time.monotonic() < parting:
                time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)  # its leader is not yet reaped, so the id is ours
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_PARTING_SECONDS)
    stdout, stderr = (_lines(bytes(output[:_MOST_BYTES])) for output in data.values())
    return Output(stdout, stderr, None if problem else process.returncode), problem


def _read(data: dict[int, bytearray], pid: int, end: float) -> bool:
    """Whether the command finished within its limits."""
    with selectors.PollSelector() as selector:
        for fd in data:
            selector.register(fd, selectors.EVENT_READ)
        while selector.get_map() or not _has_exited(pid):
            left = end - time.monotonic()
            if left <= 0 or sum(map(len, data.values())) > _MOST_BYTES:
                return False
            for key, _ in selector.select(left if selector.get_map() else 0.002):
                if chunk := os.read(key.fd, 65536):
                    data[key.fd] += chunk
                else:
                    selector.unregister(key.fd)
    return True


def _has_exited(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _lines(data: bytes) -> tuple[str, ...]:
    text = data.decode(errors="backslashreplace")
    return tuple(text.removesuffix("\n").split("\n")) if text else ()
