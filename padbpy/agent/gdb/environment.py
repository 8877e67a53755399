"""Where a process's environment lies in its memory, so that it can be hidden from gdb."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterable

from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb.mi import GdbFailed
from padbpy.agent.linux import procfs
from padbpy.agent.ranks.environment import Read, entries_at, environ_pointers, strings_in
from padbpy.agent.ranks.node import SECRETS

STACK_TOP = 7 << 20  # Linux gives arguments and environment 6 MB at most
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
    for address in environ_pointers(target):
        spans += later_environment(memory.read, address, block)
    SECRETS.learn_environment(variables_in(memory.read, spans[1:]))
    return spans


def variables_in(read: Read, spans: Iterable[range]) -> set[tuple[str, str]]:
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


def later_environment(read: Read, environ: int, block: range, word: str = "<Q") -> list[range]:
    """The entries that `setenv` and `putenv` have put outside the block."""
    return [span for span in entries_at(read, environ, word) if span.start not in block]


def _environment_by_stat(pid: int) -> range | None:
    """It gives zeros to one who may not trace the process, as after root has become the owner."""
    with contextlib.suppress(OSError, ValueError):
        fields = procfs.read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
        start, end = map(int, fields[47:49])
        return range(start, end) if start else None
    return None
