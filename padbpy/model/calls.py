"""The MPI function that a thread is in. None is unknown, or does not apply to the function."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from padbpy.model.compact import compact
from padbpy.model.queues import Message, Wildcard
from padbpy.model.text import Label, Name

Direction = Literal["receive", "send"]
Family = Literal[
    "receive",
    "send",
    "both",
    "request",
    "collective",
    "epoch",  # waits for the other ranks of a window
    "passive",  # may wait, but is also called in loops that leave no trace
    "outside",  # waits for something other than the job's ranks
    "local",  # waits for nobody
]
_FAMILIES: dict[Family, str] = {
    "receive": r"Recv|Im?probe|Probe|Mprobe",
    "send": r"[SR]send|Send",
    "both": r"Sendrecv(_replace)?",
    "request": r"(Wait|Test)(all|any|some)?|Request_get_status|Win_test|Parrived",
    "outside": r"Init(_thread)?|Finalize|Abort|Session_\w+"
    r"|Comm_(accept|connect|join|spawn\w*|disconnect)",
    "collective": r"Barrier|Bcast|(Allr|R)educe(_scatter\w*)?|(Exs|S)can|(Allg|G)atherv?|Scatterv?"
    r"|Alltoall\w?|Neighbor_\w+|Comm_(dup|create|split)(_with_info|_group|_type)?|Comm_free"
    r"|(Cart|Graph|Dist_graph|Intercomm)_(create\w*|sub|merge)|Win_(allocate\w*|fence|free)"
    r"|Win_create(_dynamic)?|File_(open|close|sync|set_(view|size)|(read|write)\w*_(all|ordered))",
    "epoch": r"Win_(start|complete|wait)",
    "passive": r"Win_(lock|unlock|flush)\w*|Mrecv|Buffer_detach",
}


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


@cache
def family(name: str) -> Family:
    """What kind of thing a function waits for."""
    short = name.partition("_")[2]
    return next((f for f, pattern in _FAMILIES.items() if re.fullmatch(pattern, short)), "local")
