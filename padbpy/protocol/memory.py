"""A job's memory limit, as far as it bears on starting agents and on keeping them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from padbpy.lazy import dataclass
from padbpy.model.text import Label


@dataclass(frozen=True)
class PolledLimit:
    job: Label  # its number on that node
    size: int


@dataclass(frozen=True)
class PolledLimits:
    """A request to keep within these. The answer has the one that counts the agent, if any does."""

    BY_MACHINE = "limits"

    limits: dict[Label, PolledLimit]


class MemoryRules(NamedTuple):
    full: frozenset[Label] = frozenset()  # hosts where nothing more may be charged to the job
    tight: frozenset[Label] = frozenset()  # hosts where an agent is better off outside the job
    adopts_logins: bool = False  # a login to one of the job's nodes may be charged to it
    polled: Mapping[Label, PolledLimit] = {}  # by host
