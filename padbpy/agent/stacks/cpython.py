"""CPython's own structures, read from the running process.

The readers raise `Unreadable`, or ValueError where something is not what it should be.

In a build with no GIL each object has a longer head, and is otherwise the same. There an object's
address is given past the extra bytes, so that one set of offsets serves both builds.
"""

from __future__ import annotations

import contextlib
import struct
from typing import NamedTuple

from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target

EVALUATOR = "_PyEval_EvalFrameDefault"


class Layout(NamedTuple):
    """Offsets in a 64-bit CPython. From 3.8, a debug build has the same."""

    handled: int  # PyThreadState.exc_info, or in 3.6 its only exception
    value: int  # _PyErr_StackItem.exc_value
    previous: int | None  # _PyErr_StackItem.previous_item
    items: int  # PyTupleObject.ob_item
    text: int  # sizeof(PyASCIIObject)


class _State(NamedTuple):
    """Offsets in the interpreter's own state, which may move even between patch releases."""

    interpreters: int  # _PyRuntimeState.interpreters.head
    older: int  # the next in PyInterpreterState; the main one is the last
    threads: int  # the newest thread in PyInterpreterState
    modules: int  # sys.modules in that


_LAYOUTS = {
    (3, 6): Layout(104, 8, None, 24, 48),
    (3, 7): Layout(144, 8, 24, 24, 48),
    (3, 8): Layout(144, 8, 24, 24, 48),
    (3, 9): Layout(144, 8, 24, 24, 48),
    (3, 10): Layout(144, 8, 24, 24, 48),
    (3, 11): Layout(120, 0, 8, 24, 48),
    (3, 12): Layout(104, 0, 8, 24, 40),
    (3, 13): Layout(120, 0, 8, 24, 40),
    (3, 14): Layout(120, 0, 8, 32, 40),
    (3, 15): Layout(144, 0, 8, 32, 40),
}
_STATES = {
    (3, 6): _State(0, 0, 8, 16),  # it has no _PyRuntime, but only that pointer
    (3, 7): _State(24, 0, 8, 40),
    (3, 8): _State(32, 0, 8, 56),
    (3, 9): _State(32, 0, 8, 856),
    (3, 10): _State(32, 0, 8, 856),
    (3, 11): _State(40, 0, 16, 888),
    (3, 12): _State(40, 0, 72, 944),
}
# Later releases say where those are, in the _Py_DebugOffsets that begins _PyRuntime.
_PUBLISHED = {
    (3, 13): _State(40, 64, 72, 88),
    (3, 14): _State(40, 64, 72, 96),
    (3, 15): _State(40, 64, 72, 96),
}
_COOKIE, _FREE_THREADED = b"xdebugpy", 16
_LONGER_HEAD = 16
# Before Py_Version, a release is known by a function that it was the first to export.
_FIRST_EXPORTED = {
    "Py_NewRef": (3, 10),
    "PyFrame_GetCode": (3, 9),
    "PyConfig_Clear": (3, 8),
    "PyContext_New": (3, 7),
    "PyAsyncGen_New": (3, 6),
}
_NEXT, _INTERPRETER = 8, 16  # in PyThreadState
_TYPE, SIZE = 8, 16  # in objects
_STR_FIELDS = struct.Struct("Q8xQ")  # from SIZE: its length and its state
_NAME, _FLAGS = 24, 168  # in PyTypeObject
_IS_STR = 1 << 28
_COMPACT, _ASCII = 1 << 5, 1 << 6
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_MOST_LINKS = 4096
_LONGEST_NAME = 100
_NEARBY = 1 << 20  # the interpreter's variables, in a program that may have gigabytes of its own
_heads: dict[Image, int] = {}  # where each build of 3.6 was found to keep its interpreters


def module_of(target: Target) -> Module | None:
    """The file that holds the interpreter, if the process has one."""
    modules = filter(None, [*target.modules("/libpython"), target.executable()])
    return next((module for module in modules if module.symbol(EVALUATOR)), None)


