"""Asking gdb for frames and their variables, with the process's environment hidden from it."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Iterable
from typing import Any, Callable, NamedTuple

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb.mi import Gdb, GdbFailed, console
from padbpy.agent.linux import procfs
from padbpy.agent.ranks.node import SECRETS
from padbpy.agent.stacks.naming import SIGNAL_FRAME
from padbpy.agent.stacks.unwind import MOST_FRAMES
from padbpy.model.stack import Frame, Variable

STACK_TOP = 7 << 20  # Linux gives arguments and environment 6 MB at most
_LONGEST_ENTRY = 128 << 10
_MOST_ENTRIES = 8192
_AT_PHDR, _AT_CLKTCK, _LAST_AT = 3, 17, 255
_REFUSED = re.compile(r"<error: Cannot access memory at address (0x[0-9a-f]+)>")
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
    elif len(value := _labelled(value, gdb.hidden)) > _LONGEST_VALUE:
        value = value[:_LONGEST_VALUE] + "..."
    return Variable(typed["name"], typed.get("type"), value)


def hide(gdb: Gdb, spans: Iterable[range]) -> None:
    """gdb reads nothing from a region that is write-only."""
    merged: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        last = merged.pop() if merged and span.start <= merged[-1].stop else span
        merged.append(range(last.start, max(last.stop, span.stop)))
    gdb.ask(console("set mem inaccessible-by-default off"))
    gdb.ask(console("set language c"))  # Fortran has no 0x
    for span in merged:
        gdb.ask(console(f"mem {span.start:#x} {span.stop:#x} wo"))
    gdb.ask(console("set language auto"))
    gdb.hidden = merged


def _labelled(value: str, hidden: Iterable[range]) -> str:
    """A value in which gdb's error at a hidden string does not suggest a bad pointer."""

    def label(refusal: re.Match[str]) -> str:
        address = int(refusal[1], 16)
        return "<environment>" if any(address in span for span in hidden) else refusal[0]

    return _REFUSED.sub(label, value)


def environment_of(target: Target) -> list[range]:
    """Where the environment lies in memory. Its secrets are learnt on the way."""
    block = _environment_by_stat(target.pid)
    if block is None:
        with contextlib.suppress(Unreadable):
            for stack in target.maps.matching(r" \[stack\]$"):
                start = max(stack.start, stack.end - STACK_TOP)
                block = initial_environment(
                    read_now(target.memory_fd, start, stack.end - start), start
                )
    if block is None:
        raise GdbFailed("the process's environment was not found, so it could not be kept out")
    spans, memory = [block], target.memory()
    # A program that names `environ` has the one that counts.
    for module in filter(None, (target.executable(), *target.modules(r"/libc[.-]"))):
        if address := module.symbol("__environ") or module.symbol("environ"):
            spans += later_environment(memory.read, address, block)
    SECRETS.learn_environment(variables_in(memory.read, spans[1:]))
    return spans


def strings_in(read: Callable[[int, int], bytes], spans: Iterable[range]) -> list[str]:
    found = []
    for span in filter(None, spans):
        with contextlib.suppress(Unreadable):
            found += os.fsdecode(read(span.start, len(span))).split("\0")
    return found


def variables_in(read: Callable[[int, int], bytes], spans: Iterable[range]) -> set[tuple[str, str]]:
    """Names and values."""
    return {entry.partition("=")[::2] for entry in strings_in(read, spans)}


def initial_environment(top: bytes, address: int, word: str = "<Q") -> range | None:
    """The environment that a process began with, given the top of its stack and where that is.

    Linux puts there argc, argv, envp and the auxiliary vector, and then their strings.
    """
    size, end = struct.calcsize(word), address + len(top)
    found = top.rfind(b"".join(struct.pack(word, entry) for entry in (_AT_CLKTCK, 100, _AT_PHDR)))
    if found < 0:
        return None
    below = (struct.unpack_from(word, top, at)[0] for at in range(found - size, -1, -size))
    for _, kind in zip(below, below):
        if not 0 < kind <= _LAST_AT:
            break
    else:
        return None
    slots = [kind]
    for count in below:
        if 0 < count <= len(slots):  # it is argc
            slots.reverse()
            strings = range(address + found, end)
            # The program may have changed either list, so the lower bound of the two is taken.
            last = max((at for at in slots[:count] if at in strings), default=strings.start)
            after = address + top.find(b"\0", last - address) + 1
            return range(min([after, *(at for at in slots[count:] if at in strings)]), end)
        slots.append(count)
    return None


def later_environment(
    read: Callable[[int, int], bytes], environ: int, block: range, word: str = "<Q"
) -> list[range]:
    """The entries that `setenv` and `putenv` have put outside the block."""
    size, spans = struct.calcsize(word), []
    with contextlib.suppress(Unreadable):
        (table,) = struct.unpack(word, read(environ, size))
        for slot in range(table, table + size * _MOST_ENTRIES, size):
            (start,) = struct.unpack(word, read(slot, size))
            if not start:
                break
            if start not in block:
                spans.append(range(start, _end_of_string(read, start)))
    return spans


def _end_of_string(read: Callable[[int, int], bytes], start: int) -> int:
    at = start
    with contextlib.suppress(Unreadable):
        while at < start + _LONGEST_ENTRY:
            text, ended, _ = read(at, 256 - at % 256).partition(b"\0")
            at += len(text)
            if ended:
                break
    return at


def _environment_by_stat(pid: int) -> range | None:
    """It gives zeros to one who may not trace the process, as after root has become the owner."""
    with contextlib.suppress(OSError, ValueError):
        fields = procfs.read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
        start, end = map(int, fields[47:49])
        return range(start, end) if start else None
    return None
