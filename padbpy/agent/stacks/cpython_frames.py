"""Python's frames from a process's memory alone, and their variables as objects.

A thread runs on while its frames are read, one at a time, so one reading may join a function to a
caller that never called it. `Frames.stack` gives only what several readings agree on.
"""

from __future__ import annotations

import contextlib
import functools
import re
import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Callable, NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.cpython import SIZE
from padbpy.agent.stacks.cpython_objects import Objects
from padbpy.agent.stacks.unwind import MOST_FRAMES


class PythonFrame(NamedTuple):
    function: str
    path: str
    line: int  # 0 if it has none
    entry: bool  # C called it, so it starts a new call of the evaluator
    cut: bool = False  # it makes calls that are too brief to be read, and those are left out


class Place(NamedTuple):
    function: str
    path: str
    line: int  # 0 if it has none


class LiveFrame(NamedTuple):
    """A frame, with what `Frames.variables` needs. It is good until its function returns."""

    function: str
    path: str
    line: int
    entry: bool
    address: int
    code: int


# Each frame's address and its bytes, innermost first.
_Reading = dict[int, bytes]
# A frame's address, its code, its offset in that, and whether C called it.
_Call = tuple[int, int, int, bool]
# For each run of a function's code: the bytes that it takes, and how far its line is from the
# last. The line of a run that has none is None.
_Runs = Iterator[tuple[int, "int | None"]]
_ENDLESS = 1 << 62


def _lnotab(table: bytes) -> _Runs:
    """Each pair has the length of one run, and the step to the line of the next."""
    step = 0
    for size, following in struct.iter_unpack("Bb", table):
        yield size, step
        step = following
    yield _ENDLESS, step


def _line_table(table: bytes) -> _Runs:
    for size, step in struct.iter_unpack("Bb", table):
        yield size, None if step == -128 else step


def _location_table(table: bytes) -> _Runs:
    for entry in re.finditer(rb"([\x80-\xff])([\x40-\x7f]*[\x00-\x3f])?", table):
        size, form = 2 * (entry[1][0] & 7) + 2, entry[1][0] >> 3 & 15
        if form in (13, 14):  # six bits a byte, with the sign in the lowest
            number = sum((byte & 63) << 6 * index for index, byte in enumerate(entry[2] or b""))
            yield size, -(number >> 1) if number & 1 else number >> 1
        else:
            yield size, None if form == 15 else max(0, form - 10)


@functools.lru_cache(maxsize=256)
def _lines(runs: Callable[[bytes], _Runs], table: bytes, line: int) -> tuple[Sequence[int], ...]:
    """Where each run ends, and its line. A job's ranks have the same tables."""
    ends, lines, end = array("q"), array("q"), 0
    for size, step in runs(table):
        line, end = line + (step or 0), end + size
        ends.append(end)
        lines.append(0 if step is None else line)
    lines.append(0)  # past the end
    return ends, lines


class _Layout(NamedTuple):
    innermost: tuple[int, ...]  # the pointers to follow from PyThreadState
    thread: int  # PyThreadState.native_thread_id, or thread_id before 3.11
    code: int  # in a frame
    back: int
    place: int  # f_lasti, or from 3.11 a pointer to the instruction
    first_line: int  # in PyCodeObject
    instructions: int  # co_code_adaptive, or before 3.11 the bytes that f_lasti counts in
    runs: Callable[[bytes], _Runs]
    names: tuple[int, int, int] = (112, 120, 136)  # co_filename, co_name and the table of lines
    is_entry: int | None = None  # in a frame
    owner: int | None = None  # in a frame, where C's call has a frame of its own
    copies: int | None = None  # co_tlbc, where each thread runs its own copy of the instructions

    @property
    def frame_size(self) -> int:
        """As far as it is read."""
        return max(self.place + 8, (self.owner or self.is_entry or 0) + 1)


