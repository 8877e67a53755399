"""What a running job uses, and what it was given."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    pass


@dataclass(frozen=True)
class Measured:
    pass


@dataclass(frozen=True)
class Allotment:
    pass


@dataclass(frozen=True)
class Usage:
    pass
