"""One rank's stacks, queues and MPI calls, as they were at one instant.

Which pages matter is only known by reading. So a read that strays outside the copy is followed
by another look, which copies those pages too.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import field
from functools import partial
from typing import TYPE_CHECKING, Callable, NamedTuple, Optional, TypeVar

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.copies import STACK_BYTES, Capture
from padbpy.agent.capture.hold import head_start
from padbpy.agent.capture.memory import PAGE
from padbpy.agent.capture.passive import STARVED, HeadStart
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.pytorch import TorchRanks
from padbpy.agent.linux import ages, timeout
from padbpy.agent.linux.timeout import Turns
from padbpy.agent.mpi.calls.finder import CallFinder
from padbpy.agent.mpi.waits import walked
from padbpy.agent.stacks.libdw import Handles
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.python import PythonStacks
from padbpy.agent.stacks.unwind import Step, Unwinder, Walk
from padbpy.lazy import dataclass
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.stack import Thread
from padbpy.runtimes.packages import needs_gdb

if TYPE_CHECKING:
    from padbpy.agent.mpi.readers import QueueReaders

Holder = Callable[
    [Target, Iterable[int], Collection[int], Optional[Collection[int]], Optional[HeadStart]],
    Capture,
]
_Result = TypeVar("_Result")

_MOST_LOOKS = 4
_EARLY_LOOKS = 2  # that may give way to other ranks, which parts the two copies of their pages
_MOST_AHEAD, _AHEAD_A_PROCESSOR = 16, 4  # ranks; perf may lock seven samples for each processor
_FEW_THREADS = 16  # a further look at a rank with more is only at those that need it
_MOST_QUEUE_PAGES = 2048  # 8 MB, a few milliseconds of copying


class Reading(NamedTuple):
    """Queues as read from the running process, and the pages that it took."""

    queues: Queues
    pages: set[int]


class Examination(NamedTuple):
    """What was read from the last look at a rank."""

    capture: Capture
    walks: list[Walk]  # one for each thread of the capture, if there was an unwinder
    queues: Queues | None
    calls: dict[int, MpiCall]  # by tid


def read_running(target: Target, readers: QueueReaders) -> Reading:
    memory = target.memory()
    return Reading(readers.read(target, memory), memory.used)


def confirm(target: Target, readers: QueueReaders, reading: Reading) -> Queues:
    """For a process with no capture to read: believe what reads the same twice running."""
    queues = reading.queues
    for _ in range(_MOST_LOOKS):
        previous, queues = queues, read_running(target, readers).queues
        if queues == previous:
            return queues
    return Queues.unknown("they changed each time that they were read", queues.library)


def examine(
    target: Target,
    holder: Holder,
    unwinder: Unwinder | None,
    readers: QueueReaders | None,
    reading: Reading | None,
    insist: Collection[int] = (),
    only: Collection[int] | None = None,
) -> Examination:
    """Copy the rank and read the copy. `insist` has resting threads to stop all the same.

    With `only`, the other threads are not read, and the answer leaves them out.
    """
    return timeout.at_once(examining(target, holder, unwinder, readers, reading, insist, only))


def examining(
    target: Target,
    holder: Holder,
    unwinder: Unwinder | None,
    readers: QueueReaders | None,
    reading: Reading | None,
    insist: Collection[int] = (),
    only: Collection[int] | None = None,
    *,
    give_way: bool = False,
) -> Turns[Examination]:
    """As `examine`. With `give_way` it yields as it awaits a sample, if the rank seems still."""
    copy_queues = reading is not None and 0 < len(reading.pages) <= _MOST_QUEUE_PAGES
    pages = set(reading.pages) if reading and copy_queues else set()
    insist = set(insist)
    finder = CallFinder(target, readers if reading else None, reading.queues if reading else None)
    look: _Look | None = None
    for count in range(_MOST_LOOKS):
        early = give_way and count < _EARLY_LOOKS
        capture = yield from _hold(holder, target, pages, insist, only, give_way=early)
        queues, again = None, False
        walks, wanted = _walk_all(target, capture, unwinder, pages, insist)
        latest = _Look(capture, walks, only)
        look = _joined(look, latest) if look else latest
        if readers and copy_queues:
            memory = capture.memory(target)
            with walked(look.walks if look.only is None else ()):
                queues = memory.steadily(partial(readers.read, target))
            again = queues is None
            pages |= memory.live
        finder.look(capture, walks, queues)
        again |= finder.again or bool(wanted)
        pages |= finder.pages
        # A stack that seems corrupt may only have entered a library that was loaded just now.
        short = {copy.tid for copy, walk in zip(capture.threads, walks) if walk.incomplete}
        stale = (wanted or short) and target.refresh()
        if not (again or stale):
            break
        give_way &= not wanted and bool(reading and queues == reading.queues)
        if len(walks) > _FEW_THREADS:
            only = {*wanted, *finder.calls, *(short if stale else ())}
    if readers and reading and queues is None:
        queues = confirm(target, readers, reading)
    assert look
    return Examination(look.capture, list(map(_only_copied, look.walks)), queues, finder.calls)


def _hold(
    holder: Holder,
    target: Target,
    pages: set[int],
    insist: set[int],
    only: Collection[int] | None,
    *,
    give_way: bool,
) -> Turns[Capture]:
    """A thread that is stopped for its registers keeps its age, as far as this agent goes."""
    begun = head_start(target, pages, only) if give_way else None
    try:
        if begun:
            yield
        rests = {tid: ages.rest_of(target.pid, tid) for tid in insist}
        capture = holder(target, pages, insist, only, begun)
    finally:
        if begun:
            begun.close()
    for copy in capture.threads:
        if (rest := rests.get(copy.tid)) and copy.state != "R" and not copy.spared:
            ages.excuse_stop(copy.tid, rest)
    return capture


def _walk_all(
    target: Target, capture: Capture, unwinder: Unwinder | None, pages: set[int], insist: set[int]
) -> tuple[list[Walk], set[int]]:
    """Each thread's walk, and those to look at again. Adds to `pages` and `insist` for that."""
    if not unwinder:
        return [], set()
    walks, wanted = [], set()
    for thread in capture.threads:
        memory = capture.memory(target)
        walks.append(walk := unwinder.walk(target, thread, memory))
        if walk.copied is not None:
            pages |= memory.used | _stack_pages(walk)
        if needs_stop := walk.lacks_registers and thread.may_stop:
            insist.add(thread.tid)
        if walk.copied is not None or needs_stop or thread.spared == STARVED:
            wanted.add(thread.tid)
    return walks, wanted


