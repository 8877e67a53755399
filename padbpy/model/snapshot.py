"""Everything that was seen of one MPI launch, and everything that could not be, with the reason."""

from __future__ import annotations

from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING

from padbpy.lazy import dataclass
from padbpy.model.activity import Progress
from padbpy.model.job import Job, Launch, Missing, Note, Part
from padbpy.model.ranks import Rank, RankGroup, RankTable
from padbpy.model.stack import Frame
from padbpy.model.text import Code, Label, Name

if TYPE_CHECKING:
    from padbpy.model.accounting import Account
    from padbpy.model.commands import Command
    from padbpy.model.details import Details
    from padbpy.model.profile import Profile
    from padbpy.model.usage import Usage
    from padbpy.model.values import Printed
OF_THE_JOB: tuple[Part, ...] = ("commands", "usage")  # the others are of each rank
LINES_AROUND = 3  # of source, on each side of a frame


@dataclass(frozen=True)
class Excerpt:
    """Consecutive lines of a source file, around one or more frames."""

    path: Name  # as a frame has it; only a label, never opened again
    first_line: int
    lines: tuple[Code, ...]


class _GroupOf:
    def __init__(self, table: RankTable) -> None:
        self._table = table

    def __getitem__(self, number: int) -> RankGroup:
        known = self._table.grouped.of_example
        return known.get(number) or known[self._table.example(number).rank]


@dataclass(frozen=True)
class Snapshot:
    job: Job
    launch: Launch | None = None
    collected: tuple[Part, ...] = ()
    table: RankTable = field(default_factory=RankTable)
    missing: tuple[Missing, ...] = ()
    notes: tuple[Note, ...] = ()
    progress: Progress | None = None
    entered: Label | None = None  # the group that a login must enter before it may attach
    commands: tuple[Command, ...] | None = None
    usage: Usage | None = None
    account: Account | None = None  # of a job that has finished
    details: Details | None = None
    sources: tuple[Excerpt, ...] = ()
    profile: Profile | None = None
    printed: Printed | None = None

    @cached_property
    def ranks(self) -> tuple[Rank, ...]:
        """Every one, in order. That is slow for a large job, so a report keeps to `table`."""
        return tuple(self.table.ranks())

    @property
    def is_empty(self) -> bool:
        """Whether the nodes were asked, and nothing came of it."""
        return bool(self.collected and not self.table and self.commands is None and not self.usage)

    def numbers(self) -> list[int]:
        """The ranks that were asked for, whether they were seen or are missing."""
        absent = {rank for missing in self.missing for rank in missing.ranks or ()}
        return sorted(absent.union(self.table))

    @property
    def groups(self) -> list[RankGroup]:
        """In the order of their first. They are few even where every rank's messages differ."""
        return self.table.grouped.groups

    @property
    def stacks(self) -> list[tuple[Frame, ...] | None]:
        """Each distinct value of `Thread.frames`, in the order in which the ranks have them."""
        return self.table.grouped.stacks

    @cached_property
    def group_of(self) -> _GroupOf:
        """To look a rank up in."""
        return _GroupOf(self.table)
