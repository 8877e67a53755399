"""The JSON forms of the model's dataclasses.

`encode` gives the form for users: objects, in which a field is left out while it holds its default.
`pack` gives the form between padbpy and its agents: a list of every field, which is several times
as fast to read. `unpack` reads either, and checks every type against the annotations.

Thousands of agents say much the same. So the fields that a class names in `SHARED` are packed as
JSON text, item by item, and a text that was read lately is not read again.
"""

from __future__ import annotations

import ast
import dataclasses
import json
import reprlib
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, Callable, Literal, TypeVar, cast, get_args, get_origin

from padbpy.model.text import MARKS

T = TypeVar("T")
Reader = Callable[[Any], Any]

_SCALARS: dict[str, tuple[type, ...]] = {
    "int": (int,),
    **dict.fromkeys(("str", *MARKS), (str,)),
    "bool": (bool,),
    "float": (float, int),
}
_PLAIN = frozenset({int, str, bool, float, type(None)})
# The classes that some module imports only for type checking.
LATE_NAMES: dict[str, type] = {}
_MOST_SHARED = 4096  # texts of one class
json_text = json.JSONEncoder(separators=(",", ":")).encode


class Malformed(ValueError):
    """JSON data does not have the shape that its type asks for."""


def encode(value: Any, omit: tuple[str, ...] = ()) -> Any:
    """Turn dataclasses, tuples and dicts into what `json.dumps` takes, less the fields `omit`."""
    kind: type = type(value)
    if kind in _PLAIN:
        return value
    if kind is tuple:
        return [item if type(item) in _PLAIN else encode(item) for item in value]
    if kind is dict:
        return {key: encode(item) for key, item in value.items()}
    data = {}
    for name, default in _defaults(kind):
        item = getattr(value, name)
        if item is not default and name not in omit and (default is None or item != default):
            data[name] = item if type(item) in _PLAIN else encode(item)
    return data


def pack(value: Any) -> Any:
    kind: type = type(value)
    if kind in _PLAIN:
        return value
    if kind is dict:
        return {key: pack(item) for key, item in value.items()}
    items = value if kind is tuple else _getter(kind)(value)
    data = [item if type(item) in _PLAIN else pack(item) for item in items]
    for index in () if kind is tuple else _shared(kind):
        several = type(items[index]) is tuple
        data[index] = list(map(json_text, data[index])) if several else json_text(data[index])
    return data


def unpack(kind: type[T], data: Any) -> T:
    """Build a dataclass from its JSON form, which is used up. Raises `Malformed`.

    A tuple in `data` is taken as read already.
    """
    result: T = _class_reader(cast(type, kind))(data)
    return result


@cache
def _fields(kind: type) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(kind)


@cache
def _shared(kind: type) -> list[int]:
    return [i for i, field in enumerate(_fields(kind)) if field.name in getattr(kind, "SHARED", ())]


@cache
def _defaults(kind: type) -> tuple[tuple[str, Any], ...]:
    return tuple((field.name, field.default) for field in dataclasses.fields(kind))


@cache
def _getter(kind: type) -> Callable[[Any], Sequence[Any]]:
    """Of the values of all its fields. `attrgetter` gives a tuple only for two or more."""
    names = [name for name, _ in _defaults(kind)]
    return attrgetter(*names) if names[1:] else lambda obj: [getattr(obj, name) for name in names]


