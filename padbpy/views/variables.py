"""A merged frame's variables, each value with the ranks that it is known for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from padbpy.analysis.tree import Branch
from padbpy.views import words


def lines(branch: Branch, most_values: int, *, params: bool, locals: bool) -> Iterator[str]:
    values: dict[tuple[str, int], dict[str | None, set[int]]] = {}
    for frame, ranks in branch.deep:
        shown = (*((params and frame.params) or ()), *((locals and frame.locals) or ()))
        shadowed: dict[str, int] = defaultdict(int)  # nested blocks may reuse a name
        for variable in shown:
            declared = words.declaration(variable)
            shadowed[declared] += 1
            seen = values.setdefault((declared, shadowed[declared]), {})
            seen.setdefault(variable.value, set()).update(ranks)
    for (declared, _), seen in values.items():
        groups = sorted(seen.items(), key=lambda item: (len(item[1]), min(item[1])))
        texts = [
            f"{words.value(value)} ({words.ranks(ranks)})" for value, ranks in groups[:most_values]
        ]
        if len(groups) > most_values:
            texts.append(f"and {words.count(len(groups) - most_values, 'more value')}")
        yield f"{declared} = {', '.join(texts)}"
