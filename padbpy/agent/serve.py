"""The agent's life: greet, answer requests, and exit as soon as nobody is asking."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import queue
import select
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING, Any, NoReturn

from padbpy.agent.linux import children, limits
from padbpy.agent.linux.procfs import machine_id
from padbpy.agent.probes import describe
from padbpy.agent.ranks import secrets
from padbpy.agent.ranks.node import LocalRank
from padbpy.agent.ranks.survey import survey
from padbpy.model.job import Marks
from padbpy.model.ranges import spans
from padbpy.privacy.masking import masked
from padbpy.protocol import framing
from padbpy.protocol.codec import pack, unpack
from padbpy.protocol.probes import (
    Capabilities,
    CheckNode,
    Describe,
    Execute,
    Ping,
    Probes,
    Signal,
    Signalled,
)
from padbpy.protocol.progress import Activities, Observe, Observed, Revisit
from padbpy.protocol.requests import Find, Greeting, Inspect, Inspection, Options, Survey
from padbpy.protocol.source import ReadVariables, Variables

if TYPE_CHECKING:
    from padbpy.agent.inspect.inspector import Inspector
    from padbpy.agent.progress.watch import Watch
    from padbpy.agent.usage.meter import Meter
    from padbpy.protocol.progress import NodeCounters, ReadCounters
    from padbpy.protocol.source import ReadSource, SourceLines
    from padbpy.protocol.whole_job import ListCommands, Measure, Measured, NodeCommands


class Node:
    _options: Options
    _marks: Marks
    _chosen: list[LocalRank]
    _members: list[int]  # the pids of all the job's processes
    _inspector: Inspector | None = None
    _inspected = False  # since the latest `Find`
    _watch: Watch | None = None
    _meter: Meter | None = None

    def find(self, request: Find, deadline: float) -> Survey:
        if self._inspector:
            gc.collect()  # each look leaves cycles that hold whole maps and pages
        self._options = options = request.options
        sys.path += [folder for folder in options.python_path if folder not in sys.path]
        # libdw and gdb go to the network for debug information whenever this is set.
        os.environ.pop("DEBUGINFOD_URLS", None)
        if options.debuginfod_urls:
            os.environ["DEBUGINFOD_URLS"] = options.debuginfod_urls
        answer, self._chosen, self._members = survey(request, deadline)
        self._marks, self._inspected = request.marks, False
        return answer

    def inspect(self, request: Inspect, deadline: float) -> Inspection:
        chosen = self._among(request.ranks)
        if not chosen:
            return Inspection()
        if self._inspector is None:
            from padbpy.agent.inspect.inspector import Inspector

            self._inspector = Inspector(self._options)
        self._inspected = True
        return self._inspector.inspect(chosen, request, deadline)

    def observe(self, request: Observe, deadline: float) -> Observed:
        self._watch = self._inspector.watch() if self._inspector and self._inspected else None
        if self._watch:
            self._watch.observe(request.seconds, deadline)
        return Observed()

    def revisit(self, request: Revisit, deadline: float) -> Activities:
        from padbpy.agent.progress import traces

        watch, self._watch = self._watch, None
        alike = watch.revisit(deadline) if watch else ()
        return Activities(alike, *traces.of_job(self._members, self._marks, deadline))

    def vitals(self, request: ReadCounters, deadline: float) -> NodeCounters:
        from padbpy.protocol.progress import NodeCounters

        if not (self._inspector and self._inspected):
            return NodeCounters()
        return self._inspector.vitals(self._chosen, deadline)

    def deepen(self, request: ReadVariables, deadline: float) -> Variables:
        pids = request.pids.get(machine_id(), ())
        if not pids or self._inspector is None:
            return Variables()
        return self._inspector.deepen(pids, request.budget, deadline)

    def quote(self, request: ReadSource, deadline: float) -> SourceLines:
        from padbpy.protocol.source import SourceLines

        files = request.files.get(machine_id(), ())
        return (
            self._inspector.quote(files, deadline) if files and self._inspector else SourceLines()
        )

    def signal(self, request: Signal, deadline: float) -> Signalled:
        started = {one.process.pid: one.process.stat.started for one in self._chosen}
        return describe.answer(request, started)

    def probe(self, request: Ping | Describe, deadline: float) -> Probes:
        from padbpy.agent.probes import describe

        started = {one.process.pid: one.process.stat.started for one in self._among(request.ranks)}
        if isinstance(request, Ping):
            return describe.ping(request, started, deadline)
        return describe.describe(request, started, deadline) if started else Probes()

    def execute(self, request: Execute, deadline: float) -> Probes:
        from padbpy.agent.probes.execute import execute

        return execute(request, self._among(request.ranks), self._options.path, deadline)

    def commands(self, request: ListCommands, deadline: float) -> NodeCommands:
        from padbpy.agent.commands.listing import list_commands

        return list_commands(request, self._marks, deadline)

    def measure(self, request: Measure, deadline: float) -> Measured:
        from padbpy.agent.usage.meter import Meter

        self._meter = self._meter or Meter()
        return self._meter.measure(request, self._marks, self._members, self._chosen, deadline)

    def _among(self, ranks: dict[str, str]) -> list[LocalRank]:
        wanted = {launch: spans(text) for launch, text in ranks.items()}
        return [
            one
            for one in self._chosen
            if any(one.rank in span for span in wanted.get(one.launch, ()))
        ]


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
    limits.leave_when_short(lambda: _leave(framing.full_line(sender, host)))
    _send(sender, {"host": host, "body": pack(Greeting(machine_id()))})
    node = Node()
    operations: dict[str, tuple[type, Any]] = {
        "Find": (Find, node.find),
        "Inspect": (Inspect, node.inspect),
        "Observe": (Observe, node.observe),
        "Revisit": (Revisit, node.revisit),
        "CheckNode": (CheckNode, _examine),
        "ReadVariables": (ReadVariables, node.deepen),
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
    if name == "ReadSource":
        from padbpy.protocol.source import ReadSource

        return ReadSource, node.quote
    if name == "ReadCounters":
        from padbpy.protocol.progress import ReadCounters

        return ReadCounters, node.vitals
    if name == "PolledLimits":
        from padbpy.agent.linux import limits
        from padbpy.protocol.memory import PolledLimits

        return PolledLimits, limits.answer
    from padbpy.protocol.whole_job import ListCommands, Measure

    return {"ListCommands": (ListCommands, node.commands), "Measure": (Measure, node.measure)}[name]


def _examine(request: CheckNode, deadline: float) -> Capabilities:
    from padbpy.agent.probes import capabilities

    return capabilities.examine(request, deadline)


def _listen(requests: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(OSError), open(0, "rb", closefd=False) as stream:
        for line in stream:
            if not line.startswith(b"code "):  # which is for other nodes
                requests.put(line)
    _leave()


def _send(sender: str, message: Any) -> None:
    try:
        os.write(1, b"\n")  # ends whatever a start-up file printed
        for line in framing.lines(sender, message):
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
