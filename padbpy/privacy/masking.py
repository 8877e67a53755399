"""Putting `<masked>` in place of secrets, in any value of the model."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

from padbpy.model.probes import Fields
from padbpy.model.stack import Variable
from padbpy.model.text import MASKED
from padbpy.privacy import patterns
from padbpy.privacy.names import grade_of
from padbpy.privacy.patterns import Span
from padbpy.privacy.rewrite import Rules, rewritten
from padbpy.privacy.secrets import Secrets

T = TypeVar("T")

# Views do sums with a time, and a key may well hold today's date.
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z-]+")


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
        "Argument": partial(_arguments, secrets),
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


def _arguments(secrets: Secrets, argv: tuple[str, ...]) -> tuple[str, ...]:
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
