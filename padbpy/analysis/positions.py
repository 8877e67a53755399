"""Where a thread is in the program, leaving out what differs at every look though it only waits."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.analysis.changes import Change, of_variables
from padbpy.analysis.trim import Stack, own_frame, up_to_mpi
from padbpy.model.stack import Frame, Thread
from padbpy.model.text import Label, Name

_LINES_OF_A_LOOP = 10


@dataclass(frozen=True)
class Place:
    """The innermost frame of the program's own, and the library function that it has called."""

    function: Label | None
    file: Name | None
    line: int | None
    library: Label | None
    offset: int | None = None  # where there is no function name
    call: Label | None = None


@dataclass(frozen=True, eq=False)
class Position:
    frames: Stack  # outermost first, as far as the program's own go
    place: Place
    callee: Frame | None  # the library function that they are in, without a line
    whole: bool  # it has its outermost frames
    has_lines: bool
    raw_python: bool  # the interpreter's C frames stand where Python's would
    python: bool


class Positions:
    """Ranks share their stacks, so each is worked out once."""

    def __init__(self) -> None:
        self._by_identity: dict[tuple[int, str | None, bool], Position | None] = {}
        self._by_value: dict[tuple[Stack, str | None, bool], Position | None] = {}

    def of(self, thread: Thread) -> Position | None:
        """None if it shows nothing of the program, as with MPI's own threads."""
        call, whole = thread.mpi_call.name if thread.mpi_call else None, not thread.incomplete
        key = (id(thread.frames), call, whole)
        if key not in self._by_identity:
            value = (thread.frames or (), call, whole)
            if value not in self._by_value:
                self._by_value[value] = _position(*value)
            self._by_identity[key] = self._by_value[value]
        return self._by_identity[key]


def comparable(old: Position, new: Position) -> bool:
    return not ((old.raw_python and new.python) or (old.python and new.raw_python))


def difference(old: Position, new: Position, polling: bool) -> Change | None:
    """`polling`: both times, the thread was going round a loop that only tests for a message."""
    before, after = old.frames, new.frames
    if not (old.whole and new.whole):
        depth = min(len(before), len(after))
        before, after = before[-depth:], after[-depth:]
    pairs = list(zip(before, after))
    fork = next((index for index, pair in enumerate(pairs) if not _same(*pair)), None)
    if polling and (fork is None or _near(*pairs[fork])):
        # The function that holds the loop may count its turns.
        outer = len(pairs) - 1 if fork is None else fork
        return of_variables(before[:outer], after[:outer])
    if not _same(before[-1], after[-1]) or not _same_callee(old.callee, new.callee):
        return Change("place")
    if fork is not None:
        return Change("caller", None, *map(_label, pairs[fork]))
    if len(before) != len(after):
        return Change("caller")
    return of_variables(before, after)


def _position(innermost_first: Stack, call: str | None, whole: bool) -> Position | None:
    frames = up_to_mpi(innermost_first[::-1], call)
    own = [index for index, frame in enumerate(frames) if own_frame([frame])]
    if not own:
        return None
    frames, within = frames[: own[-1] + 1], frames[own[-1] + 1 :]
    shown = own_frame(frames[::-1]) or frames[-1]
    callee = Frame(within[0].function, None, None, within[0].library) if within else None
    called = (callee.function or callee.library) if callee else None
    return Position(
        frames,
        Place(shown.function, shown.file, shown.line, shown.library, shown.offset, called),
        callee,
        whole,
        has_lines=shown.line is not None,
        raw_python=any((frame.function or "").startswith("_PyEval_") for frame in innermost_first),
        python=any(frame.language == "python" for frame in frames),
    )


def _same(old: Frame, new: Frame) -> bool:
    """One look may have had no time or memory to read names and lines."""
    pairs = (
        (old.function, new.function),
        (old.file, new.file),
        (old.line, new.line),
        (old.offset, new.offset),
    )
    return old.library == new.library and all(a == b or None in (a, b) for a, b in pairs)


def _same_callee(old: Frame | None, new: Frame | None) -> bool:
    return _same(old, new) if old and new else old is new


def _near(old: Frame, new: Frame) -> bool:
    if (old.function, old.file, old.library) != (new.function, new.file, new.library):
        return False
    return abs((old.line or 0) - (new.line or 0)) <= _LINES_OF_A_LOOP


def _label(frame: Frame) -> str:
    name = frame.function or f"{frame.library or 'unknown code'}+{frame.offset or 0:#x}"
    return f"{name} at {frame.file}:{frame.line}" if frame.file and frame.line else name
