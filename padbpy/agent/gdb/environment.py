"""Where a process's environment lies in its memory, so that it can be hidden from gdb."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterable
from typing import Callable

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb.mi import GdbFailed
from padbpy.agent.linux import procfs
from padbpy.agent.ranks.node import SECRETS

_Read = Callable[[int, int], bytes]  # given an address and a size

STACK_TOP = 7 << 20  # Linux gives arguments and environment 6 MB at most
_LONGEST_ENTRY = 128 << 10
_MOST_ENTRIES = 8192
_AT_PHDR, _AT_CLKTCK, _LAST_AT = 3, 17, 255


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


def strings_in(read: _Read, spans: Iterable[range]) -> list[str]:
    found = []
    for span in filter(None, spans):
        with contextlib.suppress(Unreadable):
            found += os.fsdecode(read(span.start, len(span))).split("\0")
    return found


def variables_in(read: _Read, spans: Iterable[range]) -> set[tuple[str, str]]:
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


def later_environment(read: _Read, environ: int, block: range, word: str = "<Q") -> list[range]:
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


def _end_of_string(read: _Read, start: int) -> int:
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
