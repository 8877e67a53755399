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

from padbpy.agent.capture.code import code_of, is_unbound, read_pointer
from padbpy.agent.capture.images import Image
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.progress.partners import NodeProcesses
from padbpy.agent.progress.threads import ThreadHistory
from padbpy.agent.stacks.scripts import read_script
from padbpy.runtimes import LIBRARY_SIGNALS, RUNTIMES, hosts_runtime, is_binding, is_runtime


def _numbers(names: str) -> frozenset[int]:
    return frozenset(signal.Signals[f"SIG{name}"] for name in names.split())


_OF_TIMERS = _numbers("ALRM VTALRM PROF")
_EVERY = frozenset(range(1, 65))
# A process brings the first kind on itself, which one that waits cannot. The second only tell of
# a child or the terminal, and two are the C library's own.
_NO_WAKING = _numbers("ILL TRAP ABRT BUS FPE SEGV SYS XFSZ PIPE")
_NO_WAKING |= _numbers("CHLD CONT TSTP TTIN TTOU WINCH") | {32, 33}
_SETTERS = ("signal", "sigaction", "sigset", "bsd_signal", "sysv_signal", "__sysv_signal")
_FORTRAN_SETTERS = ("_gfortran_signal_sub", "_gfortran_signal_func")
_RUNTIMES_OWN = (is_runtime, is_binding, hosts_runtime)
_PYTHON_SETS_HANDLERS = r"signal\(|add_signal_handler\("
_PYTHONS_OWN = r"/lib(64)?/python[\d.]+/(?!\w+-packages/)|^<frozen"
_ARMED = rb"it_value: \((?!0, 0\))"
_SIGNAL_MASK = rb"sigmask:\s*(\w+)"


class Waker(NamedTuple):
    what: str
    timed: bool = False  # it needs only time, and nobody from outside
    seconds: int | None = None  # for which a thread has waited for it


