"""Masking secrets in any value of the model, and redacting it, by the marks on its fields."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from operator import attrgetter
from typing import Any, Callable, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from padbpy.model.job import Note
from padbpy.model.probes import Fields, Output
from padbpy.model.ranks import RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Variable
from padbpy.model.text import MARKS, MASKED, REDACTED
from padbpy.privacy import patterns
from padbpy.privacy.patterns import Grade, Span, grade_of
from padbpy.privacy.secrets import Secrets

T = TypeVar("T")
# A mark's rule gets a text, or for `Argument` a whole argv. A class's rule gets each object before
# its fields are rewritten. A rule that changes nothing returns what it got.
Rules = Mapping[Union[str, type], Callable[[Any], Any]]
_Changes = dict[int, Any]  # by the id of the original

_TEXTLESS = {"int", "float", "bool", "None", "tuple", "dict", "Literal"}
# Views do sums with a time, and a key may well hold today's date.
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z-]+")
NOTE = Note("redact is set, so values, arguments, source lines and output are left out")
_LETTER = r"-?\d+ '(\\.\d*|[^'])'"
_NEVER_REDACTED = ("Label", "Name")


def released(value: T, *, redact: bool = False) -> T:
    """Any value of the model with its secrets masked, and with `redact` less the program's data.

    Everything takes this one step before it is printed, saved, drawn or returned.
    Agents have masked what only a node can know. This masks what the value itself gives away, and
    the secrets of padbpy's own environment, from which the job was most likely submitted.
    """
    secrets = Secrets()
    secrets.learn_environment(os.environ.items())
    value = masked(value, secrets, labels=redact, also={Snapshot: _still_redacted})
    return _redacted(value) if redact else value


def released_live(snapshots: list[Snapshot], *, redact: bool = False) -> list[Snapshot]:
    """The same for snapshots that were just collected.

    All of their ranks and usage came through an agent's mask, so that bulk is not searched again.
    """
    if redact:
        return released(snapshots, redact=True)
    rests = released([replace(snapshot, table=RankTable(), usage=None) for snapshot in snapshots])
    return [replace(rest, table=s.table, usage=s.usage) for rest, s in zip(rests, snapshots)]


def masked(value: T, secrets: Secrets, *, labels: bool = False, also: Rules | None = None) -> T:
    """`secrets` learns what the value gives away, so that all its other copies go too.

    A `Label` cannot be a copy, and agents and analyses go by labels, so they are searched only
    on request.
    """
    name, data = partial(_text, secrets, in_name=True), partial(_text, secrets)
    rules: Rules = {
        **dict.fromkeys(("Name", *["Label"] * labels), name),
        **dict.fromkeys(("ErrorLine", "Data"), data),
        # These come from the scheduler, so no agent has searched them for the job's secrets.
        "Title": lambda text: name(_without_random_words(text) if " " in text else text),
        "CommandLine": lambda text: data(_without_random_words(text)),
        "Code": partial(_text, secrets, code=True),
        "Argument": partial(masked_arguments, secrets=secrets),
        Variable: partial(_variable, secrets),
        Fields: lambda fields: fields.with_command_line(data),
        **(also or {}),
    }
    known = len(secrets)
    value = rewritten(value, rules)
    return value if len(secrets) == known else rewritten(value, rules)


def _text(secrets: Secrets, text: str, *, in_name: bool = False, code: bool = False) -> str:
    if _TIME.fullmatch(text):
        return text
    spans = list(patterns.in_text(text, code=code))
    secrets.learn_spans(text, spans)
    spans += secrets.copies(text, in_name=in_name)
    return _covered(text, spans) if spans else text


def _without_random_words(line: str) -> str:
    return _covered(line, patterns.random_words(line))


def _variable(secrets: Secrets, variable: Variable) -> Variable:
    """A string is a secret if the name of its variable says so."""
    if not (variable.value and grade_of(variable.name, in_code=True)):
        return variable
    head = f"{variable.name} = "
    found = patterns.in_text(head + variable.value, code=True)
    spans = [(start - len(head), end - len(head)) for start, end in found if start >= len(head)]
    secrets.learn_spans(variable.value, spans)
    spans += secrets.copies(variable.value, in_name=False)
    return replace(variable, value=_covered(variable.value, spans)) if spans else variable


def masked_value(expression: str, value: str, secrets: Secrets) -> str:
    """An expression's value. Its strings are secrets if any name in the expression says so."""
    names = re.findall(r"[^\W\d][\w-]*", expression) + re.findall(r"\w+", expression)
    grade = max((grade_of(name, in_code=not name.isupper()) for name in names), default=Grade.NONE)
    spans = list(patterns.in_literals(value, grade))
    secrets.learn_spans(value, spans)
    # A password may also be asked for letter by letter, and gdb gives each with its code.
    letters = re.finditer(_LETTER, value) if grade == Grade.PASSWORD else ()
    spans += (letter.span() for letter in letters)
    return _text(secrets, _covered(value, spans), code=True)


def masked_arguments(argv: tuple[str, ...], secrets: Secrets) -> tuple[str, ...]:
    secrets.learn_arguments(argv)
    spans, result, offset = list(patterns.in_arguments(argv)), [], 0
    for argument in argv:
        own = ((max(start - offset, 0), min(end - offset, len(argument))) for start, end in spans)
        # The program's own name is a path like any other.
        copies = secrets.copies(argument, in_name=not offset and " " not in argument)
        result.append(_covered(argument, chain(own, copies)))
        offset += len(argument) + 1
    return tuple(result)


