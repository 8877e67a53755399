"""The variables of the user's own Python frames, read from the running process.

The stacks were taken a moment earlier. So a frame gets values only if it and its callers are at the
same lines, and a value counts only if it reads the same twice running.
"""

from __future__ import annotations

import contextlib
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb.environment import environment_of, variables_in
from padbpy.agent.gdb.values import within_reach
from padbpy.agent.inspect.python_values import Values
from padbpy.agent.stacks.cpython_frames import Frames, LiveFrame
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.runtimes.packages import script_indexes

MOST_ALIKE = 16  # threads of a rank that are in one place and get variables
_MOST_VARIABLES, _MOST_GLOBALS = 64, 256  # that one frame shows, and that are looked at
_TOP = "<module>"
_OPAQUE = re.compile(r"<\w+>")  # a module, class, function, or other object with nothing to show
_STARRED = 0xC  # CO_VARARGS and CO_VARKEYWORDS


def with_variables(
    target: Target, threads: Sequence[Thread], deadline: float
) -> tuple[Thread, ...]:
    """Raises `Unreadable` or ValueError for a Python whose objects are not known."""
    environment = variables_in(target.memory().read, environment_of(target))
    reader = _Reader(Values(target, environment), deadline)
    stacks = reader.threads(target.thread_ids())
    alike: Counter[object] = Counter()
    filled = []
    for thread in threads:
        alike[thread.frames] += 1
        wanted = thread.tid in stacks and alike[thread.frames] <= MOST_ALIKE
        filled.append(reader.filled(thread, stacks[thread.tid]) if wanted else thread)
    return tuple(filled)


class _Reader(Frames):
    def __init__(self, values: Values, deadline: float) -> None:
        super().__init__(values)
        self._values, self._deadline = values, deadline

    def filled(self, thread: Thread, stack: Sequence[LiveFrame]) -> Thread:
        frames = list(thread.frames or ())
        live = dict(_still_in(frames, stack))
        for index in within_reach(script_indexes(frames)):
            if index in live and time.monotonic() < self._deadline:
                with contextlib.suppress(Unreadable, ValueError):
                    frames[index] = self._frame(frames[index], live[index])
        return replace(thread, frames=tuple(frames))

    def _frame(self, frame: Frame, live: LiveFrame) -> Frame:
        texts = list(self._texts(live))
        first = dict(texts[-_MOST_VARIABLES:] if live.function == _TOP else texts[:_MOST_VARIABLES])
        now, parameters = self.variables(live), self._parameters(live)
        steady = [
            Variable(
                name, None, text if text == self._values.shown(now.get(name, 0), name) else None
            )
            for name, text in first.items()
        ]
        params = tuple(variable for variable in steady if variable.name in parameters)
        others = (variable for variable in steady if variable.name not in parameters)
        return replace(frame, params=params, locals=(*others, *(frame.locals or ())))

    def _texts(self, live: LiveFrame) -> Iterator[tuple[str, str | None]]:
        """A script's top level has its globals, of which only the plain values are wanted."""
        top, found = live.function == _TOP, list(self.variables(live).items())
        for name, value in found[-_MOST_GLOBALS:]:  # imports come first
            if name.isidentifier() and not name.startswith("__"):
                text = self._values.shown(value, name)
                if not (top and _OPAQUE.fullmatch(text or "")):
                    yield name, text

    def _parameters(self, live: LiveFrame) -> set[str]:
        python, counts = self._values, self._variables.counts
        positional, keywords = (python.integer(live.code + at) for at in counts)
        starred = bin(python.integer(live.code + self._variables.flags) & _STARRED).count("1")
        return {name for name, _ in self._names(live.code)[: positional + keywords + starred]}


def _still_in(
    frames: Sequence[Frame], stack: Sequence[LiveFrame]
) -> Iterator[tuple[int, LiveFrame]]:
    """Each frame's index, with what it is now."""
    python = [(index, frame) for index, frame in enumerate(frames) if frame.language]
    for (index, frame), live in zip(reversed(python), stack):
        if (frame.function, frame.path, frame.line or 0) != (live.function, live.path, live.line):
            return
        yield index, live
