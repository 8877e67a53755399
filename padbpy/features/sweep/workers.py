"""Running tasks side by side, each in a process of its own.

A process, unlike a thread, can be ended at its deadline, takes its crashes and its memory with it,
and shares none of the transports' state. The caller must have no other threads.
"""

from __future__ import annotations

import contextlib
import logging
import math
import os
import pickle
import selectors
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Callable, Generic, NoReturn, TypeVar

from padbpy.agent.linux import limits
from padbpy.config.settings import Settings
from padbpy.errors import PadbError
from padbpy.launch import progress
from padbpy.lazy import dataclass
from padbpy.model.job import Missing

T = TypeVar("T")

# By default sshd drops logins at random once ten are in progress.
MOST_ON_A_HOST = 8
_PARTING_SECONDS = 4.0  # for a worker to hang up on its agents
_REDRAW_SECONDS = 0.5
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CONNECTED = b"."  # with which no pickle starts
_BUG = "this is a bug in padbpy; --debug=verbose shows where"


@dataclass(frozen=True)
class Task(Generic[T]):
    name: str
    # It is given a function to call once its logins are over. Its result must pickle.
    work: Callable[[Callable[[], object]], T]
    seconds: float
    hosts: tuple[str, ...] = ()  # on which it starts agents
    logins: int = 0  # the most that it has in progress at once, of `fanout`


def side_by_side(tasks: Sequence[Task[T]], settings: Settings) -> list[T | Missing]:
    """Each task's result, or why it has none. They start in order, as far as the limits allow."""
    with contextlib.closing(_Pool(tasks, settings)) as pool:
        return pool.run()


@dataclass
class _Worker:
    index: int
    pid: int
    pipe: int
    due: float  # when it is next to be pressed to end
    logins: int
    said: bytearray = field(default_factory=bytearray)
    signals: list[int] = field(default_factory=lambda: [signal.SIGTERM, signal.SIGKILL])


class _Pool(Generic[T]):
    def __init__(self, tasks: Sequence[Task[T]], settings: Settings) -> None:
        self._tasks, self._settings = tasks, settings
        self._queue = dict(enumerate(tasks))
        self._results: dict[int, T | Missing] = {}
        self._workers: dict[int, _Worker] = {}  # by pipe
        self._agents: Counter[str] = Counter()  # by host
        self._selector = selectors.PollSelector()  # which a worker does not share

    def run(self) -> list[T | Missing]:
        start = time.monotonic()
        while self._queue or self._workers:
            self._start_more()
            if (seconds := time.monotonic() - start) >= _REDRAW_SECONDS:
                names = " ".join(self._tasks[w.index].name for w in self._workers.values())
                done = f"{len(self._results):,} of {len(self._tasks):,} done"
                progress.show(f"Sweeping ({int(seconds)} s): {done}; waiting for {names}")
            self._listen()
        return [self._results[index] for index in range(len(self._tasks))]

    def close(self) -> None:
        """Workers are left only if padbpy is being ended."""
        progress.show("")
        for worker in list(self._workers.values()):
            self._press(worker)
        while self._workers:
            self._listen()

    def _start_more(self) -> None:
        while (index := self._next()) is not None:
            try:
                self._start(index)
            except OSError as error:
                if self._workers:  # one of which will make room
                    return
                reason = f"no process could be started to look at it: {error.strerror}"
                self._results[index] = Missing(None, None, reason, "see ulimit -a")
            del self._queue[index]

    def _next(self) -> int | None:
        count = len(self._workers)
        if not count:
            return next(iter(self._queue), None)
        # padbpy may be within a job's memory, and those that have started have yet to grow.
        if count >= self._settings.sweep_jobs or not limits.has_room(count * limits.ROOM_TO_START):
            return None
        free = self._settings.fanout - sum(worker.logins for worker in self._workers.values())
        full = {host for host, agents in self._agents.items() if agents >= MOST_ON_A_HOST}
        queued = self._queue.items()
        return next((i for i, t in queued if t.logins <= free and full.isdisjoint(t.hosts)), None)

    def _start(self, index: int) -> None:
        task = self._tasks[index]
        with _signals_held() as mask:
            reader, writer = os.pipe()
            try:
                if (pid := os.fork()) == 0:
                    _serve(task, writer, [reader, *self._workers], mask)
            except OSError:
                os.close(reader)
                raise
            finally:
                os.close(writer)
            due = time.monotonic() + task.seconds
            self._workers[reader] = _Worker(index, pid, reader, due, task.logins)
            self._selector.register(reader, selectors.EVENT_READ)
            self._agents.update(task.hosts)

    def _listen(self) -> None:
        """Wait a moment for news, and then see to the workers that are overdue."""
        for key, _ in self._selector.select(_REDRAW_SECONDS) if self._workers else ():
            worker = self._workers[key.fd]
            if data := os.read(key.fd, 1 << 16):
                worker.said += data
                worker.logins = 0
            else:
                self._forget(worker)
                self._results.setdefault(worker.index, _result_of(worker))
        for worker in [w for w in self._workers.values() if w.due <= time.monotonic()]:
            reason = f"the look at it did not end within {self._tasks[worker.index].seconds:g} s"
            remedy = "look at that job alone, or allow longer with -Otimeout="
            self._results.setdefault(worker.index, Missing(None, None, reason, remedy))
            self._press(worker)

    def _press(self, worker: _Worker) -> None:
        """Ask it to end; next time kill it; and then give up on it, as it may be in state D."""
        if worker.signals:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.pid, worker.signals.pop(0))
            worker.due = time.monotonic() + _PARTING_SECONDS
        else:
            self._forget(worker)

    def _forget(self, worker: _Worker) -> None:
        with _signals_held():
            del self._workers[worker.pipe]
            self._selector.unregister(worker.pipe)
            os.close(worker.pipe)
        self._agents.subtract(self._tasks[worker.index].hosts)


