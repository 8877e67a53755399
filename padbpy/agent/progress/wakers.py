"""What could end a rank's wait, other than another rank: a timer, signal, thread or process.

/proc says which signals are caught, but not by whom. Libraries catch a few in every program, and
those count only if the program's own code may have taken them over.
"""

from __future__ import annotations

import contextlib
import re
import signal
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from padbpy.agent.capture import files
from padbpy.agent.capture.code import code_of, is_unbound, read_pointer
from padbpy.agent.capture.images import Image
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.progress.partners import Neighbourhood
from padbpy.agent.progress.threads import ThreadHistory
from padbpy.runtimes import is_runtime


def _numbers(names: str) -> frozenset[int]:
    return frozenset(signal.Signals[f"SIG{name}"] for name in names.split())


OF_TIMERS = _numbers("ALRM VTALRM PROF")
_EVERY = frozenset(range(1, 65))
# A process brings the first kind on itself, which one that waits cannot. The second only tell of
# a child or the terminal, and two are the C library's own.
_NO_WAKING = _numbers("ILL TRAP ABRT BUS FPE SEGV SYS XFSZ PIPE")
_NO_WAKING |= _numbers("CHLD CONT TSTP TTIN TTOU WINCH") | {32, 33}
_OF_LIBRARIES = {
    r"/(lib)?python[\d.]*\w?(\.so[.\d]*)?$": _numbers("INT"),
    r"/lib(gfortran|ifcore)": _numbers("QUIT XCPU"),
    r"/libucs[-.]": _numbers("HUP"),
    r"/lib(mpich|mpi\.so\.12|mpi_(cray|gnu|intel|nvidia|aocc))": _numbers("USR1"),
    r"/lib(fabric|infinipath|psm|ifcore)": _numbers("INT TERM"),
}
_SETTERS = ("signal", "sigaction", "sigset", "bsd_signal", "sysv_signal", "__sysv_signal")
_FORTRAN_SETTERS = tuple(f"_gfortran_signal_{kind}" for kind in ("sub", "func"))


def caught(target: Target) -> tuple[frozenset[int], frozenset[int]]:
    """Those that no library accounts for, and those that one does."""
    numbers = in_mask(int(procfs.status(target.pid)["SigCgt"], 16))
    shared = {
        number
        for pattern, usual in _OF_LIBRARIES.items()
        if usual & numbers and any(target.maps.matching(pattern))
        for number in usual & numbers
    }
    return numbers - shared, frozenset(shared)


def in_mask(mask: int) -> frozenset[int]:
    """The signals of a kernel's set that could wake a program."""
    return frozenset(number for number in _EVERY if mask >> number - 1 & 1) - _NO_WAKING


def name(number: int) -> str:
    real_time = number >= signal.SIGRTMIN
    return f"SIGRTMIN+{number - signal.SIGRTMIN}" if real_time else signal.Signals(number).name


def may_be_set(target: Target, images: Iterable[tuple[Image, int]]) -> set[int]:
    """The signals whose handlers these images, each with its bias, may have set."""
    found: set[int] = set()
    for image, bias in images:
        if any(map(image.elf.symbol, _SETTERS)):
            return set(_EVERY)  # it is linked statically
        for slot, (function, _) in image.elf.imports.items():
            if function in _SETTERS + _FORTRAN_SETTERS and not _never_called(target, slot + bias):
                found |= _first_arguments(image, slot) if function in _SETTERS else _EVERY
    return found


def _never_called(target: Target, slot: int) -> bool:
    address = read_pointer(target, slot)
    return bool(address and is_unbound(target, address))


@cache
def _first_arguments(image: Image, slot: int) -> frozenset[int]:
    """Of the calls through a GOT slot. Every signal, unless each call plainly names one."""
    code = code_of(image)
    linkage = code.decoder.linkage
    return (linkage.first_arguments(code, slot) if linkage else None) or _EVERY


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
        self, target: Target, records: Sequence[ThreadHistory], near: Neighbourhood, *, listed: bool
    ) -> None:
        """`listed`: its communicators were read, so the verdict sees any to another launch."""
        self._target, self._records, self._near, self._listed = target, records, near, listed

    def of_wait_in_mpi(self, blocked: Sequence[ThreadHistory]) -> Iterator[Waker]:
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

    def timers(self, blocked: Sequence[ThreadHistory]) -> Iterator[Waker]:
        """alarm and setitimer leave no trace but the program's heed of their signal."""
        with contextlib.suppress(FileNotFoundError):
            if re.search(rb"notify: (?!none)", procfs.read(f"/proc/{self._target.pid}/timers")):
                yield Waker("a POSIX timer", timed=True)
        heeded = set() if self._holds_python_up() else set(caught(self._target)[0])
        for record in blocked:
            if record.sleep and record.sleep.syscall == "rt_sigtimedwait":
                with contextlib.suppress(Unreadable):
                    mask = self._target.memory().pointer(record.sleep.arguments[0])
                    heeded |= in_mask(mask)
        if not all(map(self._parked, blocked)):
            if any(map(_ARMED.search, self._descriptions("timerfd"))):
                yield Waker("a timerfd", timed=True)
            for mask_text in _SIGNAL_MASK.findall(b"".join(self._descriptions("signalfd"))):
                heeded |= in_mask(int(mask_text, 16))
        for number in sorted(heeded & OF_TIMERS):
            yield Waker(f"a timer that sends it {name(number)}", timed=True)

    def _parked(self, record: ThreadHistory) -> bool:
        """Whether only another thread or a handler can wake it, as in an idle pool."""
        sleep = record.sleep
        if not sleep or sleep.syscall != "futex":
            return False
        mapping = self._target.maps.at(sleep.arguments[0])
        return bool(mapping and "s" not in mapping.permissions)

    def _handlers(self) -> list[str]:
        own, shared = caught(self._target)
        if own or not shared:
            return [f"its handler for {name(number)}" for number in sorted(own)]
        in_python = not self._holds_python_up() and self._script_has(_PYTHON_SETS_HANDLERS)
        taken_over = in_python or shared & may_be_set(self._target, self._images())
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
                text = files.read(self._target, path, _LARGEST_SCRIPT)
                if text is None or pattern.search(text):
                    return True
        return False

    def _descriptions(self, kind: str) -> Iterator[bytes]:
        pid = self._target.pid
        for number, file in procfs.descriptors(pid).items():
            if file == f"anon_inode:[{kind}]":
                with contextlib.suppress(FileNotFoundError):
                    yield procfs.read(f"/proc/{pid}/fdinfo/{number}")
