"""A user's jobs and fair share."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class JobList:
    pass
