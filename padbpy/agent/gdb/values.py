"""Asking gdb for variables, the cheapest first, so that no container can cost the others."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from padbpy.agent.gdb.mi import Gdb, GdbFailed, GdbFrame, console
from padbpy.model.stack import Variable

_Row = dict[str, Any]  # gdb's name, type, value and arg
_Frame = TypeVar("_Frame")

_MOST_FRAMES = 64  # of one thread: half at each end
_LONGEST_VALUE = 400
_DEEPEST = 3
_PATIENCE = 1.0  # seconds; a container that is not built yet may have no end
_NO_VALUE = ("<optimized out>", "<unavailable>", "<error", "<synthetic pointer>")
_ELIDED = re.compile(r"\{\.\.\.\}|\(\.\.\.\)")
REFUSED = re.compile(r"<error: Cannot access memory at address (0x[0-9a-f]+)>")
_TOO_LARGE = re.compile(r"<error[^<>]*: value (?:of type .*? )?requires (\d+) bytes[^<>]*>")
_CPP_FILE = r"\.(cc|[ch]pp|[ch]xx|C|h|hh|cu)$"
# libstdc++'s printers make std::string and the containers readable. Only the system's are loaded.
PRINTERS = (
    "python import glob, sys; sys.path += glob.glob('/usr/share/gcc*/python')[-1:]; "
    "from libstdcxx.v6 import printers; printers.register_libstdcxx_printers(None)"
)


def within_reach(frames: list[_Frame]) -> list[_Frame]:
    """Those of a thread's frames whose variables are read."""
    if len(frames) <= _MOST_FRAMES:
        return frames
    return frames[: _MOST_FRAMES // 2] + frames[-_MOST_FRAMES // 2 :]


class ValueReader:
    def __init__(self, gdb: Gdb) -> None:
        self._gdb = gdb
        self._has_printers = False
        self.failure: GdbFailed | None = None  # why the rest were not read

    def read(self, frames: list[GdbFrame]) -> dict[int, dict[str, tuple[Variable, ...]]]:
        """The `params` and `locals` of one thread's frames, by level, as far as gdb got."""
        frames = within_reach(frames)
        found: dict[GdbFrame, list[_Row]] = {}
        try:
            if frames and not self.failure:
                self._read(frames, found)
        except GdbFailed as failure:
            self.failure = failure
        return {
            frame.level: {
                "params": tuple(self._variable(row) for row in rows if "arg" in row),
                "locals": tuple(self._variable(row) for row in rows if "arg" not in row),
            }
            for frame, rows in found.items()
        }

    def _read(self, frames: list[GdbFrame], found: dict[GdbFrame, list[_Row]]) -> None:
        """Names, types and scalars; then the top level of the rest; then more, where it fits."""
        gdb = self._gdb
        gdb.ask_all([console("set print max-depth 0")])
        for frame in frames:
            (answer,) = gdb.ask_all([f"-stack-list-variables {_at(frame)} --simple-values"])
            if "variables" in answer:
                found[frame] = answer["variables"]
        if not self._has_printers and any(re.search(_CPP_FILE, f.frame.file or "") for f in found):
            self._has_printers = True
            gdb.ask_all([console(PRINTERS)])
        for depth in range(1, _DEEPEST + 1):
            gdb.ask_all([console(f"set print max-depth {depth}")])
            for frame, rows in found.items():
                if depth > 1 or not self._all_at_once(frame, rows):
                    self._one_by_one(frame, rows)

    def _all_at_once(self, frame: GdbFrame, rows: list[_Row]) -> bool:
        """Only this reaches a variable that is shadowed, or named like a word of gdb's."""
        if not any(map(_has_more, rows)):
            return True
        command = f"-stack-list-variables {_at(frame)} --all-values"
        valued = self._gdb.ask_briefly(command, _PATIENCE).get("variables", ())
        for row, other in zip(rows, valued):
            row["value"] = other.get("value", "<error>")
        return bool(valued)

    def _one_by_one(self, frame: GdbFrame, rows: list[_Row]) -> None:
        for row in filter(_has_more, _visible(rows)):
            through = "*&" if row.get("type", "").endswith("&") else ""
            command = f"-data-evaluate-expression {_at(frame)} {through}{row['name']}"
            answer = self._gdb.ask_briefly(command, _PATIENCE)
            if "value" in answer:
                row["value"] = answer["value"]
            else:
                row.setdefault("value", f"<error: {answer.get('msg')}>")
                row["final"] = True

    def _variable(self, row: _Row) -> Variable:
        value = _TOO_LARGE.sub(r"<too large: \1 bytes>", row.get("value", "<error>"))
        value = REFUSED.sub(self._label, value)
        if len(value) > _LONGEST_VALUE:
            value = value[:_LONGEST_VALUE] + "..."
        return Variable(
            row["name"], row.get("type"), None if value.startswith(_NO_VALUE) else value
        )

    def _label(self, refusal: re.Match[str]) -> str:
        """gdb's error at a hidden string would suggest a bad pointer."""
        hidden = any(int(refusal[1], 16) in span for span in self._gdb.hidden)
        return "<environment>" if hidden else refusal[0]


def _at(frame: GdbFrame) -> str:
    return f"--thread {frame.thread} --frame {frame.level}"


def _has_more(row: _Row) -> bool:
    value = row.get("value", "{...}")
    return len(value) < _LONGEST_VALUE and bool(_ELIDED.search(value)) and "final" not in row


def _visible(rows: list[_Row]) -> Iterator[_Row]:
    """Those that gdb finds by name. It lists the innermost block first."""
    names = set()
    for row in rows:
        if row["name"] not in names and row["name"].isidentifier():
            yield row
        names.add(row["name"])
