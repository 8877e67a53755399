"""What runs on a gateway. It reads a plan, then `send LINE` and `drop HOST`, until input ends."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import sys
import threading
from typing import Any, NoReturn

from padbpy.launch.link import Event, Lost, close_all
from padbpy.launch.tree import Plan, TreeLink
from padbpy.protocol import framing

_IDLE_SECONDS = 3600  # a dead network closes no pipe
_SENDER = os.urandom(6).hex()


def serve() -> NoReturn:
    signal.alarm(_IDLE_SECONDS)
    _say({"ready": True})
    if first := sys.stdin.buffer.readline():
        inbox: queue.SimpleQueue[Event] = queue.SimpleQueue()
        link = TreeLink(Plan.of(first), inbox)
        threading.Thread(target=_forward, args=(inbox,), daemon=True).start()
        for line in sys.stdin.buffer:
            signal.alarm(_IDLE_SECONDS)
            order, _, rest = line.partition(b" ")
            if order == b"send":
                link.send(rest)
            else:
                link.drop(rest.decode().strip())
        close_all([link], 1)
    os._exit(0)


def _forward(inbox: queue.SimpleQueue[Event]) -> None:
    while True:
        event = inbox.get()
        _say({"host": event.host, "lost" if isinstance(event, Lost) else "content": event[2]})


def _say(message: Any) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(b"\n" + b"".join(framing.lines(_SENDER, message)))
        sys.stdout.buffer.flush()
