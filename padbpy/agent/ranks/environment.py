"""The environment that a process was given, even where /proc/PID/environ no longer shows it."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Callable, TypeVar, cast

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import children, procfs

T = TypeVar("T")
Read = Callable[[int, int], bytes]  # given an address and a size

_LONGEST_ENTRY = 128 << 10
_MOST_ENTRIES = 8192
_SECONDS = 2


class Overwritten(Exception):
    """The process has written over its environment, and libc's list of it was not found."""


def environ_of(pid: int) -> dict[str, str]:
    """What /proc shows."""
    return _variables(procfs.words(f"/proc/{pid}/environ"))


def recovered(pid: int, images: Images) -> dict[str, str]:
    """A process that changes its title writes it over the environment, which it first moves."""
    block = os.fsdecode(procfs.read(f"/proc/{pid}/environ"))
    entries = block.removesuffix("\0").split("\0") if block else []
    if len(entries) == 1 and entries[0].endswith("  "):  # a title, padded to the end as Perl's is
        entries = [""]
    with contextlib.suppress(ValueError):  # unless one is no assignment
        return dict(map(str.split, entries, repeat("="), repeat(1)))
    with contextlib.closing(Target(pid, images)) as target:
        try:
            moved = as_owner(lambda: _entries(target), [target], _SECONDS)
        except children.Failed as failure:
            raise Overwritten from failure
    if not (found := _variables(moved or entries)):
        raise Overwritten
    return found


def environ_pointers(target: Target) -> Iterator[int]:
    """The addresses of `environ`. A program that names it has the one that counts, the first."""
    for module in filter(None, (target.executable(), *target.modules(r"/(libc[.-]|ld-musl)"))):
        if address := module.symbol("__environ") or module.symbol("environ"):
            yield address


def entries_at(read: Read, environ: int, word: str = "<Q") -> list[range]:
    """Where each entry lies, as far as the list can be read."""
    size, spans = struct.calcsize(word), []
    with contextlib.suppress(Unreadable):
        (table,) = struct.unpack(word, read(environ, size))
        for slot in range(table, table + size * _MOST_ENTRIES, size):
            (start,) = struct.unpack(word, read(slot, size))
            if not start:
                break
            spans.append(range(start, _end_of_string(read, start)))
    return spans


def strings_in(read: Read, spans: Iterable[range]) -> list[str]:
    found = []
    for span in filter(None, spans):
        with contextlib.suppress(Unreadable):
            found += os.fsdecode(read(span.start, len(span))).split("\0")
    return found


def _end_of_string(read: Read, start: int) -> int:
    at = start
    with contextlib.suppress(Unreadable):
        while at < start + _LONGEST_ENTRY:
            text, ended, _ = read(at, 256 - at % 256).partition(b"\0")
            at += len(text)
            if ended:
                break
    return at


def _variables(entries: Iterable[str]) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in entries if "=" in entry)


def current(target: Target) -> dict[str, str]:
    """With what the process has set since it started."""
    return _variables(_entries(target))


def as_owner(work: Callable[[], T], targets: Sequence[Target], seconds: float) -> T:
    """Root opens and parses no file of a user's. `work` gives JSON data. Raises `Failed`."""
    if not targets or os.geteuid() != 0 or targets[0].status["Uid"].split()[0] == "0":
        return work()
    from padbpy.agent.capture import privilege

    def unprivileged() -> T:
        privilege.become_owner_of(targets[0].status)
        return work()

    return cast(T, children.call(unprivileged, seconds))


def _entries(target: Target) -> list[str]:
    read, environ = target.memory().read, next(environ_pointers(target), None)
    return strings_in(read, entries_at(read, environ)) if environ else []