class CPython:
    def __init__(self, target: Target) -> None:
        self._fd, module = target.memory_fd, module_of(target)
        version = module and self._version(module)
        if not (module and version and version in _LAYOUTS):
            raise ValueError("its version of Python is not known")
        self.version, self.layout = version, _LAYOUTS[version]
        self.extra = 0  # in each object's head
        runtime = self._head(module) if version == (3, 6) else module.symbol("_PyRuntime")
        if not runtime:
            raise ValueError("its interpreter was not found")
        if version in _PUBLISHED:
            if self.read(runtime, len(_COOKIE)) != _COOKIE:
                raise ValueError("its Python does not say how it is laid out")
            self.extra = _LONGER_HEAD if self.word(runtime + _FREE_THREADED) else 0
            self._state = _State(*(self.word(runtime + at) for at in _PUBLISHED[version]))
        else:
            self._state = _STATES[version]
        self._interpreters = self.chain(runtime + self._state.interpreters, self._state.older)
        if not self._interpreters:
            raise ValueError("its interpreter is not running")

    def _version(self, module: Module) -> tuple[int, int] | None:
        if address := module.symbol("Py_Version"):
            minor, major = self.read(address + 2, 2)
            return major, minor
        return next((first for name, first in _FIRST_EXPORTED.items() if module.symbol(name)), None)

    def _head(self, module: Module) -> int | None:
        """The variable is static, and so has no name in a stripped file. It is known by its use."""
        image, near = module.image, module.image.elf.symbol("_PyThreadState_Current")
        if near and image not in _heads:
            data = image.elf.header.loads[-1]
            start = max(data.address + data.file_size, near.address - _NEARBY) & ~7
            end = min(data.address + data.memory_size, near.address + _NEARBY)
            words = self.words(module.bias + start, max(0, end - start) // 8)
            if head := next(filter(self._is_interpreter, set(words)), None):
                _heads[image] = start + 8 * words.index(head)
        return module.bias + _heads[image] if image in _heads else None

    def _is_interpreter(self, address: int) -> bool:
        """Whether it has a thread that points back to it, and a dict for its modules."""
        state = _STATES[3, 6]
        with contextlib.suppress(Unreadable, ValueError):
            if self.word(self.word(address + state.threads) + _INTERPRETER) == address:
                return CPython.type_name(self, self.word(address + state.modules)) == "dict"
        return False

    def thread_states(self) -> list[int]:
        """Those of the main interpreter follow any others', and the main thread's is the last."""
        states = []
        for interpreter in self._interpreters:
            states += (own := self.chain(interpreter + self._state.threads, _NEXT))
            if any(self.word(state + _INTERPRETER) != interpreter for state in own):
                raise ValueError("its threads are not laid out as in that version of Python")
        if not states:
            raise ValueError("its interpreter is not running")
        return states

    def modules(self) -> int:
        """The main interpreter's dict `sys.modules`."""
        return self.object_at(self._interpreters[-1] + self._state.modules)

    def text(self, value: int, longest: int) -> str:
        """Empty for a longer string, and for any other object."""
        if not self.has_flag(value, _IS_STR):
            return ""
        length, state = _STR_FIELDS.unpack(self.read(value + SIZE, _STR_FIELDS.size))
        if self.extra and self.version >= (3, 14):
            state >>= 6  # its first two bits have a byte to themselves
        width = state >> 2 & 7
        if not state & _COMPACT or width not in _ENCODINGS or length > longest:
            return ""
        # sizeof(PyCompactUnicodeObject) is 72 where the ASCII head is 48, and 56 where it is 40.
        head = self.layout.text if state & _ASCII else 2 * self.layout.text - 24
        return self.read(value + head, length * width).decode(_ENCODINGS[width], "replace")

    def type_of(self, value: int) -> int:
        return self.object_at(value + _TYPE)

    def type_name(self, value: int) -> str:
        at = self.word(self.type_of(value) + _NAME)
        return self.read(at, _LONGEST_NAME).partition(b"\0")[0].decode()

    def has_flag(self, value: int, flag: int) -> bool:
        """Whether the object's type has it."""
        return bool(self.word(self.type_of(value) + _FLAGS) & flag)

    def chain(self, head: int, link: int) -> list[int]:
        found = []
        while following := self.word(head):
            found.append(following)
            head = following + link
            if len(found) > _MOST_LINKS:
                raise ValueError("the list does not end")
        return found

    def object(self, pointer: int) -> int:
        """The address by which an object is given, from the process's own pointer to it."""
        return pointer and pointer + self.extra

    def object_at(self, address: int) -> int:
        return self.object(self.word(address))

    def word(self, address: int) -> int:
        return int.from_bytes(read_now(self._fd, address, 8), "little")

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"{count}Q", self.read(address, 8 * count))

    def integer(self, address: int) -> int:
        return int(struct.unpack("i", self.read(address, 4))[0])

    def read(self, address: int, size: int) -> bytes:
        return read_now(self._fd, address, size)
