"""What could end a rank's wait, other than another rank: a timer, signal, thread or process."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from padbpy.agent import procfs, unchanged
from padbpy.agent.images import Image
from padbpy.agent.memory import Unreadable
from padbpy.agent.progress import handlers
from padbpy.agent.progress.partners import Neighbourhood
from padbpy.agent.progress.record import Record
from padbpy.agent.target import Target
from padbpy.model.stack import is_runtime

_CONNECTING = ("spawn", "spawn_multiple", "connect", "accept", "join", "get_parent")
_PYTHON_CONNECTS = re.compile(rb"\.(Spawn\w*|Connect|Accept|Join|Get_parent)\b")
_PYTHON_SETS_HANDLERS = re.compile(rb"signal\(|add_signal_handler\(")
_LARGEST_SCRIPT = 512 << 10
_ARMED = re.compile(rb"it_value: \((?!0, 0\))")
_SIGNAL_MASK = re.compile(rb"sigmask:\s*(\w+)")


class Waker(NamedTuple):
    what: str
    timed: bool = False  # it needs only time, and nobody from outside


class Wakers:
    """For one rank. `records` are its program's own threads, the main one first."""

    def __init__(
        self, target: Target, records: Sequence[Record], near: Neighbourhood, *, listed: bool
    ) -> None:
        """`listed`: its communicators were read, so the verdict sees any to another launch."""
        self._target, self._records, self._near, self._listed = target, records, near, listed

    def of_wait_in_mpi(self, blocked: Sequence[Record]) -> Iterator[Waker]:
        """`blocked` are the threads that sleep with no time limit."""
        yield from self.timers(blocked)
        tids = [record.thread.tid for record in blocked if not self._parked(record)]
        ways_in = [f"thread {tid}, which waits for input" for tid in tids]
        ways_in += self._handlers()
        # A child that is not idle may well be what the program has left a way in for.
        yield from (child._replace(timed=bool(ways_in)) for child in self.children())
        yield from map(Waker, ways_in)
        if not self._listed and self._may_connect():
            yield Waker("a process that it spawned or connected to")

    def children(self) -> Iterator[Waker]:
        if child := self._near.lively_descendant(self._target.pid):
            yield Waker(f"its child {self._near.name(child)}")

    def timers(self, blocked: Sequence[Record]) -> Iterator[Waker]:
        """alarm and setitimer leave no trace but the program's heed of their signal."""
        with contextlib.suppress(FileNotFoundError):
            if re.search(rb"notify: (?!none)", procfs.read(f"/proc/{self._target.pid}/timers")):
                yield Waker("a POSIX timer", timed=True)
        heeded = set() if self._holds_python_up() else set(handlers.caught(self._target)[0])
        for record in blocked:
            if record.sleep and record.sleep.syscall == "rt_sigtimedwait":
                with contextlib.suppress(Unreadable):
                    mask = self._target.memory().pointer(record.sleep.arguments[0])
                    heeded |= handlers.in_mask(mask)
        if not all(map(self._parked, blocked)):
            if any(map(_ARMED.search, self._descriptions("timerfd"))):
                yield Waker("a timerfd", timed=True)
            for mask_text in _SIGNAL_MASK.findall(b"".join(self._descriptions("signalfd"))):
                heeded |= handlers.in_mask(int(mask_text, 16))
        for number in sorted(heeded & handlers.OF_TIMERS):
            yield Waker(f"a timer that sends it {handlers.name(number)}", timed=True)

    def _parked(self, record: Record) -> bool:
        """Whether only another thread or a handler can wake it, as in an idle pool."""
        sleep = record.sleep
        if not sleep or sleep.syscall != "futex":
            return False
        mapping = self._target.maps.at(sleep.arguments[0])
        return bool(mapping and "s" not in mapping.permissions)

    def _handlers(self) -> list[str]:
        own, shared = handlers.caught(self._target)
        if own or not shared:
            return [f"its handler for {handlers.name(number)}" for number in sorted(own)]
        in_python = not self._holds_python_up() and self._script_has(_PYTHON_SETS_HANDLERS)
        taken_over = in_python or shared & handlers.may_be_set(self._target, self._images())
        return ["a signal handler that the program may have set"] if taken_over else []

    def _holds_python_up(self) -> bool:
        """Python runs handlers in its main thread, and not until that has left MPI."""
        main = self._records[0]
        blocked = main.in_mpi and not any(one.polling for one in main.glimpses)
        return blocked and any(frame.language for frame in main.thread.frames or ())

    def _may_connect(self) -> bool:
        names = {name for image, _ in self._images() for name, _ in image.elf.imports.values()}
        bare = {name.lower().rstrip("_").removesuffix("_f08") for name in names}
        imported = any(f"mpi_comm_{ending}" in bare for ending in _CONNECTING)
        return imported or self._script_has(_PYTHON_CONNECTS)

    def _images(self) -> set[tuple[Image, int]]:
        """The program and the libraries on its stacks, without mpi4py, which imports all of MPI."""
        looks = (look for record in self._records for look in record.glimpses[:1])
        found = {(step.image, step.bias) for look in looks for step in look.steps if step.image}
        return {one for one in found if not (is_runtime(one[0].name) or one[0].name[:4] == "MPI.")}

    def _script_has(self, pattern: re.Pattern[bytes]) -> bool:
        """Whether the source of a Python frame does, outside the interpreter's own library."""
        frames = (frame for record in self._records for frame in record.thread.frames or ())
        paths = {frame.path for frame in frames if frame.language and frame.path}
        for path in paths:
            if not re.search(r"/lib(64)?/python[\d.]+/(?!\w+-packages/)|^<frozen", path):
                text = unchanged.read(self._target, path, _LARGEST_SCRIPT)
                if text is None or pattern.search(text):
                    return True
        return False

    def _descriptions(self, kind: str) -> Iterator[bytes]:
        pid = self._target.pid
        for number, file in procfs.descriptors(pid).items():
            if file == f"anon_inode:[{kind}]":
                with contextlib.suppress(FileNotFoundError):
                    yield procfs.read(f"/proc/{pid}/fdinfo/{number}")