def _covered(text: str, spans: Iterable[Span]) -> str:
    """Spans that touch get one mask, which says nothing of their length."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if start > done or not pieces:
            pieces += (text[done:start], MASKED)
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _still_redacted(snapshot: Snapshot) -> Snapshot:
    """One that says that it is redacted is made so, whoever wrote it."""
    return _redacted(snapshot) if NOTE in snapshot.notes else snapshot


def _redacted(value: T) -> T:
    return rewritten(value, _REDACTIONS)


def _command_line(line: str) -> str:
    """Only the program. Where an assignment comes first, there is no telling where that ends."""
    program, *rest = line.split(None, 1) or [""]
    return REDACTED if "=" in program else f"{program} {REDACTED}" if rest else program


def _program_only(argv: tuple[str, ...]) -> tuple[str, ...]:
    program, *rest = _command_line(argv[0]).split() or [""]  # which may be a process's whole title
    return (program, REDACTED) if rest or argv[1:] else (program,)


def _title(name: str) -> str:
    is_command = re.search(r"\s", name) and re.search(r"\s-+\w|[/=;|&$\n]|\w\.[a-z]", name)
    return _command_line(name) if is_command else name


def _error_line(line: str) -> str:
    """Only the exception's class."""
    if kind := re.match(r"[\w.]+(?=: )", line):
        return f"{kind[0]}: {REDACTED}"
    return line if re.fullmatch(r"[\w.]*(Error|Exception|Interrupt|Exit)", line) else REDACTED


def _snapshot(snapshot: Snapshot) -> Snapshot:
    notes = snapshot.notes if NOTE in snapshot.notes else (*snapshot.notes, NOTE)
    return replace(snapshot, notes=notes, sources=())


_REDACTIONS: Rules = {
    **{mark: lambda _: REDACTED for mark in MARKS if mark not in _NEVER_REDACTED},
    "Title": _title,
    "CommandLine": _command_line,
    "Argument": _program_only,
    "ErrorLine": _error_line,
    Variable: lambda var: replace(var, value=REDACTED),  # whether or not it could be read
    Output: lambda out: replace(out, stdout=out.stdout[:1], stderr=out.stderr[:1]),
    Fields: lambda fields: fields.with_command_line(_command_line),
    Snapshot: _snapshot,
}


class _Field(NamedTuple):
    name: str
    marks: tuple[str, ...]  # for a dict, those of its keys and of its values
    nested: bool  # it may hold other objects


def rewritten(value: T, rules: Rules) -> T:
    """Text that no field marks is `Data`. Raises TypeError for what is not of the model.

    A large job has millions of objects and few distinct texts. So the walk takes one field of all
    like objects at a time, and asks a rule once for each text. What was shared stays shared, and
    what no rule changes is not copied.
    """
    result: T = _changes([value], ("Data",), rules).get(id(value), value)
    return result


@cache
def _fields_with_text(kind: type) -> tuple[_Field, ...]:
    names, found = vars(sys.modules[kind.__module__]), []
    for field in dataclasses.fields(kind):
        words = re.findall(r"\w+", re.sub(r"Literal\[.*?\]", "", str(field.type)))
        words = [word for word in words if not (word in _TEXTLESS or _is_choice(names.get(word)))]
        if words:
            marks = tuple(word if word in MARKS else "Data" for word in words)
            found.append(_Field(field.name, marks, not set(words) <= {"str", *MARKS}))
    return tuple(found)


def _is_choice(alias: object) -> bool:
    """Whether a type allows only some fixed words."""
    if get_origin(alias) is Union:
        return all(map(_is_choice, get_args(alias)))
    return get_origin(alias) is Literal


def _changes(values: list[Any], marks: tuple[str, ...], rules: Rules) -> _Changes:
    changes: _Changes = {}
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


def _of_texts(texts: list[Any], rule: Callable[[Any], Any] | None) -> _Changes:
    changed = {old: new for old in set(texts) if (new := rule(old)) != old} if rule else {}
    return {id(text): changed[text] for text in texts if text in changed} if changed else {}


def _of_sequences(sequences: list[Any], marks: tuple[str, ...], rules: Rules) -> _Changes:
    distinct = dict(zip(map(id, sequences), sequences))
    inner = _changes(list(chain.from_iterable(distinct.values())), marks, rules)
    return {
        key: type(items)(inner.get(id(item), item) for item in items)
        for key, items in (distinct.items() if inner else ())
        if not inner.keys().isdisjoint(map(id, items))
    }


def _of_dicts(dicts: list[dict[Any, Any]], marks: tuple[str, ...], rules: Rules) -> _Changes:
    keys = _changes(list(chain.from_iterable(dicts)), marks[:1], rules)
    values = _changes([value for table in dicts for value in table.values()], marks, rules)
    return {
        id(table): {keys.get(id(k), k): values.get(id(v), v) for k, v in table.items()}
        for table in (dicts if keys or values else ())
    }


def _of_objects(originals: list[Any], kind: type, rules: Rules) -> _Changes:
    objects = list(map(rules[kind], originals)) if kind in rules else originals
    updates: dict[int, dict[str, Any]] = {}  # by place in the list
    for name, marks, nested in _fields_with_text(kind):
        if not nested and rules.keys().isdisjoint(marks):
            continue
        value_of = attrgetter(name)
        if inner := _changes(list(filter(None, map(value_of, objects))), marks, rules):
            for place, key in enumerate(map(id, map(value_of, objects))):
                if key in inner:
                    updates.setdefault(place, {})[name] = inner[key]
    changes: _Changes = {}
    if objects is not originals:
        changes = {id(old): new for old, new in zip(originals, objects) if new is not old}
    for place, fields in updates.items():
        changes[id(originals[place])] = replace(objects[place], **fields)
    return changes
