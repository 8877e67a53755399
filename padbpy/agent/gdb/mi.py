"""A gdb process, driven over MI, and asking it for frames.

pygdbmi's controller returns after a silence rather than on completion, so only its parser is used.
"""

from __future__ import annotations

import contextlib
import logging
import math
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from typing import Any, Callable, NamedTuple

from pygdbmi.gdbmiparser import parse_response

from padbpy.agent.linux import children, limits
from padbpy.agent.stacks.naming import SIGNAL_FRAME
from padbpy.agent.stacks.unwind import MOST_FRAMES
from padbpy.model.stack import Frame

# Before anything is loaded: run no script from the job's files, and call nothing in the job.
_FIRST = ("set auto-load off", "set may-call-functions off", "maint set worker-threads 0")
_SETTINGS = (
    "set confirm off",
    "set backtrace past-main on",
    "set print elements 64",
    "set print entry-values no",
    "set print static-members off",
)
_LONGEST_LINE = 1 << 20
_MOST_RECORDS = 4096


class GdbFailed(Exception):
    """gdb died, ran out of time, or refused a command that was needed."""


class GdbFrame(NamedTuple):
    thread: str  # gdb's number for it
    level: int
    pc: int
    frame: Frame


class Gdb:
    def __init__(
        self, program: str, deadline: float, memory: int, *, files: Sequence[int] = ()
    ) -> None:
        self.deadline = deadline
        self.hidden: Sequence[range] = ()  # addresses that it has been told not to read
        self._buffer = b""
        self._said: list[bytes] = []  # the console's records, during the latest command
        self._token = 0
        self._if_gone = f"{program} exited while starting"  # all that would be known of why
        online = "on" if os.environ.get("DEBUGINFOD_URLS") else "off"
        first = [
            word for c in (*_FIRST, f"set debuginfod enabled {online}") for word in ("-iex", c)
        ]
        try:
            self._process = subprocess.Popen(
                [program, "-nx", "-q", "--interpreter=mi", *first],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                env=_environment(),
                pass_fds=files,
            )
        except OSError as error:
            raise GdbFailed(f"cannot run {program}: {error.strerror}") from None
        self.pid = self._process.pid
        children.adopt(self.pid)
        try:
            self.ask_all([console(command) for command in _SETTINGS])
        except GdbFailed:
            self.close()
            raise
        limits.cap(self.pid, memory)
        self._if_gone = f"gdb exited early; it was allowed {memory // limits.MB} MB of memory"

    def ask(self, command: str) -> dict[str, Any]:
        """The result of a command that must succeed."""
        record = self._exchange(command)
        payload: dict[str, Any] = record.get("payload") or {}
        if record["message"] == "error":
            raise GdbFailed(f"gdb: {payload.get('msg', 'error')}")
        return payload

    def ask_all(self, commands: Sequence[str]) -> list[dict[str, Any]]:
        """The result of each command; an empty one where it failed."""
        records = map(self._exchange, commands)
        return [(r.get("payload") or {}) if r["message"] != "error" else {} for r in records]

    def ask_briefly(self, command: str, seconds: float) -> dict[str, Any]:
        """The result, or an error's `msg`. gdb is interrupted each time that `seconds` pass."""
        return self._exchange(command, seconds).get("payload") or {}

    def say(self, command: str, options: str = "") -> str:
        """What one of gdb's ordinary commands prints; nothing if it fails."""
        if self._exchange(console(command, options))["message"] == "error":
            return ""
        return "".join(_parsed(line).get("payload") or "" for line in self._said)

    def backtraces(self, library_at: Callable[[int], str | None]) -> dict[int, list[GdbFrame]]:
        """By thread id."""
        stacks = {}
        for thread in self.ask("-thread-info").get("threads", ()):
            tid = re.search(r"LWP (\d+)|^(?:Thread|process) (\d+)\b", thread["target-id"])
            if tid:
                command = f"-stack-list-frames --thread {thread['id']} 0 {MOST_FRAMES - 1}"
                rows: list[dict[str, Any]] = self.ask_all([command])[0].get("stack", [])
                stacks[int(tid[1] or tid[2])] = [
                    _frame(thread["id"], row, outer, library_at)
                    for row, outer in zip(rows, [*rows[1:], {}])
                    if row.get("addr", "").startswith("0x")
                ]
        return stacks

    def hide(self, spans: Iterable[range]) -> None:
        """gdb reads nothing from a region that is write-only."""
        merged: list[range] = []
        for span in sorted(filter(None, spans), key=lambda span: span.start):
            last = merged.pop() if merged and span.start <= merged[-1].stop else span
            merged.append(range(last.start, max(last.stop, span.stop)))
        self.ask(console("set mem inaccessible-by-default off"))
        self.ask(console("set language c"))  # Fortran has no 0x
        for span in merged:
            self.ask(console(f"mem {span.start:#x} {span.stop:#x} wo"))
        self.ask(console("set language auto"))
        self.hidden = merged

    def close(self) -> None:
        self._process.kill()
        children.forget(self.pid)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=1)

    def _exchange(self, command: str, patience: float = math.inf) -> dict[str, Any]:
        assert self._process.stdin
        self._token += 1
        try:
            self._process.stdin.write(os.fsencode(f"{self._token}{command}\n"))
        except OSError:
            raise GdbFailed(self._if_gone) from None
        # Only whole result lines reach the parser: it never returns from a truncated one.
        line, interrupt = b"", time.monotonic() + patience
        self._said = []
        while not line.startswith(b"%d^" % self._token):
            if time.monotonic() >= interrupt:
                self._process.send_signal(signal.SIGINT)
                interrupt = time.monotonic() + patience
            line = self._line(interrupt)
            if line.startswith(b"~") and len(self._said) < _MOST_RECORDS:
                self._said.append(line)
        return _parsed(line)

    def _line(self, until: float) -> bytes:
        """Empty if none has come by then."""
        assert self._process.stdout
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        while b"\n" not in self._buffer:
            left = min(self.deadline, until) - time.monotonic()
            if left <= 0 or not poller.poll(1000 * left):
                if until < self.deadline:
                    return b""
                raise GdbFailed("gdb ran out of time")
            chunk = self._process.stdout.read(65536)
            if not chunk:
                raise GdbFailed(self._if_gone)
            if len(self._buffer) > _LONGEST_LINE:
                raise GdbFailed("gdb's answer was too long")
            self._buffer += chunk
        line, _, self._buffer = self._buffer.partition(b"\n")
        return line


