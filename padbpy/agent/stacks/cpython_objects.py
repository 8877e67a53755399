"""Python's objects, read from the running process. An object is given by its address.

The readers raise `Unreadable`, or ValueError where an object is not of the kind that was asked for.
Nothing is locked, so a caller that must be sure of a value that can change reads it twice.
"""

from __future__ import annotations

import struct
from typing import NamedTuple, Union

from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.cpython import SIZE, CPython

Scalar = Union[bool, int, float, str, None]

_SHARED_KEYS = {(3, 11): 872, (3, 12): 880, (3, 13): 880, (3, 14): 880, (3, 15): 888}  # in a type
# A type's flags.
_INLINE_VALUES, _MANAGED_DICT = 1 << 2, 1 << 4
_INT, _LIST, _TUPLE, _BYTES, _STR, _DICT = (1 << bit for bit in range(24, 30))
_METATYPE = 1 << 31
_TYPE_FIELDS = struct.Struct("32xq128xQ112xq")  # tp_basicsize, tp_flags and tp_dictoffset
_CONTENT = 16  # of a float or a cell
_DIGITS = _LIST_ITEMS = 24
_CHARACTERS = 32  # of bytes
_DIGIT_BITS, _MOST_DIGITS = 30, 64
_MOST_ITEMS = 1 << 20
_LONGEST_TEXT = 4096
# Where each name was last found in a dict. A job's ranks run the same code, so it is there again.
_last_index: dict[str, int] = {}


class _Type(NamedTuple):
    address: int
    name: str
    size: int
    flags: int
    dict_offset: int


class _Table(NamedTuple):
    """A dict's entries, some of which may be empty."""

    start: int
    length: int
    words: int  # in each, of which the last two are the key and the value
    values: int  # where the values lie apart, since the keys are shared; or 0


