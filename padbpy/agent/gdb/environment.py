"""Keeping gdb out of a process's environment, since it prints the string behind any `char *`."""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Iterable
from typing import TYPE_CHECKING, Callable

from padbpy.agent import procfs, secrets
from padbpy.agent.gdb.mi import Gdb, GdbFailed, console
from padbpy.agent.memory import Unreadable, read_now

if TYPE_CHECKING:
    from padbpy.agent.target import Target

STACK_TOP = 7 << 20  # Linux gives arguments and environment 6 MB at most
_LONGEST_ENTRY = 128 << 10
_MOST_ENTRIES = 8192
_AT_PHDR, _AT_CLKTCK, _LAST_AT = 3, 17, 255
_REFUSED = re.compile(r"<error: Cannot access memory at address (0x[0-9a-f]+)>")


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


def labelled(value: str, hidden: Iterable[range]) -> str:
    """A value in which gdb's complaint at a hidden string does not suggest a bad pointer."""

    def label(refusal: re.Match[str]) -> str:
        address = int(refusal[1], 16)
        return "<environment>" if any(address in span for span in hidden) else refusal[0]

    return _REFUSED.sub(label, value)


def of_process(target: Target) -> list[range]:
    block = _told_by_the_kernel(target.pid)
    if block is None:
        with contextlib.suppress(Unreadable):
            for stack in target.maps.matching(r" \[stack\]$"):
                start = max(stack.start, stack.end - STACK_TOP)
                block = on_stack(read_now(target.memory_fd, start, stack.end - start), start)
    if block is None:
        raise GdbFailed("the process's environment was not found, so it could not be kept out")
    spans, memory = [block], target.memory()
    # A program that names `environ` has the one that counts.
    for module in filter(None, (target.executable(), *target.modules(r"/libc[.-]"))):
        if address := module.symbol("__environ") or module.symbol("environ"):
            spans += set_later(memory.read, address, block)
    secrets.KNOWN.learn_environment(variables_in(memory.read, spans[1:]))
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


def on_stack(top: bytes, address: int, word: str = "<Q") -> range | None:
    """The environment that a process began with, given the top of its stack and where that is.

    Linux puts there argc, argv, envp and the auxiliary vector, and then their strings.
    """
    size, end = struct.calcsize(word), address + len(top)
    found = top.rfind(b"".join(struct.pack(word, one) for one in (_AT_CLKTCK, 100, _AT_PHDR)))
    if found < 0:
        return None
    below = (struct.unpack_from(word, top, at)[0] for at in range(found - size, -1, -size))
    for _, kind in zip(below, below):
        if not 0 < kind <= _LAST_AT:
            break
    else:
        return None
    slots = [kind]
    for one in below:
        if 0 < one <= len(slots):
            slots.reverse()
            strings = range(address + found, end)
            # The program may have changed either list, so the lower bound of the two is taken.
            last = max((at for at in slots[:one] if at in strings), default=strings.start)
            after = address + top.find(b"\0", last - address) + 1
            return range(min([after, *(at for at in slots[one:] if at in strings)]), end)
        slots.append(one)
    return None


def set_later(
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


def _told_by_the_kernel(pid: int) -> range | None:
    """It gives zeros to one who may not trace the process, as after root has become the owner."""
    with contextlib.suppress(OSError, ValueError):
        fields = procfs.read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
        start, end = map(int, fields[47:49])
        return range(start, end) if start else None
    return None