@cache
def _class_reader(kind: type) -> Reader:
    # typing.get_type_hints cannot evaluate `int | None` on Python 3.9, so read the text.
    names = {**LATE_NAMES, **vars(sys.modules[kind.__module__])}
    nodes = [ast.parse(str(field.type), mode="eval").body for field in dataclasses.fields(kind)]
    # A large job has millions of scalars, so their types are checked once for each combination.
    plans: dict[tuple[type, ...], list[tuple[int, Reader]]] = {}

    def plan_for(types: tuple[type, ...]) -> list[tuple[int, Reader]]:
        if len(types) != len(nodes):
            raise Malformed(f"{kind.__name__} must have {len(nodes)} fields")
        return [
            (i, (_shared_reader if i in _shared(kind) else _reader)(node, names))
            for i, (got, node) in enumerate(zip(types, nodes))
            if got not in _plain(node)
        ]

    def read(data: Any) -> Any:
        if type(data) is not list:
            data = _in_order(kind, data)
        types = tuple(map(type, data))
        plan = plans.get(types)
        if plan is None:
            plan = plans[types] = plan_for(types)
        for index, reader in plan:
            data[index] = reader(data[index])
        return kind(*data)

    return read


def _in_order(kind: type, data: Any) -> list[Any]:
    if type(data) is not dict:
        _refuse(data, kind.__name__)
    values = []
    for field in _fields(kind):
        if field.name in data:
            values.append(data.pop(field.name))
        elif field.default_factory is not dataclasses.MISSING:
            values.append(field.default_factory())
        elif field.default is not dataclasses.MISSING:
            values.append(field.default)
        else:
            raise Malformed(f"{kind.__name__} lacks its {field.name}")
    if data:
        raise Malformed(f"{kind.__name__} has no field {next(iter(data))[:40]!r}")
    return values


def _plain(node: ast.expr) -> tuple[type, ...]:
    if isinstance(node, ast.BinOp):
        return _plain(node.left) + _plain(node.right)
    return (type(None),) if isinstance(node, ast.Constant) else _SCALARS.get(ast.unparse(node), ())


def _reader(node: ast.expr, names: dict[str, Any]) -> Reader:
    """For a union, this reads only its one member that is not a scalar or None, if it has one."""
    if isinstance(node, ast.BinOp):
        return _reader(node.left if _plain(node.right) else node.right, names)
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
        first, second = node.slice.elts
        if ast.unparse(node.value) == "dict":
            return _dict_of(_reader(second, names))
        scalar = _SCALARS.get(ast.unparse(first))
        return _scalars(scalar) if scalar else _tuple_of(_reader(first, names))
    name = ast.unparse(node)
    if name in _SCALARS:
        types = _SCALARS[name]
        return lambda data: data if type(data) in types else _refuse(data, types[0].__name__)
    if get_origin(names[name]) is Literal:
        choices = get_args(names[name])
        return lambda data: data if data in choices else _refuse(data, name)
    return _class_reader(names[name])


def _shared_reader(node: ast.expr, names: dict[str, Any]) -> Reader:
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
        each = _text_reader(names[ast.unparse(node.slice.elts[0])])
        return lambda data: tuple(map(each, _scalars((str,))(data)))
    one = _text_reader(names[ast.unparse(node)])
    return lambda data: one(data) if type(data) is str else _refuse(data, "str")


@cache
def _text_reader(kind: type) -> Reader:
    reader = _class_reader(kind)

    @lru_cache(_MOST_SHARED)
    def read(text: str) -> Any:
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            _refuse(text, kind.__name__)
        return reader(data)

    return read


@cache
def _scalars(types: tuple[type, ...]) -> Reader:
    allowed = set(types)

    def read(data: Any) -> Any:
        if type(data) not in (list, tuple) or not allowed.issuperset(map(type, data)):
            _refuse(data, f"a list of {types[0].__name__}")
        return tuple(data)

    return read


def _tuple_of(item: Reader) -> Reader:
    def read(data: Any) -> Any:
        if type(data) is not list:
            return data if type(data) is tuple else _refuse(data, "a list")
        return tuple(map(item, data)) if data else ()

    return read


def _dict_of(item: Reader) -> Reader:
    def read(data: Any) -> Any:
        if type(data) is not dict:
            _refuse(data, "an object")
        return {key: item(value) for key, value in data.items()}

    return read


def _refuse(data: Any, wanted: str) -> Any:
    raise Malformed(f"expected {wanted}, found {reprlib.repr(data)[:40]}")
