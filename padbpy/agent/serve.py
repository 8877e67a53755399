"""The agent's life: greet, answer requests, and exit as soon as nobody is asking."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import queue
import select
import signal
import threading
import time
from typing import Any, NoReturn

from padbpy.agent import children, limits, secrets
from padbpy.agent.node import Node
from padbpy.model import wire
from padbpy.model.codec import pack, unpack
from padbpy.model.equipment import Equipment, Examine
from padbpy.model.probes import Describe, Execute, Ping
from padbpy.model.protocol import Deepen, Find, Greeting, Inspect, Observe, Revisit, machine_id
from padbpy.model.signals import Signal
from padbpy.privacy.masking import masked

# A dead network closes no pipe, so an agent that hears nothing for this long gives up.
_IDLE_SECONDS = 600
_GRACE_SECONDS = 5


def serve(host_variable: str | None, sender: str | None = None) -> NoReturn:
    """`sender` is the name under which a loader has spoken already."""
    gc.set_threshold(50_000)  # a collection while a rank is held would lengthen its pause
    limits.yield_to_the_job()
    threading.stack_size(4 * limits.MB)  # not `ulimit -s`, which jobs often set to gigabytes
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: _leave())
    sender = sender or os.urandom(6).hex()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()

    host = os.environ.get(host_variable) if host_variable else None
    limits.leave_when_short(lambda: _leave(wire.full_line(sender, host)))
    _send(sender, {"host": host, "body": pack(Greeting(machine_id()))})
    node = Node()
    operations: dict[str, tuple[type, Any]] = {
        "Find": (Find, node.find),
        "Inspect": (Inspect, node.inspect),
        "Observe": (Observe, node.observe),
        "Revisit": (Revisit, node.revisit),
        "Examine": (Examine, _examine),
        "Deepen": (Deepen, node.deepen),
        "Signal": (Signal, node.signal),
        "Ping": (Ping, node.probe),
        "Describe": (Describe, node.probe),
        "Execute": (Execute, node.execute),
    }
    seconds = 0.0
    while True:
        # SIGALRM is left to kill: that works even while a library call holds the interpreter.
        signal.alarm(_IDLE_SECONDS + int(seconds))
        line = requests.get()
        try:
            request = json.loads(line)
            seconds = request["seconds"]
            signal.alarm(int(seconds) + _GRACE_SECONDS)
            kind, operation = operations.get(request["op"]) or _rare_operation(node, request["op"])
            answer = operation(unpack(kind, request["body"]), time.monotonic() + seconds)
            reply = {"body": pack(masked(answer, secrets.KNOWN))}
        except Exception as error:
            reply = {"error": masked(f"{type(error).__name__}: {error}", secrets.KNOWN)}
        _send(sender, reply)


def _rare_operation(node: Node, name: str) -> tuple[type, Any]:
    """One whose types would only slow every agent's start."""
    if name == "Quote":  # root's agent is the owner by now, and can import only what it preloaded
        from padbpy.model.sources import Quote

        return Quote, node.quote
    if name == "TakeVitals":
        from padbpy.model.vitals import TakeVitals

        return TakeVitals, node.vitals
    if name == "Polled":
        from padbpy.agent import polled_limit
        from padbpy.model.polled import Polled

        return Polled, polled_limit.answer
    from padbpy.model.commands import ListCommands
    from padbpy.model.usage import Measure

    return {"ListCommands": (ListCommands, node.commands), "Measure": (Measure, node.measure)}[name]


def _examine(request: Examine, deadline: float) -> Equipment:
    from padbpy.agent import equipment

    return equipment.examine(request, deadline)


def _listen(requests: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(OSError), open(0, "rb", closefd=False) as stream:
        for line in stream:
            if not line.startswith(b"code "):  # which is for other nodes
                requests.put(line)
    _leave()


def _send(sender: str, message: Any) -> None:
    try:
        os.write(1, b"\n")  # ends whatever a start-up file printed
        for line in wire.lines(sender, message):
            os.write(1, line)
    except OSError:
        _leave()


def _leave(farewell: bytes = b"") -> NoReturn:
    with contextlib.suppress(OSError):
        if farewell and select.select([], [1], [], 0)[1]:  # memory cannot wait for a slow reader
            os.write(1, farewell)
    # The kernel releases a rank that is held at this moment, with nothing left pending.
    children.end_all()
    os._exit(0)
