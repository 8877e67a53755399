"""Copying from ranks on the agent's behalf, in a process that Yama lets attach to them.

That is the process of `--run`, which is their ancestor, or a child of root's agent that stays root.
A deputy copies bytes and interprets none of them, so the job's data cannot crash or subvert it.
"""

from __future__ import annotations

import contextlib
import json
import logging
import marshal
import os
import socket
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Callable

from padbpy.agent.capture.copies import Capture, ThreadCopy
from padbpy.agent.capture.hold import hold
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.passive import HeadStart
from padbpy.agent.capture.safety import History
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import attach, procfs
from padbpy.protocol.codec import pack, unpack


class Holder:
    """`hold`, by the deputy if there is one."""

    def __init__(self, pids: Callable[[], Iterable[int]], seconds: float) -> None:
        """`pids` gives all the node's ranks, and `seconds` is as for `hold`."""
        self._pids, self._seconds, self._history = pids, seconds, History(pids)

    def __call__(
        self,
        target: Target,
        pages: Iterable[int] = (),
        insist: Collection[int] = (),
        only: Collection[int] | None = None,
        begun: HeadStart | None = None,
    ) -> Capture:
        pages, chosen = list(pages), None if only is None else list(only)
        what = (target.pid, target.started, pages, list(insist), chosen)
        if reply := attach.ask("hold", *what, list(self._pids()), self._seconds):
            threads, *rest = reply
            return Capture(tuple(unpack(ThreadCopy, thread) for thread in threads), *rest)
        history, seconds = self._history, self._seconds
        return hold(target, pages, insist, only, begun, history=history, seconds=seconds)


class Deputy:
    """Answers `attach.ask`. Its own process must have no deputy."""

    def __init__(self, chosen: Mapping[int, Target] | None = None) -> None:
        """With `chosen`, it reads no other process: whoever asks has fewer rights than it has."""
        self._chosen = chosen
        self._pids: list[int] = []
        self._history = History(lambda: self._pids)

    def serve(self, door: socket.socket) -> None:
        """Until nobody is left to ask."""
        while (message := socket.recv_fds(door, 1, 1))[0]:
            for fd in message[1]:
                try:
                    threading.Thread(target=self._answer, args=(fd,), daemon=True).start()
                except RuntimeError:  # there is no room for a thread
                    os.close(fd)

    def _answer(self, fd: int) -> None:
        try:
            with socket.socket(fileno=fd) as peer, peer.makefile("rb") as stream:
                try:
                    self._reply(peer, *json.loads(stream.readline()))
                finally:
                    peer.shutdown(socket.SHUT_WR)  # a child of the agent may hold this end too
        except Exception:
            logging.getLogger(__name__).debug("copying for an agent", exc_info=True)

    def _reply(self, peer: socket.socket, kind: str, pid: int, *details: Any) -> None:
        if kind == "memory":
            with self._target(pid) as target:
                socket.send_fds(peer, [b"."], [target.memory_fd])
        else:
            answer = self._hold(pid, *details) if kind == "hold" else self._syscall(pid, *details)
            peer.sendall(b"." + marshal.dumps(answer))

    @contextlib.contextmanager
    def _target(self, pid: int) -> Iterator[Target]:
        if self._chosen is None:
            with contextlib.closing(Target(pid, Images())) as target:
                yield target
        else:
            self._chosen[pid].refresh()
            yield self._chosen[pid]

    def _syscall(self, pid: int, tid: int) -> bytes | None:
        if self._chosen is None or (
            pid in self._chosen and procfs.lives(pid, self._chosen[pid].started)
        ):
            return attach.read_syscall(pid, int(tid))
        return None

    def _hold(
        self,
        pid: int,
        started: int,
        pages: list[int],
        insist: list[int],
        only: list[int] | None,
        pids: list[int],
        seconds: float,
    ) -> tuple[Any, ...] | None:
        self._pids = [int(one) for one in pids if self._chosen is None or one in self._chosen]
        tids = None if only is None else set(map(int, only))
        with self._target(pid) as target:
            if target.started != started:
                return None
            copy = hold(
                target, map(int, pages), set(insist), tids, history=self._history, seconds=seconds
            )
        return pack(copy.threads), copy.pages, copy.earlier, copy.refusal
