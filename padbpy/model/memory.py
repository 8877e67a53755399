"""How a scheduler limits a job's memory, as far as that bears on starting agents."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from padbpy.model.text import Label

if TYPE_CHECKING:
    from padbpy.model.polled import PolledLimit


class MemoryRules(NamedTuple):
    full: frozenset[Label] = frozenset()  # hosts where nothing more may be charged to the job
    tight: frozenset[Label] = frozenset()  # hosts where an agent is better off outside the job
    adopts_logins: bool = False  # a login to one of the job's nodes may be charged to it
    polled: Mapping[Label, PolledLimit] = {}  # by host