_LAYOUTS = {
    (3, 6): _Layout((24,), 152, 32, 24, 120, 36, 1, _lnotab, (96, 104, 112)),
    (3, 7): _Layout((24,), 176, 32, 24, 104, 36, 1, _lnotab, (96, 104, 112)),
    (3, 8): _Layout((24,), 176, 32, 24, 104, 40, 1, _lnotab, (104, 112, 120)),
    (3, 9): _Layout((24,), 176, 32, 24, 104, 40, 1, _lnotab, (104, 112, 120)),
    (3, 10): _Layout((24,), 176, 32, 24, 96, 40, 2, _line_table, (104, 112, 120)),
    (3, 11): _Layout((56, 8), 160, 32, 48, 56, 72, 184, _location_table, is_entry=68),
    (3, 12): _Layout((56, 0), 144, 0, 8, 56, 68, 192, _location_table, owner=70),
    (3, 13): _Layout((72,), 160, 0, 8, 56, 68, 200, _location_table, owner=70),
    (3, 14): _Layout((72,), 160, 0, 8, 56, 68, 208, _location_table, owner=74),
    (3, 15): _Layout((72,), 184, 0, 8, 56, 68, 208, _location_table, owner=74),
}
_COPY = 72  # a frame's tlbc_index


class _Variables(NamedTuple):
    values: int  # a frame's localsplus
    namespace: int  # its f_locals
    flags: int  # in PyCodeObject
    counts: tuple[int, int]  # its co_argcount and co_kwonlyargcount
    names: tuple[int, ...]  # its tuples of names, in the order of the values
    kinds: int | None = None  # its co_localspluskinds; without, all but the first tuple are cells


_VARIABLES = {
    (3, 6): _Variables(376, 56, 32, (16, 20), (64, 80, 72)),
    (3, 7): _Variables(360, 56, 32, (16, 20), (64, 80, 72)),
    (3, 8): _Variables(360, 56, 36, (16, 24), (72, 88, 80)),
    (3, 9): _Variables(360, 56, 36, (16, 24), (72, 88, 80)),
    (3, 10): _Variables(352, 56, 36, (16, 24), (72, 88, 80)),
    (3, 11): _Variables(72, 24, 48, (56, 64), (96,), 104),
    (3, 12): _Variables(72, 40, 48, (52, 60), (96,), 104),
    (3, 13): _Variables(72, 40, 48, (52, 60), (96,), 104),
    (3, 14): _Variables(80, 40, 48, (52, 60), (96,), 104),
    (3, 15): _Variables(80, 40, 48, (52, 60), (96,), 104),
}
_IS_FUNCTION = 1  # CO_OPTIMIZED
_IN_CELL = 0xC0  # CO_FAST_CELL and CO_FAST_FREE
_MOST_VARIABLES = 4096
_FIRST_OWNER_IN_C = 3
_TAG_BITS = 3  # of a reference on the interpreter's stack
_BYTES = 32  # PyBytesObject.ob_sval
_TID_IN_PTHREAD = (720, 208, 48)  # glibc's two, by processor, and musl's
_LONGEST_NAME = 4096
_LARGEST_TABLE = 16 << 20
_TRIES = 16  # a thread that runs may leave a frame while it is read
_AT_REST = 6  # readings that are the same, byte for byte
_AGREEING, _MOST_READINGS = 12, 48  # of a thread that is not at rest


def frames_of(python: Objects, tids: Mapping[int, int]) -> dict[int, list[PythonFrame]]:
    """As `Frames.threads`. Raises `Unreadable` or ValueError."""
    reader = Frames(python)
    return {
        tid: [PythonFrame(*frame[:4], cut=frame.address in reader.cut) for frame in frames]
        for tid, frames in reader.threads(tids).items()
    }


