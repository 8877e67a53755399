"""The exception that Python's main thread is handling.

Python prints no traceback until every `finally`, `except` and `__exit__` on the way has run, and
one of those may never return. This reads what `sys.exception()` would, from the running process.
"""

from __future__ import annotations

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.stacks.cpython import SIZE, CPython

_ARGS = 24  # in an exception
_IS_EXCEPTION = 1 << 30
_MOST_ARGUMENTS = 4
_LONGEST_TEXT = 1000  # a longer one is left out, since a secret that is cut cannot be masked


def handled(python: CPython) -> tuple[str, str] | None:
    """Its type and message. None if there is none, or that cannot be told."""
    try:
        return _handled(python)
    except (Unreadable, ValueError):
        return None


def _handled(python: CPython) -> tuple[str, str] | None:
    layout, main = python.layout, python.thread_states()[-1]
    # Each running generator has an item. The last lies within the thread's state.
    first = main + layout.handled
    items = python.chain(first, layout.previous) if layout.previous else [first]
    if not (items and 0 < items[-1] - main < 512):
        return None
    for item in items:
        error = python.object_at(item + layout.value)
        if error and python.has_flag(error, _IS_EXCEPTION):
            return python.type_name(error), _message(python, python.object_at(error + _ARGS))
    return None


def _message(python: CPython, args: int) -> str:
    """Those of its arguments that are text. Only the process could format the rest."""
    count = min(python.word(args + SIZE), _MOST_ARGUMENTS)
    values = (python.object_at(args + python.layout.items + 8 * index) for index in range(count))
    return ", ".join(filter(None, (python.text(value, _LONGEST_TEXT).strip() for value in values)))
