"""Python's frames in place of the interpreter's.

They are read from the running process, before and after the capture. A thread that is in the same
place both times was waiting there, and keeps the capture's native frames within its Python ones.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import timeout
from padbpy.agent.stacks import cpython, exceptions
from padbpy.agent.stacks.cpython import EVALUATOR
from padbpy.agent.stacks.cpython_frames import PythonFrame, frames_of
from padbpy.agent.stacks.cpython_objects import Objects
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.runtimes import is_binding, is_interpreter, is_runtime

_TRIES = 4  # a thread may end while the list of them is read
_UNREAD = "their threads' Python frames were not found"
_HANDLED = "sys.exception()"  # collect/output.py looks for a local of this name


class _Sample(NamedTuple):
    frames: dict[int, list[PythonFrame]]  # by thread id, outermost first
    handled: Variable | None  # the exception that the main thread is handling


class PythonStacks:
    """Call `sample` before the ranks are looked at and again after, then `splice`."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self._targets = {target.pid: target for target in targets}
        self._problems: dict[int, str] = {}  # by pid
        self._samples: list[dict[int, _Sample]] = []

    def sample(self, deadline: float, patience: float) -> None:
        if not self._targets:
            return

        def read(pid: int) -> _Sample:
            return _sample(self._targets[pid])

        results = timeout.by_key(read, self._targets, deadline, patience, linger=deadline)
        for pid, result in results.items():
            if isinstance(result, Exception):
                self._problems[pid] = _UNREAD if type(result) is Unreadable else str(result)[:200]
        self._samples.append({p: r for p, r in results.items() if isinstance(r, _Sample)})

    def problems(self, threads: Mapping[int, Iterable[Thread]]) -> set[str]:
        """Why some of these processes lack Python frames. One that is exiting has none to lack."""
        latest = self._samples[-1] if self._samples else {}
        unread = {pid: _UNREAD for pid, sample in latest.items() if pid not in sample.frames}
        return {
            problem
            for pid, problem in {**unread, **self._problems}.items()
            if any(f.function == EVALUATOR for t in threads.get(pid, ()) for f in t.frames or ())
        }

    def splice(self, pid: int, threads: Iterable[Thread]) -> tuple[Thread, ...]:
        seen = [samples[pid] for samples in self._samples if pid in samples]
        if len(seen) < 2:
            return tuple(threads)
        before, after = seen
        handled = after.handled if before.handled == after.handled else None
        spliced = (_splice(t, before.frames.get(t.tid), after.frames.get(t.tid)) for t in threads)
        return tuple(_handling(t, handled) if handled and t.tid == pid else t for t in spliced)


def is_python(target: Target) -> bool:
    return cpython.module_of(target) is not None


def _sample(target: Target) -> _Sample:
    for _ in range(_TRIES - 1):
        with contextlib.suppress(Unreadable, ValueError):
            return _read(target)
    return _read(target)


def _read(target: Target) -> _Sample:
    python = Objects(target)
    frames, handled = frames_of(python, target.thread_ids()), exceptions.handled(python)
    # Quoted as gdb would, since a value is masked as code.
    return _Sample(frames, Variable(_HANDLED, handled[0], f'"{handled[1]}"') if handled else None)


def _handling(thread: Thread, exception: Variable) -> Thread:
    """With the exception as a local of its innermost Python frame."""
    frames = list(thread.frames or ())
    for index, frame in enumerate(frames):
        if frame.language:
            frames[index] = replace(frame, locals=(exception,))
            return replace(thread, frames=tuple(frames))
    return thread


def _splice(
    thread: Thread, before: list[PythonFrame] | None, after: list[PythonFrame] | None
) -> Thread:
    if not after:
        return thread
    if before != after or after[-1].cut:  # it is running, so the look caught it somewhere else
        frames = tuple(map(_frame, reversed(after)))
        return replace(thread, frames=frames, incomplete=None)
    native = thread.frames or ()
    evaluators = [index for index, frame in enumerate(native) if frame.function == EVALUATOR]
    calls: list[list[PythonFrame]] = []
    for frame in after:
        if frame.entry or not calls:
            calls.append([])
        calls[-1].append(frame)
    if len(evaluators) != len(calls):
        # Which C frames lie between the Python ones cannot be told, so leave those out.
        inside = [index for index, frame in enumerate(native) if _is_interpreter(frame)]
        evaluators, calls = (evaluators or inside or [len(native)])[:1], [after]
        native = (*native[: evaluators[0]], _frame(after[0]))
    spliced: list[Frame] = []
    for index, inner in enumerate(native):
        start_up = not calls and is_runtime(inner.library)
        if index in evaluators:
            spliced += map(_frame, reversed(calls.pop()))
        elif not (_is_interpreter(inner) or is_binding(inner.library) or start_up):
            spliced.append(inner)
    return replace(thread, frames=tuple(spliced))


def under_script(native: Iterable[Frame], python: Sequence[PythonFrame]) -> list[Frame]:
    """The compiled frames that the innermost Python one has called, and then Python's."""
    inner = takewhile(lambda frame: not _is_interpreter(frame), native)
    return [*(f for f in inner if not is_binding(f.library)), *map(_frame, reversed(python))]


def _frame(frame: PythonFrame) -> Frame:
    file, line = os.path.basename(frame.path), frame.line if frame.line > 0 else None
    return Frame(frame.function, file, line, None, frame.path, language="python")


def _is_interpreter(frame: Frame) -> bool:
    named = (frame.function or "").startswith(("Py", "_Py", "pybind11::"))
    return named or is_interpreter(frame.library)