class Frames:
    """Keeps what it learns of code objects, which the process may free."""

    def __init__(self, python: Objects) -> None:
        self._python, self._layout = python, _LAYOUTS[python.version]
        if python.extra and python.version >= (3, 14):
            self._layout = self._layout._replace(instructions=216, owner=78, copies=208)
        self._variables = _VARIABLES[python.version]
        self._old = python.version < (3, 11)
        self.cut: set[int] = set()  # the frames at which a stack ends early
        self._place = functools.cache(self._read_place)
        self._names = functools.cache(self._read_names)

    def place(self, code: int, offset: int) -> Place:
        """Where an instruction is, by the process's pointer to its code and its offset in bytes."""
        return self._place(self._python.object(code), offset)

    def is_as_known(self, frame: LiveFrame) -> bool:
        """Whether the code at a frame's address is still from the file that it was named by."""
        with contextlib.suppress(Unreadable, ValueError):
            path = self._python.object_at(frame.code + self._layout.names[0])
            return self._python.text(path, _LONGEST_NAME) == frame.path
        return False

    def forget(self) -> None:
        self._place.cache_clear()

    def variables(self, frame: LiveFrame) -> dict[str, int]:
        """Each variable that has a value, with that object. A module's frame has its globals."""
        python, layout, found = self._python, self._variables, {}
        if not python.integer(frame.code + layout.flags) & _IS_FUNCTION:
            items = python.items(python.object_at(frame.address + layout.namespace))
            found = {python.text(key, _LONGEST_NAME): value for key, value in items}
        names = self._names(frame.code)
        values = python.words(frame.address + layout.values, len(names))
        for (name, in_cell), tagged in zip(names, values):
            value = python.object(tagged & ~_TAG_BITS)
            if value := (python.content(value) if value and in_cell else value):
                found[name] = value
        if python.object_at(frame.address + self._layout.code) & ~_TAG_BITS != frame.code:
            raise ValueError("the function has returned")
        return found

    def threads(self, tids: Mapping[int, int]) -> dict[int, list[LiveFrame]]:
        """Outermost first. `tids` is from `Target.thread_ids`, and the result is by its values."""
        stacks = {state: self.stack(state) for state in self._python.thread_states()}
        running = [state for state, frames in stacks.items() if frames]
        return {tid: stacks[state] for tid, state in self.states(tids, running).items()}

    def states(self, tids: Mapping[int, int], states: Iterable[int]) -> dict[int, int]:
        """Each PyThreadState, by the value in `tids` of its thread."""
        python = self._python
        owned = {python.word(state + self._layout.thread): state for state in states}
        if not self._old:
            return {tids[own]: state for own, state in owned.items() if own in tids}
        found: dict[int, dict[int, int]] = {offset: {} for offset in _TID_IN_PTHREAD}
        for (pthread, state), offset in product(owned.items(), found):
            with contextlib.suppress(Unreadable, KeyError):  # the thread may have ended
                found[offset][tids[python.integer(pthread + offset)]] = state
        return max(found.values(), key=len)

    def stack(self, state: int) -> list[LiveFrame]:
        """Outermost first. It lacks calls that come and go faster than they can be read."""
        return self._named(self._steady, state)

    def glimpse(self, state: int) -> list[LiveFrame]:
        """From one reading, for a profile, which must not favour the longer calls."""
        return self._named(lambda state: self._calls(self._reading(state)), state)

    def _named(self, read: Callable[[int], list[_Call]], state: int) -> list[LiveFrame]:
        """Empty if it never holds still for long enough."""
        for _ in range(_TRIES):
            with contextlib.suppress(Unreadable, ValueError):
                frames = [
                    LiveFrame(*self._place(code, at), entry, address, code)
                    for address, code, at, entry in read(state)
                ]
                # The interpreter has a frame of its own below each call of __init__.
                return [frame for frame in frames if frame.path != "__init__"]
        return []

    def _steady(self, state: int) -> list[_Call]:
        with contextlib.suppress(Unreadable, ValueError):
            first = self._reading(state)
            if all(self._reading(state) == first for _ in range(_AT_REST - 1)):
                return self._calls(first)
        stacks: list[list[_Call]] = []
        for _ in range(_MOST_READINGS):
            with contextlib.suppress(Unreadable, ValueError):
                stacks.append(self._calls(self._reading(state)))
                if len(whole := _whole(stacks)) >= _AGREEING:
                    calls = _in_common(whole)
                    if calls and any(len(stack) > len(calls) for stack in whole):
                        self.cut.add(calls[-1][0])
                    return calls
        raise ValueError("its frames do not hold still")

    def _reading(self, state: int) -> _Reading:
        python, layout, frame = self._python, self._layout, state
        for offset in layout.innermost:
            frame = frame and python.word(frame + offset)
        reading: _Reading = {}
        size, back = layout.frame_size, slice(layout.back, layout.back + 8)
        while frame and len(reading) < 2 * MOST_FRAMES:
            if frame in reading:
                raise ValueError("its frames changed while they were read")
            reading[frame] = data = python.read(frame, size)
            frame = int.from_bytes(data[back], "little")
        return reading

    def _calls(self, reading: _Reading) -> list[_Call]:
        """Outermost first."""
        owner = self._layout.owner
        calls: list[_Call] = []
        for frame, data in reading.items():
            if owner and data[owner] >= _FIRST_OWNER_IN_C:
                calls[-1:] = [(*call[:3], True) for call in calls[-1:]]
            else:
                calls.append((frame, *self._call(data)))
        return calls[:MOST_FRAMES][::-1]

    def _call(self, frame: bytes) -> tuple[int, int, bool]:
        python, layout = self._python, self._layout
        code = python.object(struct.unpack_from("Q", frame, layout.code)[0] & ~_TAG_BITS)
        (place,) = struct.unpack_from("i" if self._old else "Q", frame, layout.place)
        if self._old:
            return code, place * layout.instructions, True
        entry = bool(layout.is_entry and frame[layout.is_entry])
        start = code + layout.instructions
        if layout.copies and (copy := struct.unpack_from("i", frame, _COPY)[0]):
            start = python.word(python.word(code + layout.copies) + 8 + 8 * copy)
        return code, place - start, entry

    def _read_place(self, code: int, offset: int) -> Place:
        python, layout = self._python, self._layout
        fields = python.read(code, layout.names[-1] + 8)
        pointers = (struct.unpack_from("Q", fields, at)[0] for at in layout.names)
        path, name, table = map(python.object, pointers)
        if (python.type_name(code), python.type_name(table)) != ("code", "bytes"):
            raise ValueError("its frames are not laid out as in that version of Python")
        (line,) = struct.unpack_from("i", fields, layout.first_line)
        if offset >= 0:  # the function has begun
            size = min(python.word(table + SIZE), _LARGEST_TABLE)
            ends, lines = _lines(layout.runs, python.read(table + _BYTES, size), line)
            line = lines[bisect_right(ends, offset)]
        return Place(python.text(name, _LONGEST_NAME), python.text(path, _LONGEST_NAME), line)

    def _read_names(self, code: int) -> list[tuple[str, bool]]:
        """Each variable, and whether its value is kept in a cell."""
        python, layout = self._python, self._variables
        names = [
            (python.string(name), index > 0)
            for index, field in enumerate(layout.names)
            for name in python.sequence(python.object_at(code + field), _MOST_VARIABLES)
        ]
        if layout.kinds is None:
            return names
        kinds = python.data(python.object_at(code + layout.kinds), _MOST_VARIABLES)
        return [(name, bool(kind & _IN_CELL)) for (name, _), kind in zip(names, kinds)]


