"""The agent's own child processes, which must not outlive it."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import time
from typing import Any, Callable, NoReturn

_LARGEST_ANSWER = 64 << 20
_pids: set[int] = set()


def adopt(pid: int) -> None:
    """Have `end_all` kill this child."""
    _pids.add(pid)


def forget(pid: int) -> None:
    """Call this before the child is reaped: its pid may then be given to another process."""
    _pids.discard(pid)


def end_all() -> None:
    deadline = time.monotonic() + 0.5
    for pid in list(_pids):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            while not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                time.sleep(0.001)


class Failed(Exception):
    """The child raised, crashed or ran out of time."""


def call(work: Callable[[], Any], seconds: float) -> Any:
    """Run `work` in a forked child, and give what it returns, which must be JSON data."""
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        _child(work, writing, seconds)
    adopt(pid)
    os.close(writing)
    try:
        line = _line(reading, time.monotonic() + seconds)
    finally:
        os.close(reading)
        os.kill(pid, signal.SIGKILL)
        forget(pid)
        _, status = os.waitpid(pid, 0)
    if line is None:
        raise Failed(f"it took more than {seconds:g} s")
    try:
        succeeded, value = json.loads(line)
    except ValueError:
        how = signal.strsignal(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else "it exited"
        raise Failed(f"it crashed ({how})") from None
    if not succeeded:
        raise Failed(value)
    return value


def _child(work: Callable[[], Any], fd: int, seconds: float) -> NoReturn:
    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(int(seconds) + 2)  # in case the agent is killed
        quiet = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(quiet, standard)
        try:
            answer = [True, work()]
        except Exception as error:
            answer = [False, str(error) or type(error).__name__]
        with open(fd, "w") as stream:
            stream.write(json.dumps(answer) + "\n")
    finally:
        os._exit(0)


def _line(fd: int, deadline: float) -> bytes | None:
    # Up to the newline, not the end of input: a child forked meanwhile holds this pipe too.
    poller, data = select.poll(), bytearray()
    poller.register(fd, select.POLLIN)
    while not data.endswith(b"\n") and len(data) < _LARGEST_ANSWER:
        if not poller.poll(max(0, 1000 * (deadline - time.monotonic()))):
            return None
        if not (chunk := os.read(fd, 1 << 16)):
            break
        data += chunk
    return bytes(data)
