"""The polling loop around a thread's Python frames."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from padbpy.agent.calls.entry import name_in
from padbpy.agent.polling.loops import Loop
from padbpy.agent.polling.polls import POLLS
from padbpy.agent.polling.python_trial import Trial
from padbpy.agent.polling.source import Source, source_of, spans, within
from padbpy.agent.target import Target
from padbpy.model.stack import Frame

_MOST_FRAMES = 6


def find(target: Target, frames: Sequence[Frame]) -> Loop | None:
    python = [frame for frame in frames if frame.language == "python"][:_MOST_FRAMES]
    call = name_in(frames[: frames.index(python[0])])
    # A call of Python code in another file counts as work.
    for depth, (path, same) in enumerate(groupby(python, lambda frame: frame.path)):
        source = source_of(target, path) if path else None
        loop = source and _around(source, tuple((one.function, one.line or 0) for one in same))
        if loop:
            polls = call in POLLS
            idle = loop.idle and depth == 0 and (polls or call is None)
            return Loop(call if call and polls else loop.poll, idle)
    return None


@lru_cache(maxsize=1024)
def _around(source: Source, places: tuple[tuple[str | None, int], ...]) -> Loop | None:
    """The smallest loop that is idle, or else the smallest that polls."""
    smallest, lines = None, set()
    for function, line in places:
        lines.add(line)
        if (scope := source.scope_at(function, line)) is None:
            continue
        loops = [n for n in within(scope) if isinstance(n, (ast.While, ast.For)) and spans(n, line)]
        for loop in reversed(loops):
            if poll := source.poll_in(loop):
                if isinstance(loop, ast.While) and Trial(source, scope, loop).is_idle(lines):
                    return Loop(poll, idle=True)
                smallest = smallest or Loop(poll, idle=False)
    return smallest
