"""A profile's stacks as a reader wants them: one tree over ranks and time, and the top functions.

A share is of the time of the ranks that were asked about, each of which counts alike.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import NamedTuple

from padbpy import stacks
from padbpy.lazy import dataclass
from padbpy.model.profile import IN_KERNEL, Profile, RankProfile, SampledStack
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame
from padbpy.runtimes.packages import is_glue, origin
from padbpy.text import terminal, words
from padbpy.text.names import short

UNREAD = Frame("<not read>", None, None, None)
_STARTS = ("main", "start_thread")


class Path(NamedTuple):
    """A sampled stack, trimmed."""

    frames: tuple[Frame, ...]  # outermost first; the last is the call, if it waits
    call: str | None
    own: Frame | None  # the innermost line that the user wrote, or else the best stand-in
    callee: str | None  # the function, not the user's, that this is in a call of


@dataclass
class Node:
    """A function under its callers."""

    frame: Frame | None  # None at the root; it has no line
    waits: bool = False  # it is a call that waits for other ranks
    share: float = 0
    children: dict[tuple[Frame, bool], Node] = field(default_factory=dict)

    def ordered(self) -> list[Node]:
        return sorted(self.children.values(), key=lambda node: -node.share)


@dataclass
class Hotspot:
    """A function of the user's, for the time outside waits in which it was the innermost such."""

    frame: Frame  # it has no line
    share: float = 0
    lines: dict[tuple[str | None, int | None], float] = field(
        default_factory=lambda: defaultdict(float)
    )
    callees: dict[str | None, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def place(self) -> tuple[str | None, int | None]:
        """The file and line of its busiest."""
        return max(self.lines, key=self.lines.__getitem__)

    @property
    def callee(self) -> str | None:
        """If most of its time goes to one function that is not the user's."""
        return next((name for name, share in self.callees.items() if 2 * share > self.share), None)


class CallTree:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile

    @cached_property
    def paths(self) -> list[Path]:
        """One for each of the profile's stacks."""
        return [_path(self.profile, stack) for stack in self.profile.stacks]

    def shares(self, ranks: Sequence[RankProfile]) -> Iterator[tuple[Path, float]]:
        """Each path at which some of these ranks were, with the time when they were not read."""
        totals: dict[int, float] = defaultdict(float)
        for rank in ranks:
            for number, share in zip(rank.stacks, rank.shares):
                totals[number] += share
        yield from ((self.paths[number], total / len(ranks)) for number, total in totals.items())
        if unread := sum(rank.unread for rank in ranks):
            yield Path((UNREAD,), None, None, None), unread / len(ranks)

    def merged(self, ranks: Sequence[RankProfile]) -> Node:
        root = Node(None)
        for path, share in self.shares(ranks):
            node = root
            node.share += share
            for depth, frame in enumerate(map(_function, path.frames), 1):
                key = frame, bool(path.call) and depth == len(path.frames)
                node = node.children.setdefault(key, Node(*key))
                node.share += share
        return root

    def hotspots(self, ranks: Sequence[RankProfile]) -> list[Hotspot]:
        """The busiest first."""
        found: dict[Frame, Hotspot] = {}
        for path, share in self.shares(ranks):
            if path.own and not path.call:
                spot = found.setdefault(function := _function(path.own), Hotspot(function))
                spot.share += share
                spot.lines[path.own.file, path.own.line] += share
                spot.callees[path.callee] += share
        return sorted(found.values(), key=lambda spot: -spot.share)


def name(frame: Frame) -> str:
    """A Python function has its file, since every script has a `<module>`."""
    if not frame.function:
        return f"?? in {words.address(frame)}"
    return f"{frame.function} ({frame.file})" if frame.language else short(frame.function)


def folded(snapshots: Iterable[Snapshot]) -> Iterator[str]:
    """Lines of `outer;inner COUNT`, in milliseconds over all ranks."""
    profiled = [(snapshot, snapshot.profile) for snapshot in snapshots if snapshot.profile]
    totals: dict[str, float] = defaultdict(float)
    for snapshot, profile in profiled:
        launch = f" launch {snapshot.launch.id}" if snapshot.launch else ""
        top = [f"job {snapshot.job.id}{launch}"] if profiled[1:] else []
        for path, share in CallTree(profile).shares(profile.ranks):
            names = (text.replace(";", ":") for text in (*top, *map(name, path.frames)))
            totals[";".join(names)] += 1000 * share * profile.seconds * len(profile.ranks)
    lines = ((terminal.printable(stack), round(count)) for stack, count in sorted(totals.items()))
    return (f"{stack} {count}" for stack, count in lines if count)


def _path(profile: Profile, stack: SampledStack) -> Path:
    inner = [profile.frames[number] for number in stack.frames]
    in_kernel = inner[:1] == [IN_KERNEL]
    frames = stacks.from_script(stacks.from_main(inner[in_kernel:][::-1], _STARTS))
    frames = stacks.with_folders(stacks.without_ends(frames), frames[::-1])
    own = stacks.own_frame(frames[::-1])
    callee = _callee(frames, own) or (IN_KERNEL.function if in_kernel else None)
    kept = [frame for frame in frames if frame is own or not _is_noise(frame, stack.call)]
    last = [Frame(stack.call, None, None, None)] if stack.call else [IN_KERNEL] * in_kernel
    return Path(
        (*kept, *last) or (UNREAD,), stack.call, own or (IN_KERNEL if in_kernel else None), callee
    )


def _callee(frames: Sequence[Frame], own: Frame | None) -> str | None:
    if not own:
        return None
    within = frames[max(index for index, frame in enumerate(frames) if frame is own) + 1 :]
    named = (short(frame.function) for frame in within if frame.function and not is_glue(frame))
    return stacks.library_call(frames[::-1]) or next(named, None)


def _is_noise(frame: Frame, call: str | None) -> bool:
    """A library's frame that only passes a call on, or that the wait is named after."""
    foreign = origin(frame) in ("system", "library")
    return foreign and (is_glue(frame) or (call is not None and frame.function == call))


def _function(frame: Frame) -> Frame:
    """A compiled function's file is that of a line, which may be from a header."""
    file = frame.file if frame.language else None
    return replace(
        frame, line=None, path=frame.path if frame.language else None, file=file, inlined=False
    )
