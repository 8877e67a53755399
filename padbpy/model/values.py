"""What an expression comes to on each rank."""

from __future__ import annotations

from dataclasses import dataclass

from padbpy.model.text import Code, Name


@dataclass(frozen=True)
class Evaluation:
    """Ranks on which it has the same value, or has none for the same reason."""

    ranks: tuple[int, ...]
    value: Code | None
    reason: Name | None = None


@dataclass(frozen=True)
class Printed:
    expression: Name
    evaluations: tuple[Evaluation, ...]
