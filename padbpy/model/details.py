"""What the scheduler knows of a job, beyond where it runs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Details:
    pass