@contextlib.contextmanager
def _signals_held() -> Iterator[set[int]]:
    """So that Ctrl-C finds every worker on the list. Gives the mask that will be restored."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
    try:
        yield set(mask)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _result_of(worker: _Worker) -> T | Missing:
    """Of one that has closed its pipe, which it does by exiting."""
    status = 0
    with contextlib.suppress(ChildProcessError):  # whoever started padbpy may ignore SIGCHLD
        status = os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1])
    with contextlib.suppress(pickle.UnpicklingError, EOFError):
        result: T | Missing = pickle.loads(worker.said.lstrip(_CONNECTED))
        return result
    how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
    return Missing(None, None, f"the process that looked at it {how}", "look at that job alone")


def _serve(task: Task[T], pipe: int, inherited: list[int], mask: set[int]) -> NoReturn:
    """A worker's whole life. However it ends, its agents' input closes, and so they exit."""
    status = 1
    try:
        for descriptor in inherited:
            os.close(descriptor)
        progress.show_on(None)
        for number in _ENDING:
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _unwind)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # in case padbpy itself has been killed
        signal.alarm(math.ceil(task.seconds + 2 * _PARTING_SECONDS))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        with open(pipe, "wb", closefd=False) as stream:
            pickle.dump(_outcome(task, pipe), stream)
        status = 0
    finally:
        os._exit(status)


def _unwind(*_: object) -> NoReturn:
    """Only once: Ctrl-C comes both from the terminal and by way of padbpy."""
    for number in _ENDING:
        signal.signal(number, lambda *_: None)
    raise SystemExit


def _outcome(task: Task[T], pipe: int) -> T | Missing:
    try:
        return task.work(lambda: os.write(pipe, _CONNECTED))
    except PadbError as error:
        return Missing(None, None, error.message, error.remedy)
    except Exception as error:
        logging.getLogger(__name__).debug("looking at %s", task.name, exc_info=True)
        return Missing(None, None, f"padbpy failed: {type(error).__name__}: {error}", _BUG)
