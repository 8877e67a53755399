"""What one waiting rank waits for, by MPI's semantics.

Where that is uncertain the answer is widened, since more ways out can only hide a deadlock.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from padbpy.model.queues import Communicator, Message, MpiCall, Queues
from padbpy.model.snapshot import Rank
from padbpy.runtimes import operation
from padbpy.runtimes.kinds import Kind
from padbpy.runtimes.mpi import ANY_POLL

_LARGE = 16 << 20  # bytes that may keep a rank at work within a collective for a noticeable time
_UNKNOWN = Queues.unknown("")

EVERYONE = ""  # as `members`: all of the launch


class Group(NamedTuple):
    """A communicator, in terms that are the same on all its members."""

    id: int | None
    members: str


class Entered(NamedTuple):
    group: Group
    call: MpiCall
    synchronizing: bool


@dataclass
class Waiting:
    """Any one of `peers`, or of the members of `anyone`, may be able to end the wait."""

    peers: list[int] = field(default_factory=list)
    anyone: tuple[str, ...] = ()
    entered: Entered | None = None
    neighbours: tuple[int, ...] = ()  # those that the library waits for within a collective
    free: bool = False  # it may end with no help from any rank
    visible: bool = False  # the queues show the very requests that it waits for


def calls_of(rank: Rank) -> list[MpiCall]:
    activity = rank.activity
    calls = [thread.mpi_call for thread in rank.threads or () if thread.mpi_call]
    if not calls and activity and activity.doing == "polling":  # caught between two polls
        return [MpiCall.named(activity.detail or ANY_POLL)]
    return calls


def waiting(rank: Rank) -> Waiting:
    found, queues = Waiting(), rank.queues or _UNKNOWN
    calls = calls_of(rank)
    # A loop may poll more communicators than the one at which it was caught.
    polling = bool(rank.activity and rank.activity.doing == "polling")
    found.free = not calls or (polling and _reaches_out(None, queues))
    for call in calls:
        kind = operation(call.name).kind
        if kind == "collective":
            _collective(found, call, queues)
        elif kind == "epoch":
            _anyone(found, None, queues)
        elif kind in ("finalize", "outside", "passive", "local"):
            found.free, found.anyone = True, (EVERYONE,)
        else:
            _point_to_point(found, call, kind, queues)
    return found


def wanted(rank: Rank, direction: str) -> list[Message]:
    """Its pending receives and probes, or sends; from its calls where the queues are unknown."""
    queues = rank.queues or _UNKNOWN
    lists = (queues.sends,) if direction == "send" else (queues.receives, queues.probes)
    found = [message for messages in lists for message in messages or ()]
    for call in calls_of(rank):
        listed = queues.probes if operation(call.name).probes else lists[0] is not None
        if call.direction == direction and not listed:
            found.append(message_of(call))
    return found


def _point_to_point(found: Waiting, call: MpiCall, kind: Kind, queues: Queues) -> None:
    receives, sends = queues.receives, queues.sends
    known = receives is not None and sends is not None
    if kind != "exchange" and type(call.peer) is int:
        found.peers.append(call.peer)
        found.visible = known and bool(receives or sends or queues.probes)
        return
    if kind == "request" and call.communicator and not call.direction:
        _collective(found, call, queues)
        return
    messages: tuple[Message, ...] | None = None
    if kind != "exchange" and call.peer == "any":
        messages = (message_of(call),)
    elif kind == "receive":
        messages = (queues.probes or None) if operation(call.name).probes else receives
    elif kind == "send":
        messages = sends
    elif receives is not None and sends is not None:
        messages = receives + sends
    elif kind == "exchange":
        messages = (*(receives if receives is not None else [message_of(call)]), *(sends or ()))
        if sends is None:
            messages += (message_of(call, sending=True),)
    if kind == "request" and call.peer is None and next(_traffic(queues), None):
        _collective(found, call, queues)
    elif messages == () and (kind != "request" or queues.collective):
        # A request for file I/O, or a loop round a call that returns at once, as to MPI_PROC_NULL.
        found.free = True
    elif not messages:
        _anyone(found, call, queues)
    if kind == "request" and messages is None:
        _anyone(found, call, queues)
    found.visible = found.visible or (known and bool(receives or sends or queues.probes))
    for message in messages or ():
        if isinstance(message.peer, int):
            found.peers.append(message.peer)
        else:
            _anyone(found, message, queues)


def _collective(found: Waiting, call: MpiCall, queues: Queues) -> None:
    traffic = list(_traffic(queues))
    named = {(one.communicator, one.communicator_id): one for one in traffic}
    communicator = _communicator(call, queues)
    if call.communicator is None and len(named) == 1:
        communicator = _communicator(traffic[0], queues)
    group = group_of(communicator)
    if communicator:
        traffic = [one for one in traffic if one.communicator_id in (communicator.id, None)]
    peers = [one.peer for one in traffic if isinstance(one.peer, int)]
    inner = queues.collective
    whole = inner is not None and inner.receives is not None and inner.sends is not None
    if whole and peers and len(peers) == len(traffic):
        found.neighbours += tuple(peers)
        found.visible = True
    found.free |= _reaches_out(communicator, queues) or (not peers and (call.bytes or 0) >= _LARGE)
    if found.entered:  # threads in two collectives at once
        found.anyone += (group.members,)
        return
    plain = bool(communicator and communicator.members and not communicator.remote_members)
    found.entered = Entered(
        group, call, plain and operation(call.name).synchronizes and call.bytes != 0
    )


def _anyone(found: Waiting, where: MpiCall | Message | None, queues: Queues) -> None:
    communicator = _communicator(where, queues) if where else None
    found.anyone += (group_of(communicator).members,)
    found.free |= _reaches_out(communicator, queues)


def _reaches_out(communicator: Communicator | None, queues: Queues) -> bool:
    """Whether a process of another launch may be the one to answer."""
    return any(
        one.foreign for one in ([communicator] if communicator else queues.communicators or ())
    )


def _communicator(where: MpiCall | Message, queues: Queues) -> Communicator | None:
    key = (where.communicator, where.communicator_id)
    return next((one for one in queues.communicators or () if (one.name, one.id) == key), None)


def group_of(communicator: Communicator | None) -> Group:
    if not communicator or not communicator.members:
        return Group(None, EVERYONE)
    if communicator.remote_members:
        sides = sorted((communicator.members, communicator.remote_members))
        return Group(communicator.id, ",".join(sides))
    return Group(communicator.id, communicator.members)


def _traffic(queues: Queues) -> Iterator[Message]:
    if queues.collective:
        yield from queues.collective.receives or ()
        yield from queues.collective.sends or ()


def message_of(call: MpiCall, *, sending: bool = False) -> Message:
    peer, tag = (call.send_peer, call.send_tag) if sending else (call.peer, call.tag)
    return Message(call.communicator, peer, tag, call.bytes, call.communicator_id)
