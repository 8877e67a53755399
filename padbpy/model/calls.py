"""The MPI function that a thread is in. None is unknown, or does not apply to the function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from padbpy.model.compact import compact
from padbpy.model.queues import Message, Wildcard

Direction = Literal["receive", "send"]


@compact
@dataclass(frozen=True)
class MpiCall:
    name: str  # as the standard spells it in C, whatever the binding
    communicator: str | None
    peer: int | Wildcard | None  # a world rank
    tag: int | Wildcard | None
    root: int | None  # a world rank
    bytes: int | None = None  # for a receive, the room in its buffer
    communicator_id: int | None = None  # names need not be unique
    direction: Direction | None = None  # of the message that `peer`, `tag` and `bytes` describe
    # MPI_Sendrecv's other half.
    send_peer: int | None = None
    send_tag: int | None = None

    @classmethod
    def named(cls, name: str) -> MpiCall:
        return cls(name, None, None, None, None)


class Awaited(NamedTuple):
    """What a request is for. One for a collective has only a communicator."""

    direction: Direction | None
    message: Message