class CallReader:
    """One thread's frames, to be read again and again. Raises `Unreadable` or ValueError."""

    def __init__(self, target: Target, tid: int) -> None:
        python = Objects(target)
        self._frames = frames = Frames(python)
        running = filter(frames.stack, python.thread_states())
        if not (state := frames.states(target.thread_ids(), running).get(tid)):
            raise ValueError("the thread runs no Python")
        self._state = state

    def frames(self) -> tuple[PythonFrame, ...]:
        """Outermost first."""
        stack = self._frames.glimpse(self._state)
        # A module's code is freed once it has been imported, and other code takes its address.
        for frame in stack[1:]:
            if frame.function == "<module>" and not self._frames.is_as_known(frame):
                self._frames.forget()
                stack = self._frames.glimpse(self._state)
        return tuple([PythonFrame(*frame[:4]) for frame in stack])


def _whole(stacks: Sequence[list[_Call]]) -> list[list[_Call]]:
    """Those that begin as the deepest does. A frame that has returned may lose its caller."""
    root = [call[:2] for call in max(stacks, key=len)[:1]]
    return [stack for stack in stacks if [call[:2] for call in stack[:1]] == root]


def _in_common(stacks: Sequence[list[_Call]]) -> list[_Call]:
    """The calls that all have, as far as the first function that moved."""
    common = []
    for calls in zip(*stacks):
        if len({call[:2] for call in calls}) > 1:
            break
        common.append(calls[-1])
        if len(set(calls)) > 1:
            break
    return common
