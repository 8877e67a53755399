"""Run by root, the agent becomes the job's owner before it parses the job's files or memory.

Where Yama lets only root attach, someone must still do the copying. A child stays root for that
alone: it copies bytes from the chosen ranks and interprets none of them.
"""

from __future__ import annotations

import json
import marshal
import os
import socket
import threading
from collections.abc import Collection, Iterable, Mapping
from typing import IO, NoReturn

from padbpy.agent.capture.copies import Capture, ThreadCopy
from padbpy.agent.capture.hold import hold
from padbpy.agent.capture.safety import History
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import children
from padbpy.protocol.codec import pack, unpack


class RootHolder:
    """`hold`, done by the child that stayed root."""

    def __init__(self, targets: dict[int, Target]) -> None:
        ours, theirs = socket.socketpair()
        child = os.fork()
        if child == 0:
            ours.close()
            _serve(theirs.makefile("rwb"), targets)  # type: ignore[arg-type]
        children.adopt(child)
        theirs.close()
        self._stream = ours.makefile("rwb")
        self._lock = threading.Lock()

    def __call__(
        self, target: Target, pages: Iterable[int] = (), insist: Collection[int] = ()
    ) -> Capture:
        with self._lock:
            self._stream.write(json.dumps([target.pid, list(pages), list(insist)]).encode() + b"\n")
            self._stream.flush()
            reply = marshal.load(self._stream)
        if reply is None:
            raise ProcessLookupError(target.pid)
        threads, *rest = reply
        return Capture(tuple(unpack(ThreadCopy, thread) for thread in threads), *rest)


def become_owner_of(status: Mapping[str, str]) -> None:
    """Take the user and groups in a process's /proc status, for good."""
    uid, gid = (int(status[key].split()[0]) for key in ("Uid", "Gid"))
    os.setgroups([int(group) for group in status["Groups"].split()])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def _serve(stream: IO[bytes], targets: dict[int, Target]) -> NoReturn:
    try:
        os.closerange(0, 3)
        history = History(targets.keys)
        for line in stream:
            pid, pages, insist = json.loads(line)
            try:
                targets[pid].refresh()
                capture = hold(targets[pid], map(int, pages), set(insist), history)
                reply = (pack(capture.threads), capture.pages, capture.earlier, capture.refusal)
            except OSError:
                reply = None
            stream.write(marshal.dumps(reply))
            stream.flush()
    finally:
        os._exit(0)
