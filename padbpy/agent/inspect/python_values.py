"""Python's objects as short texts, much as `repr` would give them. No code runs in the process."""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Callable

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.ranks.node import SECRETS
from padbpy.agent.stacks.cpython_objects import Objects
from padbpy.agent.torch import cxx
from padbpy.agent.torch.tensors import TENSOR_CLASS, tensor_at
from padbpy.model.text import MASKED
from padbpy.privacy.patterns import Grade, grade_of, is_secret
from padbpy.runtimes.packages import is_well_known

_LONGEST_TEXT = 200  # a longer one is left out, since a secret that is cut may escape its mask
_MOST_ENTRIES, _MOST_DIMENSIONS, _MOST_BASES = 4096, 64, 32
_MOST_FIELDS, _MOST_DIGITS = 512, 60
_DEEPEST = 2
_SHORTEST_TOKEN = 8
ENVIRONMENT = "<environment>"
_PARAMETER = r"[a-z_]+\d*(\.([a-z_]+\d*|\d+))+"  # a state dict's key, such as layer1.0.weight
_BODY, _NAME, _BASE = 16, 24, 256  # in any object; in PyTypeObject
# Each type of element in numpy and torch, as the `struct` module has it.
FORMATS = {
    **{"float64": "d", "float32": "f", "float16": "e", "bool": "?", "bool_": "?"},
    **{"int64": "q", "int32": "i", "int16": "h", "int8": "b"},
    **{"uint64": "Q", "uint32": "I", "uint16": "H", "uint8": "B"},
}