class Objects(CPython):
    """Keeps what it learns of types, so make one for each reading."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._types: dict[int, _Type] = {}

    def type_name(self, value: int) -> str:
        """With its module only for a type that is written in C."""
        return self._type(value).name

    def has_flag(self, value: int, flag: int) -> bool:
        return bool(self._type(value).flags & flag)

    def is_none(self, value: int) -> bool:
        return self.type_name(value) == "NoneType"

    def scalar(self, value: int, longest: int = _LONGEST_TEXT) -> Scalar:
        """None, a bool, an int, a float or a str."""
        kind = self._type(value)
        if kind.name == "NoneType":
            return None
        if kind.name == "float":
            return float(struct.unpack("d", self.read(value + _CONTENT, 8))[0])
        if kind.flags & _STR:
            return self.string(value, longest)
        number = self.number(value)
        return bool(number) if kind.name == "bool" else number

    def number(self, value: int) -> int:
        """An int."""
        self._expect(value, _INT, "an int")
        (size,) = struct.unpack("q", self.read(value + SIZE, 8))
        count, negative = (
            (size >> 3, size & 2) if self.version >= (3, 12) else (abs(size), size < 0)
        )
        if not 0 <= count <= _MOST_DIGITS:
            raise ValueError("the int is too long")
        digits = struct.unpack(f"{count}I", self.read(value + _DIGITS, 4 * count))
        number = sum(digit << _DIGIT_BITS * index for index, digit in enumerate(digits))
        return int(-number if negative else number)

    def string(self, value: int, longest: int = _LONGEST_TEXT) -> str:
        self._expect(value, _STR, "a str")
        text = self.text(value, longest)
        if len(text) != self.word(value + SIZE):
            raise ValueError("the str is too long, or is of a subclass")
        return text

    def data(self, value: int, longest: int = _LONGEST_TEXT) -> bytes:
        """The start of a bytes object."""
        self._expect(value, _BYTES, "bytes")
        return self.read(value + _CHARACTERS, min(self.word(value + SIZE), longest))

    def length(self, value: int) -> int:
        """Of a tuple, list, dict, str or bytes."""
        self._expect(value, _TUPLE | _LIST | _DICT | _STR | _BYTES, "a container")
        return self.word(value + SIZE)

    def sequence(self, value: int, most: int = _MOST_ITEMS) -> tuple[int, ...]:
        """The first items of a tuple or list."""
        start = self._first_item(value)
        return tuple(map(self.object, self.words(start, min(self.word(value + SIZE), most))))

    def element(self, value: int, index: int) -> int:
        """Of a tuple or list that is known to have it."""
        return self.object_at(self._first_item(value) + 8 * index)

    def items(self, value: int) -> list[tuple[int, int]]:
        """A dict's keys and values. They are in order, unless it holds an instance's attributes."""
        items = [entry for entry in self._entries(self._table(value)) if all(entry)]
        if len(items) != self.word(value + SIZE):
            raise ValueError("the dict changed while it was read")
        return items

    def lookup(self, value: int, name: str) -> int | None:
        """What a dict has under an ASCII str."""
        return self._find(self._table(value), name)

    def attribute(self, value: int, name: str) -> int | None:
        """From the `__dict__` of an instance, class or module. Properties and slots are not."""
        table = self._attributes(value)
        return self._find(table, name) if table else None

    def content(self, value: int) -> int:
        """What a cell holds, which is 0 if it is empty. Any other object is its own content."""
        return self.object_at(value + _CONTENT) if self.type_name(value) == "cell" else value

    def module(self, name: str) -> int | None:
        """From `sys.modules`. Its globals are its attributes."""
        modules = self.modules()
        system = self.lookup(modules, "sys")
        if not system or self.attribute(system, "modules") != modules:
            raise ValueError("its modules are not laid out as in that version of Python")
        return self.lookup(modules, name)

    def _type(self, value: int) -> _Type:
        address = self.type_of(value)
        if address not in self._types:
            size, flags, dict_offset = _TYPE_FIELDS.unpack(self.read(address, _TYPE_FIELDS.size))
            if not super().has_flag(address, _METATYPE):
                raise ValueError("it is not an object")
            name = super().type_name(value)
            self._types[address] = _Type(address, name, size, flags, dict_offset)
        return self._types[address]

    def _expect(self, value: int, flags: int, kind: str) -> None:
        if not self.has_flag(value, flags):
            raise ValueError(f"{self.type_name(value)} is not {kind}")

    def _first_item(self, value: int) -> int:
        self._expect(value, _TUPLE | _LIST, "a tuple or a list")
        is_list = self.has_flag(value, _LIST)
        return self.word(value + _LIST_ITEMS) if is_list else value + self.layout.items

    def _attributes(self, value: int) -> _Table | None:
        kind = self._type(value)
        if self.version >= (3, 11) and kind.flags & _MANAGED_DICT:
            held = self.object_at(value - 24)
            if values := self._bare_values(value, kind, held):
                return self._keys(self.word(kind.address + _SHARED_KEYS[self.version]), values)
        else:
            start = value - self.extra
            held = self.object_at(start + kind.dict_offset) if kind.dict_offset > 0 else 0
        return self._table(held) if held else None

    def _bare_values(self, value: int, kind: _Type, held: int) -> int:
        """An instance has no dict until one is needed, but only values for its class's keys."""
        if self.version == (3, 11):
            return self.word(value - 32)
        if self.version == (3, 12):
            return held + 1 if held & 1 else 0
        inline = value - self.extra + kind.size
        return inline if kind.flags & _INLINE_VALUES and self.read(inline + 3, 1)[0] else 0

    def _table(self, value: int) -> _Table:
        self._expect(value, _DICT, "a dict")
        return self._keys(*self.words(value + 32, 2))

    def _keys(self, keys: int, values: int) -> _Table:
        if self.version >= (3, 11):
            log_size, log_bytes, kind, length = struct.unpack("8x3B13xQ", self.read(keys, 32))
            size, start, words = 1 << log_size, keys + 32 + (1 << log_bytes), 2 if kind else 3
        else:
            size, length = struct.unpack("8xQ16xQ", self.read(keys, 40))
            width = 1 if size <= 0xFF else 2 if size <= 0xFFFF else 4
            start, words = keys + 40 + size * width, 3
        if length > min(size, _MOST_ITEMS) or size & size - 1:
            raise ValueError("its dicts are not laid out as in that version of Python")
        if values and self.version >= (3, 13):  # they have a head, which begins with their room
            return _Table(start, min(length, self.read(values, 1)[0]), words, values + 8)
        return _Table(start, length, words, values)

    def _entries(
        self, table: _Table, first: int = 0, end: int | None = None
    ) -> list[tuple[int, int]]:
        count, step = (table.length if end is None else end) - first, table.words
        words = self.words(table.start + 8 * step * first, step * count)
        apart = table.values and self.words(table.values + 8 * first, count)
        pairs = zip(words[step - 2 :: step], apart or words[step - 1 :: step])
        return [(self.object(k), self.object(v)) for k, v in pairs] if self.extra else list(pairs)

    def _find(self, table: _Table, name: str) -> int | None:
        wanted = name.encode()
        if (last := _last_index.get(name, table.length)) < table.length:
            ((key, value),) = self._entries(table, last, last + 1)
            if value and self._is_name(key, wanted):
                return value
        for index, (key, value) in enumerate(self._entries(table)):
            if value and self._is_name(key, wanted):
                _last_index[name] = index
                return value
        return None

    def _is_name(self, key: int, wanted: bytes) -> bool:
        # The length comes first, since that one read rules out nearly every key.
        if not key or self.word(key + SIZE) != len(wanted):
            return False
        return self.text(key, len(wanted)).encode() == wanted