class _Look(NamedTuple):
    capture: Capture
    walks: list[Walk]
    only: Collection[int] | None


def _joined(earlier: _Look, later: _Look) -> _Look:
    """The later look, with the threads that it left out as the earlier one found them."""
    if later.only is None or later.only == earlier.only:
        return later
    old, new = earlier.capture, later.capture
    pages = {**old.pages, **new.pages}
    changed = {at: page for at, page in old.earlier.items() if at not in new.pages} | new.earlier
    found = {copy.tid: (copy, walk) for copy, walk in zip(new.threads, later.walks)}
    pairs = []
    for copy, walk in zip(old.threads, earlier.walks):
        if copy.tid in found:
            pairs.append(found[copy.tid])
        elif copy.tid not in later.only:
            pairs.append((copy, walk))
            # Its stack must stay that of the same instant as its registers.
            for at in _stack_pages(walk) & old.pages.keys() & new.pages.keys():
                pages[at] = old.pages[at]
                changed[at] = old.earlier.get(at, old.pages[at])
    threads = tuple(copy for copy, _ in pairs)
    capture = Capture(threads, pages, changed, new.refusal or old.refusal)
    return _Look(capture, [walk for _, walk in pairs], earlier.only)


def _stack_pages(walk: Walk) -> set[int]:
    """Those that hold the frames' variables, of which a sample has only the nearest."""
    assert NATIVE
    if not walk.steps:
        return set()
    low, high = (walk.steps[index].registers[NATIVE.sp] for index in (0, -1))
    return set(range(low - low % PAGE, min(high, low + STACK_BYTES), PAGE))


def _only_copied(walk: Walk) -> Walk:
    if walk.copied is None:
        return walk
    return Walk(walk.steps[: walk.copied], "the outer frames changed each time they were read")


@dataclass
class InspectedRanks:
    """The ranks of the latest `Inspect`, and the means to look at them again."""

    handles: Handles
    namer: Namer
    unwinder: Unwinder | None
    holder: Holder
    patience: float  # the seconds for which one rank may hold up the others; it follows `timeout`
    python: PythonStacks = field(default_factory=lambda: PythonStacks(()))
    torch: TorchRanks = field(default_factory=TorchRanks)
    # By pid, for those that could be opened.
    targets: dict[int, Target] = field(default_factory=dict)
    seen: dict[int, Examination] = field(default_factory=dict)
    threads: dict[int, tuple[Thread, ...]] = field(default_factory=dict)  # as they were reported

    @property
    def ahead(self) -> int:
        """How many ranks may await their samples together. None need, if each has a processor."""
        processors = os.cpu_count() or 1
        sharing = (len(self.targets) - 1) // processors
        return min(2 * sharing, _AHEAD_A_PROCESSOR * processors, _MOST_AHEAD)

    def in_turns(
        self,
        work: Callable[[int], Turns[_Result]],
        pids: Iterable[int],
        deadline: float,
        linger: float = 0.0,
    ) -> dict[int, _Result | Exception]:
        """By pid, what came of work that looks at each rank by `examining`."""
        return timeout.in_turns(work, pids, deadline, self.patience, self.ahead, linger)

    def examining(
        self,
        pid: int,
        readers: QueueReaders | None = None,
        reading: Reading | None = None,
        insist: Collection[int] = (),
        only: Collection[int] | None = None,
    ) -> Turns[Examination]:
        means = (self.targets[pid], self.holder, self.unwinder, readers, reading)
        return examining(*means, insist, only, give_way=self.ahead > 0)

    def needs_gdb(self, pid: int) -> bool:
        """Whether a rank has compiled frames whose variables could be shown."""
        return any(needs_gdb(thread.frames or ()) for thread in self.threads.get(pid, ()))

    def steps(self) -> Iterator[Step]:
        """Every frame of every stack."""
        return (step for seen in self.seen.values() for walk in seen.walks for step in walk.steps)