class Values(Objects):
    """For one reading of one process. As with C, none of its environment leaves the node."""

    most_items = 12  # of a container
    room = 60  # for its items; the one that fills it is still whole
    every_field = False  # of an instance, or else only its numbers and strings

    def __init__(self, target: Target, environment: Collection[tuple[str, str]]) -> None:
        super().__init__(target)
        self._environment = environment
        # Any may be a token, whatever its name. Short values and paths are in most programs too.
        self._exported = [v for _, v in environment if len(v) >= _SHORTEST_TOKEN and v[0] != "/"]
        self._cxx = cxx.Objects(target, {})
        self._lineages: dict[int, list[str]] = {}

    def shown(self, value: int, name: str) -> str | None:
        """None if it cannot be read. `name` is the variable's, which may say that it is secret."""
        with contextlib.suppress(Unreadable, ValueError):
            return self._shown(value, grade_of(name), 0)
        return None

    def _shown(self, value: int, grade: Grade, depth: int) -> str:
        lineage = self._lineage(value)
        name = lineage[0].rpartition(".")[2]
        for kind in lineage:
            if leaf := _LEAVES.get(kind):
                with contextlib.suppress(ValueError, cxx.Misshapen):
                    return leaf(self, value, grade)
                break
            if kind in ("list", "tuple", "dict"):
                return self._container(value, kind, name, grade, depth)
        member = "Enum" in lineage and self.attribute(value, "_name_")
        if member and (label := self.text(member, _LONGEST_TEXT)):
            return f"{name}.{label}"
        fields = [] if depth else self._fields(value, grade)
        return f"{name}({self._joined(fields, len(fields))})" if fields else f"<{name}>"

    def _lineage(self, value: int) -> list[str]:
        """The names of its type and of that one's bases."""
        kind = self.type_of(value)
        if kind not in self._lineages:
            self._lineages[kind] = [self.type_name(value), *map(self._c_name, self._bases(kind))]
        return self._lineages[kind]

    def _bases(self, kind: int) -> list[int]:
        bases: list[int] = []
        while len(bases) < _MOST_BASES and (kind := self.object_at(kind + _BASE)):
            bases.append(kind)
        return bases

    def _is_librarys(self, kind: int) -> bool:
        """Whether a class or one of its bases is, so that its attributes are not the user's."""
        modules = (self.attribute(one, "__module__") for one in (kind, *self._bases(kind)))
        return any(module and is_well_known(self.text(module, _LONGEST_TEXT)) for module in modules)

    def _c_name(self, kind: int) -> str:
        return self.read(self.word(kind + _NAME), 64).partition(b"\0")[0].decode()

    def _scalar(self, value: int, grade: Grade) -> str:
        found = self.scalar(value)
        if type(found) is int and grade == Grade.PASSWORD:
            return MASKED
        digits = len(repr(found).lstrip("-"))
        return repr(found) if digits <= _MOST_DIGITS else f"<int of {digits:,} digits>"

    def _str(self, value: int, grade: Grade) -> str:
        length = self.length(value)
        if length > _LONGEST_TEXT or len(repr(text := self.string(value))) > _LONGEST_TEXT + 2:
            return f"<str of {length:,} characters>"
        if "=" in text and text.partition("=")[::2] in self._environment:
            return ENVIRONMENT
        harmless = grade == Grade.KEY and re.fullmatch(_PARAMETER, text)
        if harmless or not is_secret(grade, text, expanded=True):
            return ENVIRONMENT if any(value in text for value in self._exported) else repr(text)
        SECRETS.learn_spans(text, [(0, len(text))])
        return repr(MASKED)

    def _bytes(self, value: int, _: Grade) -> str:
        return f"<{self.word(value + _BODY):,} bytes>"

    def _set(self, value: int, _: Grade) -> str:
        return f"<{self.type_name(value)} of {self.word(value + _BODY + 8):,}>"

    def _range(self, value: int, _: Grade) -> str:
        ends = [self._scalar(self.object(x), Grade.NONE) for x in self.words(value + _BODY, 3)]
        return f"range({', '.join(ends[:2] if ends[2] == '1' else ends)})"

    def _array(self, value: int, _: Grade) -> str:
        count, sizes, _strides, _base, dtype = struct.unpack("i4x4Q", self.read(value + 24, 40))
        kind = self._c_name(self.object_at(self.object(dtype) + _BODY))
        if not (0 <= count <= _MOST_DIMENSIONS and kind.startswith("numpy.")):
            raise ValueError("its arrays are not laid out as numpy's")
        shape = list(self.words(sizes, count)) if count else []
        return f"ndarray {kind.removeprefix('numpy.').rstrip('_')}{shape}"

    def _tensor(self, value: int, _: Grade) -> str:
        objects = self._cxx.again()
        if not (held := objects.pointer_to(value + _BODY, 16, TENSOR_CLASS)):
            raise ValueError("its tensors are not laid out as PyTorch's")
        return f"{self.type_name(value)} {tensor_at(objects, objects.word(held))}"

    def _numpy_scalar(self, value: int, _: Grade, form: str) -> str:
        (number,) = struct.unpack(form, self.read(value + _BODY, struct.calcsize(form)))
        return f"{number:.7g}" if form == "f" else repr(number)

    def _container(self, value: int, kind: str, name: str, grade: Grade, depth: int) -> str:
        length = self.length(value)
        # An OrderedDict keeps its order apart from its entries.
        unread = length > _MOST_ENTRIES or "collections.OrderedDict" in self._lineage(value)
        if length and (depth >= _DEEPEST or (kind == "dict" and unread)):
            return f"<{name} of {length:,}>"
        if kind == "dict":
            pairs = self.items(value)[: self.most_items]
            if any(starmap(self._is_exported, pairs)):
                return ENVIRONMENT
            text = f"{{{self._joined(self._pairs(pairs, grade, depth + 1), length)}}}"
        else:
            items = self.sequence(value, self.most_items)
            if len(items) == 2 and self._is_exported(*items):
                return ENVIRONMENT
            labels = self._field_names(value) if name != kind else []
            inner = self._joined(self._items(items, labels, grade, depth + 1), length)
            alone = length == 1 and not labels
            text = f"[{inner}]" if kind == "list" else f"({inner}{',' * alone})"
        return text if name == kind else name + (text if kind == "tuple" else f"({text})")

    def _joined(self, items: Iterable[str], length: int) -> str:
        """The first of `length` items."""
        kept: list[str] = []
        for item in items:
            kept.append(item)
            if len(", ".join(kept)) >= self.room:
                break
        return ", ".join(kept + [f"... {length - len(kept):,} more"] * (len(kept) < length))

    def _is_exported(self, key: int, item: int) -> bool:
        name = self.text(key, _LONGEST_TEXT)
        return bool(name) and (name, self.text(item, _LONGEST_TEXT)) in self._environment

    def _pairs(self, pairs: Iterable[tuple[int, int]], grade: Grade, depth: int) -> Iterator[str]:
        for key, item in pairs:
            own = max(grade, grade_of(self._as_name(key)))
            yield f"{self._shown(key, Grade.NONE, _DEEPEST)}: {self._shown(item, own, depth)}"

    def _items(
        self, items: Sequence[int], labels: Sequence[str], grade: Grade, depth: int
    ) -> Iterator[str]:
        """The first of a pair may be the name of the second, as in what `dict.items` gives."""
        grades = [grade_of(label) for label in labels] or [Grade.NONE] * len(items)
        if len(items) == 2:
            grades[1] = max(grades[1], grade_of(self._as_name(items[0]), in_code=True))
        for index, (item, own) in enumerate(zip(items, grades)):
            text = self._shown(item, max(grade, own), depth)
            yield f"{labels[index]}={text}" if labels else text

    def _as_name(self, key: int) -> str:
        is_bytes = self.type_name(key) == "bytes"
        return self.data(key).decode("latin-1") if is_bytes else self.text(key, _LONGEST_TEXT)

    def _field_names(self, value: int) -> list[str]:
        """Of a named tuple."""
        kind = self.type_of(value)
        with contextlib.suppress(ValueError):
            for names in (self.attribute(one, "_fields") for one in (kind, *self._bases(kind))):
                if names and self.length(names) == self.length(value):
                    return list(map(self.string, self.sequence(names, self.most_items)))
        return []

    def _fields(self, value: int, grade: Grade) -> list[str]:
        """The public attributes of an instance, such as a program's arguments."""
        with contextlib.suppress(Unreadable, ValueError):
            is_code = not {"type", "module", "function"}.isdisjoint(self._lineage(value))
            if is_code or self._is_librarys(self.type_of(value)):
                return []
            table = self._attributes(value)
            entries = self._entries(table) if table and table.length <= _MOST_FIELDS else []
            named = ((self.text(key, _LONGEST_TEXT), item) for key, item in entries if key and item)
            return [
                f"{name}={self._shown(item, max(grade, grade_of(name)), 1)}"
                for name, item in named
                if name[:1].isalpha()
                and (self.every_field or self.type_name(item) in ("int", "float", "bool", "str"))
            ]
        return []


# By the name of a type, or of one of its bases.
_LEAVES: dict[str, Callable[[Values, int, Grade], str]] = {
    **dict.fromkeys(("NoneType", "int", "float"), Values._scalar),
    **dict.fromkeys(("bytes", "bytearray"), Values._bytes),
    **dict.fromkeys(("set", "frozenset"), Values._set),
    **{f"numpy.{name}": partial(Values._numpy_scalar, form=f) for name, f in FORMATS.items()},
    **dict.fromkeys(("torch._C.TensorBase", "torch._C._TensorBase"), Values._tensor),
    "str": Values._str,
    "range": Values._range,
    "numpy.ndarray": Values._array,
}