def console(command: str, options: str = "") -> str:
    """An MI command that runs one of gdb's ordinary commands. `options` may choose a frame."""
    return " ".join(filter(None, ("-interpreter-exec", options, "console", quoted(command))))


def quoted(text: str) -> str:
    """As one argument of an MI command."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ")
    return f'"{escaped}"'


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        record: dict[str, Any] = parse_response(line.decode(errors="replace"))
    except Exception as error:  # it raises on an escape that it does not know
        # Its message quotes the answer, in which masking cannot tie a value to its name.
        logging.getLogger(__name__).debug("parsing gdb's answer: %s", type(error).__name__)
        return {"message": "error"}
    return record


def _environment() -> dict[str, str]:
    # The rest could name scripts for gdb's Python to load.
    allowed = ("PATH", "LD_LIBRARY_PATH", "DEBUGINFOD_URLS", "PADBPY_AGENT")
    environ = {name: os.environ[name] for name in allowed if name in os.environ}
    if "DEBUGINFOD_URLS" in environ and "HOME" in os.environ:
        environ["XDG_CACHE_HOME"] = os.path.join(os.environ["HOME"], ".cache")
    return {**environ, "LC_ALL": "C.UTF-8", "PYTHONNOUSERSITE": "1", "MALLOC_ARENA_MAX": "1"}


def _frame(
    thread: str, row: dict[str, Any], outer: dict[str, Any], library_at: Callable[[int], str | None]
) -> GdbFrame:
    pc, function, path = int(row["addr"], 16), row.get("func"), row.get("fullname")
    frame = Frame(
        function=None if function == "??" else function,
        file=path and os.path.basename(path),
        line=int(row["line"]) if "line" in row else None,
        library=library_at(pc),
        path=path,
        inlined=outer.get("addr") == row["addr"] and outer.get("func") != function,
        signal=function == SIGNAL_FRAME,
    )
    return GdbFrame(thread, int(row["level"]), pc, frame)
