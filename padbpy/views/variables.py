"""A merged frame's variables, each value with the ranks that it is known for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Optional

from padbpy.analysis.tree import Branch
from padbpy.config import Settings
from padbpy.model.stack import Variable
from padbpy.views import branches, words

Values = dict[Optional[str], set[int]]  # the ranks that hold each


def lines(branch: Branch, most_values: int) -> Iterator[str]:
    """The report's form."""
    for variable, seen in _gathered(branch, ("params", "locals")):
        groups = sorted(seen.items(), key=lambda item: (len(item[1]), min(item[1])))
        texts = [
            f"{words.value(value)} ({words.ranks(ranks)})" for value, ranks in groups[:most_values]
        ]
        if len(groups) > most_values:
            texts.append(f"and {words.count(len(groups) - most_values, 'more value')}")
        yield f"{words.declaration(variable)} = {', '.join(texts)}"


def in_tree(branch: Branch, kind: str, settings: Settings) -> Iterator[str]:
    """padb's form. `kind` is params or locals."""
    found = _gathered(branch, (kind,))
    if not found:
        return
    if kind == "locals":
        found.sort(key=lambda item: item[0].name)
    yield kind
    for name, (_, seen) in zip(aligned([(one.type, one.name) for one, _ in found]), found):
        if len(seen) > max(1, settings.max_distinct_values):
            yield f"  {name}: more than {settings.max_distinct_values} distinct values"
            continue
        texts = [
            f"'{'??' if value is None else words.value(value)}' "
            + branches.rank_spec(seen[value], settings)
            for value in sorted(seen, key=str)
        ]
        if len(texts) == 1:
            yield f"  {name} = {texts[0]}"
        else:
            yield from (f"  {name}:", *(f"      {text}" for text in texts))


def aligned(declared: Sequence[tuple[str | None, str]]) -> list[str]:
    """(type, name) pairs at one width: the types to the left, and the names to the right."""
    width = max(len(kind or "") + len(name) for kind, name in declared) + 1
    return [(kind or "").ljust(width - len(name)) + name for kind, name in declared]


def _gathered(branch: Branch, kinds: Sequence[str]) -> list[tuple[Variable, Values]]:
    found: dict[tuple[str | None, str, int], tuple[Variable, Values]] = {}
    for frame, ranks in branch.deep:
        shadowed: dict[str, int] = defaultdict(int)  # nested blocks may reuse a name
        for variable in (one for kind in kinds for one in getattr(frame, kind) or ()):
            shadowed[variable.name] += 1
            key = (variable.type, variable.name, shadowed[variable.name])
            _, seen = found.setdefault(key, (variable, {}))
            seen.setdefault(variable.value, set()).update(ranks)
    return list(found.values())
