"""The environment that a process was given, even where /proc/PID/environ no longer shows it."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Callable

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import children, procfs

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
    if all("=" in entry for entry in entries):
        return _variables(entries)
    with contextlib.closing(Target(pid, images)) as target:
        current = _as_owner(target) if _is_anothers(target) else _current(target)
    if not (found := _variables(current or entries)):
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


def _current(target: Target) -> list[str]:
    read, environ = target.memory().read, next(environ_pointers(target), None)
    return strings_in(read, entries_at(read, environ)) if environ else []


def _is_anothers(target: Target) -> bool:
    return os.geteuid() == 0 and target.status["Uid"].split()[0] != "0"


def _as_owner(target: Target) -> list[str]:
    """Root opens and parses no file of a user's."""
    from padbpy.agent.capture import privilege

    def read() -> list[str]:
        privilege.become_owner_of(target.status)
        return _current(target)

    try:
        return list(children.call(read, _SECONDS))
    except children.Failed as failure:
        raise Overwritten from failure
