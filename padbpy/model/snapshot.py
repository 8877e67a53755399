"""Everything that was seen of one MPI launch, and everything that could not be, with the reason."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import TYPE_CHECKING

from padbpy.lazy import dataclass
from padbpy.model.activity import Progress
from padbpy.model.job import Job, Launch, Missing, Note, Part
from padbpy.model.ranks import Rank, RankTable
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


class RankGroup:
    """Ranks whose threads have the same stacks, are in the same functions and do the same.

    Their pids, queues and calls' arguments may differ. A group can be a dictionary's key.
    """

    __slots__ = ("first", "numbers", "stacks")

    def __init__(self, first: Rank, stacks: list[int]) -> None:
        self.first = first  # the example
        self.numbers: list[int] = []
        self.stacks = stacks  # for each thread, an index into `Snapshot.stacks`


class _GroupOf(dict[int, RankGroup]):
    def __init__(self, table: RankTable) -> None:
        self._table = table

    def __missing__(self, number: int) -> RankGroup:
        return self[self._table.example(number).rank]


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
        return self._grouped[0]

    @property
    def stacks(self) -> list[tuple[Frame, ...] | None]:
        """Each distinct value of `Thread.frames`, in the order in which the ranks have them."""
        return self._grouped[1]

    @property
    def group_of(self) -> Mapping[int, RankGroup]:
        """To look a rank up in. It lists only the first of each state."""
        return self._grouped[2]

    @cached_property
    def _grouped(self) -> tuple[list[RankGroup], list[tuple[Frame, ...] | None], _GroupOf]:
        # Collecting and loading make equal stacks one object, which is far quicker to compare.
        groups: dict[tuple[object, ...], RankGroup] = {}
        stacks: dict[int, tuple[int, tuple[Frame, ...] | None]] = {}
        group_of = _GroupOf(self.table)
        for like in self.table.like:
            rank = like.first
            threads, activity = rank.threads or (), rank.activity
            key = (
                rank.mpi_call and rank.mpi_call.name,
                activity and (activity.doing, activity.detail, activity.thread),
                *[(id(t.frames), t.incomplete, t.mpi_call and t.mpi_call.name) for t in threads],
            )
            if (group := groups.get(key)) is None:
                own = [stacks.setdefault(id(t.frames), (len(stacks), t.frames))[0] for t in threads]
                group = groups[key] = RankGroup(rank, own)
            group.numbers += like.numbers
            group_of[rank.rank] = group
        for group in groups.values():
            group.numbers.sort()
        return list(groups.values()), [frames for _, frames in stacks.values()], group_of
