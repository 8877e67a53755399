"""What the readers share: checks on what they find, and gathering it into `Queues`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Optional

from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.capture.memory import Unreadable
from padbpy.model.queues import Communicator, Message, Queues, Traffic
from padbpy.model.ranges import fold

MOST_LISTED = 1000  # of a long queue
MOST_COUNTED = 1 << 21  # requests or messages
LARGEST_GROUP = 1 << 22
WRITABLE = 2  # among a segment's flags
_NAMES = ("receives", "sends", "unexpected")

Members = Sequence[Optional[int]]  # world ranks, with None for a process of another launch


class Untrusted(Exception):
    """What the process holds is not what the library keeps there, so nothing follows from it."""


class Findings:
    """What a reader has found so far. A part that fails costs only itself."""

    def __init__(self, library: str) -> None:
        self.library = library
        self._communicators: tuple[Communicator, ...] | None = None
        self._totals: dict[str, int] = {}
        self._queues: dict[str, tuple[Message, ...]] = {}
        self._reasons: dict[str, None] = {}  # in order, each once

    def explain(self, reason: str) -> None:
        self._reasons[reason] = None

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Untrusted, Unreadable) as error:
            self.explain(f"{what} are unknown: {error}")

    def add_communicators(self, communicators: Sequence[Communicator], total: int) -> None:
        self._communicators = tuple(communicators[:MOST_LISTED])
        if any(communicator.foreign for communicator in communicators):
            self.explain("processes that were spawned or connected to have no world rank")
        if total > MOST_LISTED:
            self._totals["communicators"] = total

    def add(self, name: str, listed: Sequence[Message], unlisted: int = 0) -> None:
        """Record a queue as known. The names are those of `Queues.totals`, or begin "partial."."""
        self._queues[name] = tuple(listed)
        if unlisted:
            self._totals[name] = len(listed) + unlisted

    def _traffic(self, prefix: str) -> Traffic | None:
        found = [self._queues.get(f"{prefix}.{name}") for name in _NAMES]
        return None if found == [None] * len(_NAMES) else Traffic(*found)

    def queues(self) -> Queues:
        receives, sends, unexpected = map(self._queues.get, _NAMES)
        return Queues(
            self._communicators,
            receives,
            sends,
            unexpected,
            collective=self._traffic("collective"),
            totals=self._totals or None,
            library=self.library,
            reason="; ".join(self._reasons) or None,
            probes=self._queues.get("probes"),
            partial=self._traffic("partial"),
        )


def describe_communicator(
    name: str, id: int | None, rank: int, members: Members, remote: Members | None
) -> Communicator:
    """`remote` is the other side of an inter-communicator."""
    ours, theirs = _ranges(members), None if remote is None else _ranges(remote)
    foreign = ours is None or (remote is not None and theirs is None)
    return Communicator(name, id, len(members), rank, ours, theirs, foreign)


def _ranges(members: Members) -> str | None:
    if isinstance(members, range) and members.step == 1 and len(members) > 1:
        return f"{members[0]}-{members[-1]}"
    ranks = [rank for rank in members if rank is not None]
    return fold(ranks) if len(ranks) == len(members) else None


def check_size(size: int | None) -> None:
    if size is not None and not 0 <= size < 1 << 56:
        raise Untrusted(f"a message claims to have {size} bytes")


def constants_of(elf: ElfFile) -> bytes:
    """A file's constants, with its code only if the linker has not kept them apart."""
    if section := elf.section(".rodata"):
        return elf.read(section.offset, section.size)
    fixed = (segment for segment in elf.header.loads if not segment.flags & WRITABLE)
    return b"".join(elf.read(segment.offset, segment.file_size) for segment in fixed)
