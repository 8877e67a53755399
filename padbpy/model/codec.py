"""The JSON form of the model's dataclasses, driven by their annotations.

A field with no default is always written. A field with a default is left out while it holds it.
Decoding checks every type and ignores keys that it does not know.
"""

from __future__ import annotations

import ast
import dataclasses
import sys
from functools import cache
from typing import Any, Callable, Literal, TypeVar, cast, get_args, get_origin

T = TypeVar("T")
Decoder = Callable[[Any], Any]

_SCALARS = {"int": (int,), "str": (str,), "bool": (bool,), "float": (float, int)}
_PLAIN = frozenset({int, str, bool, float, type(None)})


class Malformed(ValueError):
    """JSON data does not have the shape that its type asks for."""


def encode(value: Any, omit: str | None = None) -> Any:
    """Turn dataclasses, tuples and dicts into what `json.dumps` takes, less the field `omit`."""
    kind: type = type(value)
    if kind in _PLAIN:
        return value
    if kind is tuple or kind is list:
        return [item if type(item) in _PLAIN else encode(item) for item in value]
    if kind is dict:
        return {key: encode(item) for key, item in value.items()}
    data = {}
    for name, default in _defaults(kind):
        item = getattr(value, name)
        if item is not default and name != omit and (default is None or item != default):
            data[name] = item if type(item) in _PLAIN else encode(item)
    return data


def decode(kind: type[T], data: Any) -> T:
    """Build a dataclass from its JSON form, or raise `Malformed`."""
    result: T = _class_decoder(cast(type, kind))(data)
    return result


@cache
def _defaults(kind: type) -> tuple[tuple[str, Any], ...]:
    return tuple((field.name, field.default) for field in dataclasses.fields(kind))


@cache
def _class_decoder(kind: type) -> Decoder:
    # typing.get_type_hints cannot evaluate `int | None` on Python 3.9, so read the text.
    names = vars(sys.modules[kind.__module__])
    decoders = {
        field.name: _decoder(ast.parse(str(field.type), mode="eval").body, names)
        for field in dataclasses.fields(kind)
    }

    def decode_object(data: Any) -> Any:
        if type(data) is not dict:
            raise Malformed(f"{kind.__name__} must be an object")
        values = {key: decoders[key](item) for key, item in data.items() if key in decoders}
        try:
            return kind(**values)
        except TypeError:
            raise Malformed(f"{kind.__name__} lacks a key") from None

    return decode_object


def _decoder(node: ast.expr, names: dict[str, Any]) -> Decoder:
    if isinstance(node, ast.BinOp):
        left = _decoder(node.left, names)
        if isinstance(node.right, ast.Constant):
            return lambda data: None if data is None else left(data)
        return _either(left, _decoder(node.right, names))
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple):
        first, second = node.slice.elts
        if ast.unparse(node.value) == "dict":
            return _dict_of(_decoder(second, names))
        return _tuple_of(_decoder(first, names))
    name = ast.unparse(node)
    if name in _SCALARS:
        types = _SCALARS[name]
        return lambda data: data if type(data) in types else _refuse(data, name)
    if get_origin(names[name]) is Literal:
        choices = get_args(names[name])
        return lambda data: data if data in choices else _refuse(data, name)
    return _class_decoder(names[name])


def _either(first: Decoder, second: Decoder) -> Decoder:
    def decode_either(data: Any) -> Any:
        try:
            return first(data)
        except Malformed:
            return second(data)

    return decode_either


def _tuple_of(item: Decoder) -> Decoder:
    return lambda data: tuple(map(item, data)) if type(data) is list else _refuse(data, "a list")


def _dict_of(item: Decoder) -> Decoder:
    def decode_dict(data: Any) -> Any:
        if type(data) is not dict:
            _refuse(data, "an object")
        return {key: item(value) for key, value in data.items()}

    return decode_dict


def _refuse(data: Any, wanted: str) -> Any:
    raise Malformed(f"expected {wanted}, found {repr(data)[:40]}")
