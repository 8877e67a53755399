"""A rank's MPI call, communicators and message queues. None is unknown; () is empty."""

from __future__ import annotations

from typing import Literal, NamedTuple

from padbpy.lazy import dataclass
from padbpy.model.compact import compact
from padbpy.model.histories import Histories
from padbpy.model.text import Label, Name

Wildcard = Literal["any"]
NO_RUNTIME = "no parallel runtime was found in the process"  # as `Queues.reason`


@compact
@dataclass(frozen=True)
class Communicator:
    name: Name  # the program's name for it, or one made up from `id`
    id: int | None  # the library's context id
    size: int | None
    rank: int | None  # this process's rank in it
    members: Label | None  # world ranks in the communicator's order, as ranges: "0-3,8,6"
    remote_members: Label | None = None  # the other group of an inter-communicator
    foreign: bool = False  # some member of either group is outside this MPI_COMM_WORLD


@compact
@dataclass(frozen=True)
class Message:
    """A pending send or receive, or a message that arrived before its receive."""

    communicator: Name | None
    peer: int | Wildcard | None  # a world rank; None where the library does not keep it
    tag: int | Wildcard | None
    bytes: int | None
    communicator_id: int | None = None  # names need not be unique


@compact
@dataclass(frozen=True)
class Traffic:
    receives: tuple[Message, ...] | None
    sends: tuple[Message, ...] | None
    unexpected: tuple[Message, ...] | None


@compact
@dataclass(frozen=True)
class Queues:
    """The program's own messages. Those that the library sends for collectives stand apart."""

    communicators: tuple[Communicator, ...] | None
    receives: tuple[Message, ...] | None
    sends: tuple[Message, ...] | None
    unexpected: tuple[Message, ...] | None
    collective: Traffic | None = None
    # The full length of each queue that lists only its first messages, by the queue's name:
    # "sends", "collective.sends" and so on, and "communicators".
    totals: dict[Label, int] | None = None
    library: Label | None = None  # such as "Open MPI 4.1.4"
    reason: Name | None = None  # why anything here is unknown
    # Blocking probes that wait for a message. mpi4py's `recv` is one until its message comes.
    probes: tuple[Message, ...] | None = None
    # Some messages of each queue that is unknown as a whole, such as those from the rank's node.
    partial: Traffic | None = None
    histories: Histories | None = None  # of a rank of PyTorch

    def seen(self, queue: str) -> tuple[Message, ...]:
        """What is known to be in "receives", "sends" or "unexpected". There may be more."""
        return getattr(self, queue) or getattr(self.partial, queue, None) or ()

    @classmethod
    def unknown(cls, reason: str, library: str | None = None) -> Queues:
        return cls(None, None, None, None, library=library, reason=reason)


Direction = Literal["receive", "send"]


@compact
@dataclass(frozen=True)
class MpiCall:
    name: Label  # as the standard spells it in C, whatever the binding
    communicator: Name | None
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