class Wakers:
    """For one rank. Each `blocked` is a list of its threads that sleep with no time limit."""

    def __init__(
        self, target: Target, own: Sequence[ThreadHistory], near: NodeProcesses, *, listed: bool
    ) -> None:
        """`own` are the program's threads, the main one first.

        `listed`: its communicators were read, so the verdict sees any to another launch.
        """
        self._target, self._threads, self._near, self._listed = target, own, near, listed

    def of_wait_in_call(self, blocked: Sequence[ThreadHistory]) -> Iterator[Waker]:
        """All that could make a rank send something while it waits for other ranks."""
        yield from self.timers(blocked)
        ways_in = [_listener(history) for history in blocked if not self._parked(history)]
        ways_in += map(Waker, self._handlers())
        # A child that is not idle may well be what the program has left a way in for.
        yield from (child._replace(timed=bool(ways_in)) for child in self.children())
        yield from sorted(ways_in, key=lambda way: (way.seconds is None, way.seconds))
        if not self._listed and self._may_connect():
            yield Waker("a process that it spawned or connected to")

    def children(self) -> Iterator[Waker]:
        if child := self._near.lively_descendant(self._target.pid):
            yield Waker(f"its child {self._near.name(child)}")

    def timers(self, blocked: Sequence[ThreadHistory]) -> Iterator[Waker]:
        with contextlib.suppress(FileNotFoundError):
            if re.search(rb"notify: (?!none)", procfs.read(f"/proc/{self._target.pid}/timers")):
                yield Waker("a POSIX timer", timed=True)
        # A descriptor can wake only a thread that may be waiting on it.
        on_descriptors = not all(map(self._parked, blocked))
        if on_descriptors and any(re.search(_ARMED, info) for info in self._fdinfo("timerfd")):
            yield Waker("a timerfd", timed=True)
        # alarm and setitimer leave no trace, except that the program expects their signal.
        expected = self._handled() | self._in_sigwait(blocked)
        if on_descriptors:
            expected |= self._in_signalfds()
        for number in sorted(expected & _OF_TIMERS):
            yield Waker(f"a timer that sends it {_name(number)}", timed=True)

    def _handled(self) -> frozenset[int]:
        return frozenset() if self._holds_python_up() else _caught(self._target)[0]

    def _in_sigwait(self, blocked: Sequence[ThreadHistory]) -> frozenset[int]:
        mask = 0
        for history in blocked:
            if history.sleep and history.sleep.syscall == "rt_sigtimedwait":
                with contextlib.suppress(Unreadable):
                    mask |= self._target.memory().pointer(history.sleep.arguments[0])
        return _in_mask(mask)

    def _in_signalfds(self) -> set[int]:
        masks = re.findall(_SIGNAL_MASK, b"".join(self._fdinfo("signalfd")))
        return {number for mask in masks for number in _in_mask(int(mask, 16))}

    def _parked(self, history: ThreadHistory) -> bool:
        """Whether only another thread or a handler can wake it, as in an idle pool."""
        sleep = history.sleep
        if not sleep or sleep.syscall != "futex":
            return False
        mapping = self._target.maps.at(sleep.arguments[0])
        return bool(mapping and "s" not in mapping.permissions)

    def _handlers(self) -> list[str]:
        """A signal that a library catches counts only if the program may have taken it over."""
        own, shared = _caught(self._target)
        if own or not shared:
            return [f"its handler for {_name(number)}" for number in sorted(own)]
        in_python = not self._holds_python_up() and self._script_has(_PYTHON_SETS_HANDLERS)
        replaced = in_python or shared & _may_be_set(self._target, self._images())
        return ["a signal handler that the program may have set"] if replaced else []

    def _holds_python_up(self) -> bool:
        """Python runs handlers in its main thread, and not until that has left its call."""
        main = self._threads[0]
        blocked = main.in_call and not any(sample.polling for sample in main.samples)
        return blocked and any(frame.language for frame in main.thread.frames or ())

    def _may_connect(self) -> bool:
        """Whether the program has the means to reach processes outside its launch."""
        names = {name for image, _ in self._images() for name, _ in image.elf.imports.values()}
        return any(
            any(re.fullmatch(runtime.connects, name) for name in names)
            or self._script_has(runtime.connects_in_python)
            for runtime in RUNTIMES
        )

    def _images(self) -> set[tuple[Image, int]]:
        """The program and the libraries of its own that are on its stacks, each with its bias."""
        samples = (sample for history in self._threads for sample in history.samples[:1])
        steps = (step for sample in samples for step in sample.steps)
        return {
            (step.image, step.bias)
            for step in steps
            if step.image and not any(test(step.image.name) for test in _RUNTIMES_OWN)
        }

    def _script_has(self, pattern: str) -> bool:
        """Whether the source of one of the program's Python frames matches, or cannot be read."""
        frames = (frame for history in self._threads for frame in history.thread.frames or ())
        for path in {frame.path for frame in frames if frame.language and frame.path}:
            if not re.search(_PYTHONS_OWN, path):
                text = read_script(self._target, path)
                if text is None or re.search(pattern.encode(), text):
                    return True
        return False

    def _fdinfo(self, kind: str) -> Iterator[bytes]:
        pid = self._target.pid
        for number, file in procfs.descriptors(pid).items():
            if file == f"anon_inode:[{kind}]":
                with contextlib.suppress(FileNotFoundError):
                    yield procfs.read(f"/proc/{pid}/fdinfo/{number}")


def _listener(history: ThreadHistory) -> Waker:
    """A thread that waits for the outside world."""
    wait = history.thread.wait
    what = "a lock" if wait and wait.syscall in ("flock", "fcntl", "futex") else "input"
    where = f" on {wait.file}" if wait and history.is_on_file else ""
    age = int(history.age or 0)
    return Waker(f"thread {history.thread.tid}, which waits for {what}{where}", seconds=age)


def _caught(target: Target) -> tuple[frozenset[int], frozenset[int]]:
    """The caught signals that no library accounts for, and those that one does."""
    numbers = _in_mask(int(procfs.status(target.pid)["SigCgt"], 16))
    shared = {
        number
        for path, names in LIBRARY_SIGNALS.items()
        if (usual := _numbers(names) & numbers) and any(target.maps.matching(path))
        for number in usual
    }
    return numbers - shared, frozenset(shared)


def _in_mask(mask: int) -> frozenset[int]:
    """The signals of a kernel's set that could wake a program."""
    return frozenset(number for number in _EVERY if mask >> number - 1 & 1) - _NO_WAKING


def _name(number: int) -> str:
    real_time = number >= signal.SIGRTMIN
    return f"SIGRTMIN+{number - signal.SIGRTMIN}" if real_time else signal.Signals(number).name


def _may_be_set(target: Target, images: Iterable[tuple[Image, int]]) -> set[int]:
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
