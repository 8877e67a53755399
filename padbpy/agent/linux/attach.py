"""What takes the right to attach to a process, which the agent may have to borrow.

Yama can keep that right to a process's ancestors, or to root. Where one of those is padbpy's, it
serves as the agent's deputy: see `capture.deputy`. What the deputy does not do, the agent tries
itself, and so learns the reason.
"""

from __future__ import annotations

import contextlib
import json
import marshal
import os
import socket
from typing import Any

from padbpy.agent.linux import procfs

DOOR_VARIABLE = "PADBPY_DEPUTY_FD"

_door: socket.socket | None = None


def use_deputy(door: socket.socket | None) -> None:
    """From now on ask the deputy behind this socket, and no longer any other."""
    global _door
    if _door:
        _door.close()
    _door = door


def door() -> int | None:
    """For an agent that this process starts, which finds it by `DOOR_VARIABLE`."""
    return _door.fileno() if _door else None


def inherit_deputy() -> None:
    with contextlib.suppress(KeyError, ValueError, OSError):
        inherited = socket.socket(fileno=int(os.environ.pop(DOOR_VARIABLE)))
        inherited.set_inheritable(False)
        use_deputy(inherited)


def has_deputy() -> bool:
    return _door is not None


def ask(*request: object) -> Any:
    """The deputy's answer, which may be a descriptor. None if it gave none, or there is no deputy.

    Each request has a socket of its own, so that a rank that blocks holds up no other.
    """
    if not _door:
        return None
    with contextlib.suppress(OSError, EOFError):
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as stream:
            with theirs:
                socket.send_fds(_door, [b"."], [theirs.fileno()])
            ours.sendall(json.dumps(request).encode() + b"\n")
            if not (fds := socket.recv_fds(ours, 1, 1)[1]):
                return marshal.loads(stream.read())
            os.set_inheritable(fds[0], False)
            return fds[0]
    return None


def open_memory(pid: int) -> int:
    """A descriptor of /proc/PID/mem. The kernel checks only whoever opens it."""
    lent: int | None = ask("memory", pid)
    return os.open(f"/proc/{procfs.living_thread(pid)}/mem", os.O_RDONLY) if lent is None else lent


def read_syscall(pid: int, tid: int) -> bytes:
    """A thread's /proc/PID/task/TID/syscall. The kernel checks every read of it."""
    return ask("syscall", pid, tid) or procfs.read(f"/proc/{pid}/task/{tid}/syscall")
