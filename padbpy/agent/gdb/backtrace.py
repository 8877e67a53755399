"""Asking gdb for frames and their variables."""

from __future__ import annotations

import os
import re
from typing import Any, Callable, NamedTuple

from padbpy.agent.gdb.environment import labelled
from padbpy.agent.gdb.mi import Gdb, console
from padbpy.agent.stacks.naming import SIGNAL_FRAME
from padbpy.agent.stacks.unwind import MOST_FRAMES
from padbpy.model.stack import Frame, Variable

_MOST_FRAMES_WITH_VARIABLES = 64  # of one thread: half at each end
_LONGEST_VALUE = 400
_NO_VALUE = ("<optimized out>", "<unavailable>", "<error", "<synthetic pointer>")
# libstdc++'s printers make std::string and the containers readable. Only the system's are loaded.
_PRINTERS = (
    "python import glob, sys; sys.path += glob.glob('/usr/share/gcc*/python')[-1:]; "
    "from libstdcxx.v6 import printers; printers.register_libstdcxx_printers(None)"
)


class GdbFrame(NamedTuple):
    thread: str  # gdb's number for it
    level: int
    pc: int
    frame: Frame


def backtraces(gdb: Gdb, library_at: Callable[[int], str | None]) -> dict[int, list[GdbFrame]]:
    """By thread id."""
    stacks = {}
    for thread in gdb.ask("-thread-info").get("threads", ()):
        tid = re.search(r"LWP (\d+)|^(?:Thread|process) (\d+)\b", thread["target-id"])
        if tid:
            command = f"-stack-list-frames --thread {thread['id']} 0 {MOST_FRAMES - 1}"
            rows: list[dict[str, Any]] = gdb.ask_all([command])[0].get("stack", [])
            stacks[int(tid[1] or tid[2])] = [
                _frame(thread["id"], row, outer, library_at)
                for row, outer in zip(rows, [*rows[1:], {}])
                if row.get("addr", "").startswith("0x")
            ]
    return stacks


def variables(gdb: Gdb, frames: list[GdbFrame]) -> dict[int, dict[str, tuple[Variable, ...]]]:
    """The `params` and `locals` of one thread's frames, by level."""
    if len(frames) > _MOST_FRAMES_WITH_VARIABLES:
        half = _MOST_FRAMES_WITH_VARIABLES // 2
        frames = frames[:half] + frames[-half:]
    if any(re.search(r"\.(cc|[ch]pp|[ch]xx|C|h|hh|cu)$", f.frame.file or "") for f in frames):
        gdb.ask_all([console(_PRINTERS)])
    found = {}
    for frame in frames:
        command = f"-stack-list-variables --thread {frame.thread} --frame {frame.level}"
        # One form has the types, and the other the values of arrays and structures.
        typed, valued = gdb.ask_all([f"{command} --simple-values", f"{command} --all-values"])
        if "variables" in typed:
            rows = typed["variables"]
            pairs = list(zip(rows, valued.get("variables") or rows))
            found[frame.level] = {
                "params": tuple(_variable(gdb, *pair) for pair in pairs if "arg" in pair[0]),
                "locals": tuple(_variable(gdb, *pair) for pair in pairs if "arg" not in pair[0]),
            }
    return found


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


def _variable(gdb: Gdb, typed: dict[str, str], valued: dict[str, str]) -> Variable:
    value = valued.get("value")
    if value is None or value.startswith(_NO_VALUE):
        value = None
    elif len(value := labelled(value, gdb.hidden)) > _LONGEST_VALUE:
        value = value[:_LONGEST_VALUE] + "..."
    return Variable(typed["name"], typed.get("type"), value)
