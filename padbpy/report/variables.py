"""A merged frame's variables in the report's form: the user's own, each value with its ranks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from padbpy import lazy
from padbpy.config.settings import Settings
from padbpy.model.stack import Variable
from padbpy.report.padb.stacks import Values, values_by_variable
from padbpy.runtimes.packages import is_fortran
from padbpy.stacks import Branch
from padbpy.text import words
from padbpy.text.layout import cut
from padbpy.text.names import short

_WIDTH = 110
_SHORTEST_VALUE = 40  # that a long declaration leaves room for
# Names that are reserved for compilers, or that no source could hold.
_GENERATED = lazy.pattern(r"__|.*[.#<]")
# A Python object with nothing to show.
_OPAQUE = lazy.pattern(r"<[A-Z_]\w*>|<(function|method|module|type|generator)>")
# What gdb says before a container's elements, and before what a reference refers to.
_CONTAINER = lazy.pattern(
    r"std::[\w:<>]+ (?:of length (\d{1,20}), capacity \d+|with (\d{1,20}) elements?)"
)
_PREAMBLE = lazy.pattern(r"^(@0x[0-9a-f]+: |std::(__cxx11::)?(forward_)?list = )")
# What follows a string in its buffer: in C whatever was there before, and in Fortran blanks.
_PADDING = lazy.pattern(
    r"""^("[^"\\]+"), '\\000' <repeats .*|^('[^']+'), ' ' <repeats \d+ times>.*"""
)
# The last may be cut short.
_ADDRESS = lazy.pattern(r"\b0x([0-9a-f]{9,}(\.\.\.$)?|[0-9a-f]*\.\.\.$)")


def variable_lines(branch: Branch, settings: Settings, most: int | None = None) -> Iterator[str]:
    """If there are more than `most`, those that say the most about where a rank has got to."""
    fortran = branch.frame is not None and is_fortran(branch.frame)
    python = branch.frame is not None and bool(branch.frame.language)
    own = [
        (variable, seen)
        for variable, seen in values_by_variable(branch, ("params", "locals"))
        if not _GENERATED.match(variable.name)
        and not (fortran and variable.name.startswith("_"))
        and not (python and all(_OPAQUE.fullmatch(value or "") for value in seen))
    ]
    known = [(variable, _merged(seen)) for variable, seen in own if set(seen) != {None}]
    chosen = sorted(
        sorted(
            range(len(known)),
            key=lambda i: (python and known[i][0].name.isupper(), _dullness(known[i][1])),
        )[:most]
    )
    for index in chosen:
        yield from _lines(*known[index], max(1, settings.max_distinct_values))
    if len(chosen) < len(known):
        yield f"and {words.count(len(known) - len(chosen), 'more variable')}; see -X"
    if unknown := [variable.name for variable, seen in own if set(seen) == {None}]:
        yield f"values unknown: {cut(', '.join(unknown), _WIDTH - 20, at=',')}"


def _merged(seen: Values) -> Values:
    """Addresses differ from rank to rank for no reason, so they are left out where they do."""
    merged: Values = {}
    for value, ranks in seen.items():
        value = value and _plain(_ADDRESS.sub("0x...", value) if len(seen) > 1 else value)
        merged.setdefault(value, set()).update(ranks)
    return merged


def _dullness(seen: Values) -> tuple[bool, bool, bool]:
    """Short values come first, and of those the ones that differ, which are often the cause."""
    texts = [text for text in seen if text]
    address = all(re.fullmatch(r"0x([0-9a-f]{5,}|\.\.\.)", text) for text in texts)
    return address, max(map(len, texts), default=0) > 25, len(texts) == 1


def _lines(variable: Variable, seen: Values, most: int) -> Iterator[str]:
    lead = words.declaration(replace(variable, type=variable.type and short(variable.type))) + " = "
    groups = sorted(seen.items(), key=lambda item: (len(item[1]), min(item[1])))
    room = max(_SHORTEST_VALUE, _WIDTH - 12 - len(lead))
    values = [words.value(value) for value, _ in groups[:most]]
    texts = [
        f"{cut(text, room)} ({words.ranks(ranks)})" for text, (_, ranks) in zip(values, groups)
    ]
    if groups[most:]:
        texts.append(f"and {words.count(len(groups) - most, 'more value')}")
    if len(line := lead + ", ".join(texts)) <= _WIDTH or len(texts) == 1:
        yield line
    else:
        yield from (lead.rstrip(), *(f"    {text}" for text in texts))


def _plain(value: str) -> str:
    value = _PADDING.sub(r"\1\2", _PREAMBLE.sub("", value))
    return _CONTAINER.sub(lambda match: words.count(int(match[1] or match[2]), "element"), value)
