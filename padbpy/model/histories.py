"""The collectives that a rank has issued, where its runtime numbers them. None is unknown."""

from __future__ import annotations

from padbpy.lazy import dataclass
from padbpy.model.text import Code, Label, Name


@dataclass(frozen=True)
class Site:
    """The line of the user's script that issued an operation, and the code around it."""

    file: Name
    line: int
    through: Label | None = None  # the library's function that the line calls, such as `backward`
    # From the source, in this frame and the user's others outside it. A place is `file:line`.
    loops: tuple[Name, ...] | None = None  # where each loop around it begins, the innermost first
    condition: Code | None = None  # an `if` around it that asks which rank this is
    handler: Name | None = None  # an `except` that would catch its exception, and carry on


@dataclass(frozen=True)
class Collective:
    number: int  # every member gives the same one to the same collective
    name: Label  # as the runtime's table has it, such as `all_reduce`
    finished: bool | None
    shapes: Label | None = None  # as a user would write them, such as `float32[64, 32]`
    bytes: int | None = None  # only where every member must give the same
    site: Site | None = None


@dataclass(frozen=True)
class GroupHistory:
    """Of one rank on one of its communicators."""

    communicator_id: int
    backend: Label  # such as gloo or nccl
    issued: int | None  # the number of the latest collective; 0 if there has been none
    unfinished: int | None  # the lowest number that has not finished; `issued` + 1 if all have
    collectives: tuple[Collective, ...] = ()  # in order: some of those around `unfinished`
    seconds: int | None = None  # since `unfinished` was issued
    timeout_seconds: int | None = None  # after which the runtime gives that one up
    launched: dict[Label, int] | None = None  # NCCL's own counts, by operation

    def collective(self, number: int | None) -> Collective | None:
        return next((one for one in self.collectives if one.number == number), None)

    @property
    def pending(self) -> int | None:
        """The lowest number that is known to have been issued, and not to have finished."""
        issued, unfinished = self.issued or 0, self.unfinished or 0
        return unfinished if 0 < unfinished <= issued else None


@dataclass(frozen=True)
class Histories:
    """All that a rank's runtime keeps of its past."""

    groups: tuple[GroupHistory, ...] = ()
    # Groups are named by a count, which a rank must raise even for those that it is not in. With
    # the one that it is making.
    groups_made: int | None = None
    setting: Label | None = None  # that would have recorded more, as `NAME=VALUE`
