"""What an expression comes to on each rank."""

from __future__ import annotations

from padbpy.lazy import dataclass
from padbpy.model.text import Code, Label, Name


@dataclass(frozen=True)
class Value:
    """Ranks on which it has the same value, found in the same place."""

    ranks: tuple[int, ...]
    text: Code
    scope: Label | None = None  # the function whose variables it uses; None if it uses only globals


@dataclass(frozen=True)
class Printed:
    """A rank with no value is among the snapshot's `missing`, with the reason."""

    expression: Name
    values: tuple[Value, ...]
