"""The agent's life: greet, answer requests, and exit as soon as nobody is asking."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import logging
import os
import queue
import signal
import threading
import time
from collections import deque
from typing import Any, NoReturn

from padbpy.agent.linux import attach, children, limits, procfs
from padbpy.agent.ranks.node import SECRETS, Node
from padbpy.privacy.masking import masked
from padbpy.protocol import framing
from padbpy.protocol.codec import pack, unpack
from padbpy.protocol.requests import Greeting

# Each request's class, the module of `protocol` that defines it, and its handler in `agent`, which
# is called as `handler(node, request, deadline)`. Both are imported when first asked for.
REQUESTS = {
    "Find": ("requests", "ranks.survey.find"),
    "Inspect": ("requests", "inspect.inspector.inspect"),
    "ReadVariables": ("source", "inspect.variables.read_variables"),
    "Evaluate": ("source", "inspect.evaluation.evaluate"),
    "ReadSource": ("source", "inspect.sources.read_source"),
    "Observe": ("progress", "progress.watch.observe"),
    "Revisit": ("progress", "progress.watch.revisit"),
    "ReadCounters": ("progress", "progress.counters.read_counters"),
    "SampleRanks": ("profile", "profile.profiler.sample_ranks"),
    "Ping": ("probes", "probes.ping"),
    "Describe": ("probes", "probes.describe"),
    "Signal": ("probes", "probes.send_signal"),
    "Execute": ("probes", "probes.execute"),
    "CheckNode": ("probes", "inspect.capabilities.check_node"),
    "ListCommands": ("whole_job", "commands.listing.list_commands"),
    "Measure": ("whole_job", "usage.meter.measure"),
    "LookBeside": ("progress", "usage.beside.look_beside"),
    "PolledLimits": ("memory", "linux.polled.answer"),
}
_USUAL_REQUESTS = ("Find", "Inspect")

# A dead network closes no pipe, so an agent that hears nothing for this long gives up.
_IDLE_SECONDS = 600
_GRACE_SECONDS = 5
_MOST_LOG_RECORDS = 100  # with each answer


def serve(host_variable: str | None, sender: str | None = None) -> NoReturn:
    """`sender` is the name under which a loader has spoken already."""
    gc.set_threshold(50_000)  # a collection while a rank is held would lengthen its pause
    limits.yield_to_the_job()
    attach.inherit_deputy()
    threading.stack_size(4 * limits.MB)  # not `ulimit -s`, which jobs often set to gigabytes
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: _leave())
    sender = sender or os.urandom(6).hex()
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()

    host = os.environ.get(host_variable) if host_variable else None
    limits.leave_when_short(lambda: _leave(framing.full_line(sender, host)))
    _send(sender, {"host": host, "body": pack(Greeting(procfs.machine_id()))})
    node, log, seconds = Node(), _Log(), 0.0
    signal.alarm(_IDLE_SECONDS)
    _load_ahead(requests)
    gc.freeze()  # or the first collection spends 20 ms on the modules
    while True:
        # SIGALRM is left to kill: that works even while a library call holds the interpreter.
        signal.alarm(_IDLE_SECONDS + int(seconds))
        line = requests.get()
        try:
            request = json.loads(line)
            seconds = request["seconds"]
            signal.alarm(int(seconds) + _GRACE_SECONDS)
            log.enable(bool(request.get("log")))
            deadline = time.monotonic() + seconds
            kind, handler = load(request["op"])
            answer = handler(node, unpack(kind, request["body"]), deadline)
            reply = {"body": pack(masked(answer, SECRETS))}
        except Exception as error:
            logging.getLogger(__name__).debug("answering a request", exc_info=True)
            reply = {"error": masked(f"{type(error).__name__}: {error}", SECRETS)}
        if records := log.drain():
            reply["log"] = masked(records, SECRETS)
        _send(sender, reply)


def load(name: str) -> tuple[type, Any]:
    """A request's class and its handler."""
    protocol, handler = REQUESTS[name]
    module, _, function = handler.rpartition(".")
    return (
        getattr(importlib.import_module(f"padbpy.protocol.{protocol}"), name),
        getattr(importlib.import_module(f"padbpy.agent.{module}"), function),
    )


def _load_ahead(requests: queue.SimpleQueue[bytes]) -> None:
    """Use the wait for the first request. A failure shows when the handler is asked for."""
    try:
        for name in _USUAL_REQUESTS:
            if requests.empty():
                load(name)
    except Exception:
        logging.getLogger(__name__).debug("loading ahead", exc_info=True)


class _Log(logging.Handler):
    """The agent's log records, which go back with an answer if its request asked, else nowhere."""

    def __init__(self) -> None:
        super().__init__()
        self._records: deque[logging.LogRecord] = deque(maxlen=_MOST_LOG_RECORDS)
        self.setFormatter(logging.Formatter("%(name)s: %(message)s"))
        self._logger = logging.getLogger("padbpy")
        self._logger.addHandler(self)
        self.enable(False)

    def enable(self, wanted: bool) -> None:
        self._logger.setLevel(logging.DEBUG if wanted else logging.CRITICAL + 1)

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append(record)  # it is formatted later, since a rank may be held now

    def drain(self) -> list[str]:
        """Each distinct record since the last call."""
        records = [self._records.popleft() for _ in range(len(self._records))]
        return list(dict.fromkeys(map(self.format, records)))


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
    if farewell:
        framing.say_at_once(farewell)
    # The kernel releases a rank that is held at this moment, with nothing left pending.
    children.end_all()
    os._exit(0)
