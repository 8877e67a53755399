"""Rewriting any value of the model by the marks on its text fields.

A large job has millions of objects and few distinct texts. So the walk takes one field of all like
objects at a time, and asks a rule once for each text. What was shared stays shared, and what no
rule changes is not copied.
"""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Mapping
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any, Callable, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from padbpy.model.text import MARKS

T = TypeVar("T")
# A mark's rule gets a text, or for `Argument` a whole argv. A class's rule gets each object before
# its fields are rewritten. A rule that changes nothing returns what it got.
Rules = Mapping[Union[str, type], Callable[[Any], Any]]
Changes = dict[int, Any]  # by the id of the original

_TEXTLESS = {"int", "float", "bool", "None", "tuple", "dict", "Literal"}


class Field(NamedTuple):
    name: str
    marks: tuple[str, ...]  # for a dict, those of its keys and of its values
    nested: bool  # it may hold other objects


def rewritten(value: T, rules: Rules) -> T:
    """Text that no field marks is `Data`. Raises TypeError for what is not of the model."""
    result: T = _changes([value], ("Data",), rules).get(id(value), value)
    return result


@cache
def fields_with_text(kind: type) -> tuple[Field, ...]:
    names, found = vars(sys.modules[kind.__module__]), []
    for field in dataclasses.fields(kind):
        words = re.findall(r"\w+", re.sub(r"Literal\[.*?\]", "", str(field.type)))
        words = [word for word in words if not (word in _TEXTLESS or _is_choice(names.get(word)))]
        if words:
            marks = tuple(word if word in MARKS else "Data" for word in words)
            found.append(Field(field.name, marks, not set(words) <= {"str", *MARKS}))
    return tuple(found)


def _is_choice(alias: object) -> bool:
    """Whether a type allows only some fixed words."""
    if get_origin(alias) is Union:
        return all(map(_is_choice, get_args(alias)))
    return get_origin(alias) is Literal


def _changes(values: list[Any], marks: tuple[str, ...], rules: Rules) -> Changes:
    changes: Changes = {}
    kinds = set(map(type, values))
    for kind in kinds:
        same: list[Any] = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
        if issubclass(kind, str):
            changes.update(_of_texts(same, rules.get(marks[-1])))
        elif kind is tuple and marks[-1] == "Argument":
            changes.update(_of_texts(same, rules.get("Argument")))
        elif kind in (tuple, list):
            changes.update(_of_sequences(same, marks, rules))
        elif issubclass(kind, dict):
            changes.update(_of_dicts(same, marks, rules))
        elif not issubclass(kind, (int, float, type(None))):
            changes.update(_of_objects(same, kind, rules))
    return changes


def _of_texts(texts: list[Any], rule: Callable[[Any], Any] | None) -> Changes:
    changed = {old: new for old in set(texts) if (new := rule(old)) != old} if rule else {}
    return {id(text): changed[text] for text in texts if text in changed} if changed else {}


def _of_sequences(sequences: list[Any], marks: tuple[str, ...], rules: Rules) -> Changes:
    distinct = dict(zip(map(id, sequences), sequences))
    inner = _changes(list(chain.from_iterable(distinct.values())), marks, rules)
    return {
        key: type(items)(inner.get(id(item), item) for item in items)
        for key, items in (distinct.items() if inner else ())
        if not inner.keys().isdisjoint(map(id, items))
    }


def _of_dicts(dicts: list[dict[Any, Any]], marks: tuple[str, ...], rules: Rules) -> Changes:
    keys = _changes(list(chain.from_iterable(dicts)), marks[:1], rules)
    values = _changes([value for table in dicts for value in table.values()], marks, rules)
    return {
        id(table): {keys.get(id(k), k): values.get(id(v), v) for k, v in table.items()}
        for table in (dicts if keys or values else ())
    }


def _of_objects(originals: list[Any], kind: type, rules: Rules) -> Changes:
    objects = list(map(rules[kind], originals)) if kind in rules else originals
    updates: dict[int, dict[str, Any]] = {}  # by place in the list
    for name, marks, nested in fields_with_text(kind):
        if not nested and rules.keys().isdisjoint(marks):
            continue
        value_of = attrgetter(name)
        if inner := _changes(list(filter(None, map(value_of, objects))), marks, rules):
            for place, key in enumerate(map(id, map(value_of, objects))):
                if key in inner:
                    updates.setdefault(place, {})[name] = inner[key]
    changes: Changes = {}
    if objects is not originals:
        changes = {id(old): new for old, new in zip(originals, objects) if new is not old}
    for place, fields in updates.items():
        changes[id(originals[place])] = dataclasses.replace(objects[place], **fields)
    return changes
