"""Attributes, subscripts and lengths of Python's objects, where they need no code to be run."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Union

from padbpy.agent.gdb.lookup import NoValue
from padbpy.agent.inspect.python_values import ENVIRONMENT, FORMATS, Values
from padbpy.agent.torch import cxx
from padbpy.agent.torch.tensors import TENSOR_CLASS, tensor_at
from padbpy.lazy import dataclass
from padbpy.protocol.expressions import NO_CALLS
from padbpy.protocol.source import Outcome

_BODY = 16  # in any object
_GET, _SET, _MRO = 272, 280, 344  # in PyTypeObject
_MEMBER = 40  # PyMemberDescrObject.d_member
_HOLDS_OBJECT = (6, 16)  # T_OBJECT and T_OBJECT_EX
_MOST_KEYS, _MOST_DIMENSIONS = 100_000, 64
_TENSORS = {"torch._C.TensorBase", "torch._C._TensorBase"}
_OF_A_MODULE = ("_parameters", "_buffers", "_modules")  # where torch.nn.Module keeps attributes


@dataclass(frozen=True)
class Remote:
    """An object in the rank."""

    address: int


@dataclass(frozen=True)
class Array:
    """A numpy array or a tensor, or a part of one."""

    kind: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    data: int | None  # None where its elements cannot be read, as on a GPU


@dataclass(frozen=True)
class Items:
    """A slice of a list or a tuple."""

    kind: str
    addresses: tuple[int, ...]


@dataclass(frozen=True)
class Text:
    """What can only be shown."""

    text: str


Value = Union[Remote, Array, Items, Text, bool, int, float, str, None, slice, tuple["Value", ...]]


def invalid(reason: str) -> NoValue:
    return NoValue(Outcome("invalid", reason=reason))


def unknown(reason: str) -> NoValue:
    return NoValue(Outcome("unknown", reason=reason))


class Access(Values):
    """Each method raises `NoValue`, or what `Objects` does if an object changes under it."""

    most_items, room, every_field = 100, 400, True
    trail: list[int] | None = (
        None  # if it is a list, it gets the address of each object that is met
    )

    def type_of(self, value: int) -> int:
        if self.trail is not None:
            self.trail.append(value)
        return super().type_of(value)

    def text_of(self, value: Value, name: str) -> str:
        """`name` may say that it is secret."""
        if isinstance(value, Remote):
            value = self._as_array(value.address) or value
        if isinstance(value, Remote):
            if (text := self.shown(value.address, name)) is None:
                raise ValueError("it is not an object")
            return text
        if isinstance(value, Array):
            return self._array_text(value)
        if isinstance(value, Items):
            return self._listed(value.kind, [*map(Remote, value.addresses)], name)
        if isinstance(value, Text):
            return value.text
        return self._listed("tuple", [*value], name) if isinstance(value, tuple) else repr(value)

    def _listed(self, kind: str, items: list[Value], name: str) -> str:
        inner = self._joined((self.text_of(item, name) for item in items), len(items))
        return f"[{inner}]" if kind == "list" else f"({inner}{',' * (len(items) == 1)})"

    def plain(self, value: Value) -> Value:
        """As a number, a string, None or a tuple, if it is one."""
        if isinstance(value, Remote):
            lineage = self._lineage(value.address)
            if (
                form := FORMATS.get(lineage[0].removeprefix("numpy."))
                if "." in lineage[0]
                else None
            ):
                return self._number(value.address + _BODY, form)
            if lineage[0] in ("NoneType", "float") or {"int", "str"}.intersection(lineage):
                return self.scalar(value.address)
            if lineage[0] == "tuple" and self.length(value.address) <= self.most_items:
                value = tuple(map(Remote, self.sequence(value.address)))
            else:
                value = self._as_array(value.address) or value
        if isinstance(value, Array) and value.data and math.prod(value.shape) == 1:
            return self._number(value.data, FORMATS[value.dtype])
        return tuple(map(self.plain, value)) if isinstance(value, tuple) else value

    def kind(self, value: Value) -> str:
        if isinstance(value, Remote):
            return self.type_name(value.address).rpartition(".")[2]
        return value.kind if isinstance(value, (Array, Items)) else type(value).__name__

    def member(self, value: Value, name: str) -> Value:
        array = self._as_array(value.address) if isinstance(value, Remote) else value
        if isinstance(array, Array) and name in ("shape", "ndim", "dtype"):
            known: dict[str, Value] = {
                "shape": array.shape,
                "ndim": len(array.shape),
                "dtype": Text(array.dtype),
            }
            return known[name]
        if isinstance(array, Array) and (array.kind, name) == ("ndarray", "size"):
            return math.prod(array.shape)
        if isinstance(value, Remote):
            name = self._mangled(value.address, name)
        if isinstance(value, Remote) and (found := self._member(value.address, name)):
            return Remote(found)
        if isinstance(value, Remote) and self._overrides(value.address, "__getattr__"):
            raise invalid(f"{self.kind(value)} computes .{name}, and {NO_CALLS}")
        raise invalid(f"{self.kind(value)} has no attribute {name}")

    def _mangled(self, value: int, name: str) -> str:
        """Python keeps `self.__x` under its class's name. That of a base may have another."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        spellings = [f"_{kind.lstrip('_')}{name}" for kind in self._lineage(value)]
        found = [one for one in dict.fromkeys((name, *spellings)) if self._member(value, one)]
        if found[1:]:
            raise invalid(f".{name} may be .{' and .'.join(found)}")
        return found[0] if found else name

    def _member(self, value: int, name: str) -> int | None:
        """In the order of `object.__getattribute__`."""
        if self._overrides(value, "__getattribute__"):
            raise invalid(f"{self.type_name(value)} computes its attributes, and {NO_CALLS}")
        if name == "__class__":
            return self.type_of(value)
        is_class = "type" in self._lineage(value)
        shared = self._inherited(value if is_class else self.type_of(value), name)
        if shared and not is_class and self.word(self.type_of(shared) + _SET):
            return self._slot(value, shared, name)
        if own := None if is_class else self.attribute(value, name):
            return own
        if shared and self.word(self.type_of(shared) + _GET):
            return shared if self.type_name(shared) == "function" else self._slot(0, shared, name)
        tables = filter(None, (self.attribute(value, table) for table in _OF_A_MODULE))
        held = (self.lookup(table, name) for table in tables if "Module" in self._lineage(value))
        return shared or next(filter(None, held), None)

    def _slot(self, value: int, descriptor: int, name: str) -> int:
        kind = self.type_name(descriptor).rpartition(".")[2]
        if value and kind == "_tuplegetter":
            return self.sequence(value)[self.word(descriptor + _BODY)]
        if value and kind == "member_descriptor":
            form, offset = struct.unpack("8xi4xq", self.read(self.word(descriptor + _MEMBER), 24))
            if form in _HOLDS_OBJECT:
                if found := self.object_at(value - self.extra + offset):
                    return found
                raise unknown(f".{name} has not been set")
        raise invalid(f".{name} is a property, which would run code, and {NO_CALLS}")

    def _inherited(self, kind: int, name: str) -> int | None:
        found = (self.attribute(base, name) for base in self.sequence(self.object_at(kind + _MRO)))
        return next(filter(None, found), None)

    def _overrides(self, value: int, method: str) -> bool:
        """Whether its class has the method in Python."""
        found = self._inherited(self.type_of(value), method)
        return bool(found and self.type_name(found) == "function")

    def size(self, value: Value) -> int:
        if isinstance(value, Remote):
            value = self._as_array(value.address) or value
        if isinstance(value, Remote):
            self._require_plain(value.address, "__len__")
            lineage = set(self._lineage(value.address))
            if lineage & {"set", "frozenset"}:
                return self.word(value.address + _BODY + 8)
            if lineage & {
                "list",
                "tuple",
                "dict",
                "str",
                "bytes",
                "bytearray",
                "collections.deque",
            }:
                return self.word(value.address + _BODY)
        elif isinstance(value, Array) and value.shape:
            return value.shape[0]
        elif isinstance(value, Items):
            return len(value.addresses)
        elif isinstance(value, (tuple, str)):
            return len(value)
        raise invalid(f"padbpy cannot read the length of {self.kind(value)}")

    def item(self, value: Value, key: Value) -> Value:
        """`key` is plain."""
        if isinstance(value, Remote):
            value = self._as_array(value.address) or value
        if isinstance(value, Array):
            return self._part(value, key if isinstance(key, tuple) else (key,))
        if isinstance(value, Remote):
            self._require_plain(value.address, "__getitem__")
            lineage = self._lineage(value.address)
            if "dict" in lineage:
                return self._entry(value.address, key)
            if kind := next((kind for kind in ("list", "tuple") if kind in lineage), None):
                return self._of_sequence(value.address, kind, key)
        if isinstance(value, Items):
            found = _picked(range(len(value.addresses)), key)
            if isinstance(found, int):
                return Remote(value.addresses[found])
            return Items(value.kind, tuple(value.addresses[index] for index in found))
        if isinstance(value, tuple):
            found = _picked(range(len(value)), key)
            return value[found] if isinstance(found, int) else tuple(value[i] for i in found)
        raise invalid(f"padbpy cannot subscript {self.kind(value)}")

    def has_key(self, value: Value, key: Value) -> bool:
        """Or item."""
        if isinstance(value, Remote):
            self._require_plain(value.address, "__contains__")
            if "dict" in self._lineage(value.address):
                return any(self._entries_at(value.address, key))
        if self.size(value) > _MOST_KEYS:
            raise unknown(f"the {self.kind(value)} is too large to search")
        return any(self.plain(self.item(value, i)) == key for i in range(self.size(value)))

    def _require_plain(self, value: int, method: str) -> None:
        if self._overrides(value, method):
            raise invalid(f"{self.type_name(value)} has a {method} of its own, and {NO_CALLS}")

    def _of_sequence(self, value: int, kind: str, key: Value) -> Value:
        found = _picked(range(self.length(value)), key)
        if isinstance(found, int):
            return Remote(self.element(value, found))
        if len(found) > _MOST_KEYS:
            raise unknown("the slice is too large to read")
        return Items(kind, tuple(self.element(value, index) for index in found))

    def _entry(self, value: int, key: Value) -> Value:
        for found in self._entries_at(value, key):
            exported = isinstance(key, str) and (key, self.text(found, 4096)) in self._environment
            return Text(ENVIRONMENT) if exported else Remote(found)
        raise unknown("the dict has no such key")

    def _entries_at(self, value: int, key: Value) -> Iterator[int]:
        if self.length(value) > _MOST_KEYS:
            raise unknown("the dict is too large to search")
        if isinstance(key, str) and key.isascii():
            yield from filter(None, [self.lookup(value, key)])
            return
        for other, found in self.items(value):
            with contextlib.suppress(ValueError):  # it is a very long string or number
                yield from [found] * (self.plain(Remote(other)) == key)

    def _as_array(self, value: int) -> Array | None:
        """A subclass may mean something else by its data, as a masked array does."""
        lineage = self._lineage(value)
        if lineage[0] in ("numpy.ndarray", "memmap"):
            return self._numpy(value)
        if _TENSORS.intersection(lineage):
            with contextlib.suppress(cxx.Misshapen):
                return self._torch(value, lineage[0])
        return None

    def _numpy(self, value: int) -> Array:
        data, count, sizes, strides, dtype = struct.unpack(
            "Qi4x2Q8xQ", self.read(value + _BODY, 48)
        )
        name = self._c_name(self.object_at(self.object(dtype) + _BODY))
        if not (0 <= count <= _MOST_DIMENSIONS and name.startswith("numpy.")):
            raise ValueError("its arrays are not laid out as numpy's")
        shape, steps = (
            struct.unpack(f"{count}q", self.read(at, 8 * count)) for at in (sizes, strides)
        )
        name = name.removeprefix("numpy.").rstrip("_")
        native = self.read(self.object(dtype) + _BODY + 10, 1) != b">"
        return Array("ndarray", name, shape, steps, data if native and name in FORMATS else None)

    def _torch(self, value: int, kind: str) -> Array:
        objects = self._cxx.again()
        if not (held := objects.pointer_to(value + _BODY, 16, TENSOR_CLASS)):
            raise cxx.Misshapen
        tensor = tensor_at(objects, address := objects.word(held))
        dtype, shape = str(tensor).partition("[")[0], tensor.sizes
        if kind in ("Tensor", "Parameter") and dtype in FORMATS:
            with contextlib.suppress(cxx.Misshapen):
                width = struct.calcsize(FORMATS[dtype])
                return Array(kind, dtype, shape, *_in_memory(objects, address, shape, width))
        return Array(kind, dtype, shape, (0,) * len(shape), None)

    def _part(self, array: Array, keys: tuple[object, ...]) -> Value:
        if len(keys) > len(array.shape):
            raise invalid(f"the {array.kind} has too few dimensions for that")
        kept, offset = [], 0
        for key, size, stride in zip(keys, array.shape, array.strides):
            found = _picked(range(size), key)
            offset += stride * (found if isinstance(found, int) else found.start)
            kept += [] if isinstance(found, int) else [(len(found), stride * found.step)]
        kept += list(zip(array.shape, array.strides))[len(keys) :]
        if not (kept or array.data):
            raise unknown(f"padbpy cannot read the elements of this {array.kind}")
        shape, strides = (tuple(pair[side] for pair in kept) for side in (0, 1))
        return replace(array, shape=shape, strides=strides, data=array.data and array.data + offset)

    def _array_text(self, array: Array) -> str:
        head = f"{array.kind} {array.dtype}{list(array.shape)}"
        if not array.data:
            return f"{head} <elements not read>"
        return f"{head} {self._elements(array)}" if array.shape else self._elements(array)

    def _elements(self, array: Array) -> str:
        assert array.data
        if not array.shape:
            number = self._number(array.data, FORMATS[array.dtype])
            return repr(float(f"{number:.7g}") if array.dtype in ("float32", "float16") else number)
        parts = (self._part(array, (i,)) for i in range(min(array.shape[0], self.most_items)))
        texts = (self._elements(part) for part in parts if isinstance(part, Array))
        return f"[{self._joined(texts, array.shape[0])}]"

    def _number(self, address: int, form: str) -> float:
        if not self._cxx.may_follow(address - address % 8):
            raise unknown("its elements are in a device's memory")
        number: float = struct.unpack(form, self.read(address, struct.calcsize(form)))[0]
        return number


def _picked(indexes: range, key: object) -> int | range:
    try:
        return indexes[key]  # type: ignore[call-overload, no-any-return]
    except IndexError:
        raise unknown("there is no such element") from None
    except (TypeError, ValueError):
        raise invalid("an index must be an int or a slice of ints") from None


def _in_memory(
    objects: cxx.Objects, address: int, shape: tuple[int, ...], width: int
) -> tuple[tuple[int, ...], int]:
    """A TensorImpl's strides and first element, if they lie within a storage on the processor."""
    storage, count = objects.word(address + 16), len(shape)
    cxx.require(count <= 5 and objects.is_a(storage, "N3c1011StorageImplE"))
    data, _, _, device, size = objects.words(storage + 16, 5)
    for start in (address + 64, address + 56):  # as in `tensor_at`
        words = objects.words(start, 13)
        if (*words[: count + 1], words[12]) == (count, *shape, math.prod(shape)):
            strides, offset = words[6 : 6 + count], words[11]
            last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides))
            cxx.require(data and device & 0xFF == 0 and (last + 1) * width <= size < 1 << 48)
            return tuple(stride * width for stride in strides), data + offset * width
    raise cxx.Misshapen
