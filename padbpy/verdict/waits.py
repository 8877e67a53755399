"""What one waiting rank waits for, by the kind of operation that it is in.

Where that is uncertain the answer is widened, since more ways out can only hide a deadlock.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import field
from itertools import repeat
from operator import sub
from typing import NamedTuple

from padbpy.lazy import dataclass
from padbpy.model.queues import Communicator, Message, MpiCall, Queues
from padbpy.model.ranks import LikeRanks, Rank
from padbpy.runtimes import operation, runtime_of
from padbpy.runtimes.kinds import Kind
from padbpy.runtimes.mpi import ANY_POLL
from padbpy.runtimes.torch import ON_GPU

_LARGE = 16 << 20  # bytes that may keep a rank at work within a collective for a noticeable time
_UNKNOWN = Queues.unknown("")

EVERYONE = ""  # as `members`: all of the launch
POINT_TO_POINT = ("receive", "send", "exchange", "request")


class Group(NamedTuple):
    """A communicator, in terms that are the same on all its members."""

    id: int | None
    members: str


class Entered(NamedTuple):
    """The collective that a rank is in."""

    group: Group
    call: MpiCall
    synchronizing: bool
    number: int | None = None  # where its runtime gives each one

    @property
    def name(self) -> str | None:
        """None for a non-blocking collective, which any of several calls may wait for."""
        return self.call.name if operation(self.call.name).kind == "collective" else None


@dataclass(eq=False)
class Waiting:
    """Any one of `peers`, or of the members of `anyone`, may be able to end the wait.

    Like ranks share one. If their peers differ, those here are the ones of rank `origin`.
    """

    peers: list[int] = field(default_factory=list)
    anyone: tuple[str, ...] = ()
    entered: Entered | None = None
    neighbours: tuple[int, ...] = ()  # those that the library waits for within a collective
    leads: bool = False  # a collective, and waits on its behalf for another group's leader
    blind: bool = False  # it waits for a certain rank, and which could not be read
    free: bool = False  # it may end with no help from any rank
    visible: bool = False  # the queues show the very requests that it waits for
    gpu_seconds: int | None = None  # if it waits for a GPU: at least for how long
    polls: bool = False  # in a loop, which may test for more than was seen
    origin: int | None = None

    def peers_of(self, rank: int) -> list[int]:
        return self.moved(self.peers, rank)

    def neighbours_of(self, rank: int) -> list[int]:
        return self.moved(self.neighbours, rank)

    def moved(self, peers: Iterable[int], rank: int) -> list[int]:
        step = 0 if self.origin is None else rank - self.origin
        return [peer + step for peer in peers]


def calls_of(rank: Rank) -> list[MpiCall]:
    activity = rank.activity
    calls = [thread.mpi_call for thread in rank.threads or () if thread.mpi_call]
    if activity and activity.doing == "polling":  # it may have been caught between two polls
        calls = [call for call in calls if operation(call.name).kind != "local"]
        return calls or [MpiCall.named(activity.detail or ANY_POLL)]
    return calls


def awaits_gpu(rank: Rank) -> bool:
    """Whether it waits for its GPU, which has one of the runtime's operations to finish."""
    on_device = rank.activity and rank.activity.doing == "device"
    return bool(on_device and rank.mpi_call and rank.queues and rank.queues.histories)


def age(rank: Rank) -> int | None:
    """The seconds for which it has waited in its call, at the least."""
    activity, call = rank.activity, rank.mpi_call
    if call and awaits_gpu(rank) and rank.queues and rank.queues.histories:
        own = (h for h in rank.queues.histories.groups if h.communicator_id == call.communicator_id)
        return next((history.seconds for history in own), None)
    return (activity.seconds if activity.awaits else activity.waited) if activity else None


def waiting(rank: Rank) -> Waiting:
    found, queues = Waiting(), rank.queues or _UNKNOWN
    calls = calls_of(rank)
    # A loop may poll more communicators than the one at which it was caught.
    polling = found.polls = bool(rank.activity and rank.activity.doing == "polling")
    found.free = not calls or (polling and _reaches_out(None, queues))
    found.anyone = () if calls else (EVERYONE,)
    for call in calls:
        kind = operation(call.name).kind
        if operation(call.name).bridges and (leaders := _other_leaders(call, queues)):
            found.peers += leaders
            found.leads = found.visible = True
        elif kind == "collective":
            _collective(found, call, queues)
        elif kind in ("epoch", "passive"):
            _anyone(found, None, queues)
        elif kind in ("finalize", "outside", "local"):
            found.free, found.anyone = True, (EVERYONE,)
        else:
            _point_to_point(found, call, kind, queues)
    if polling:
        _whole_loop(found, queues)
    if calls and (runtime := runtime_of(calls[0].name)) and runtime.numbers_collectives:
        _by_histories(found, calls[0], queues)
    return found


def by_peers(like: LikeRanks, numbered: Waiting) -> Iterator[tuple[int, Waiting]]:
    """Each rank's wait, from that of `like.numbered()`, which must be in no collective.

    Those whose peers are at the same distances share one.
    """
    columns, same = like.columns(), vars(numbered)
    peers = [columns[index] for index in numbered.peers]
    steps = zip(repeat(0), *(map(sub, column, like.numbers) for column in peers))
    shared: dict[tuple[int, ...], Waiting] = {}
    for key, (rank, *own) in zip(steps, zip(like.numbers, *peers)):
        if not (wait := shared.get(key)):
            wait = shared[key] = Waiting(**{**same, "peers": own, "origin": rank})
        yield rank, wait


def _by_histories(found: Waiting, call: MpiCall, queues: Queues) -> None:
    """A rank waits for the oldest collective that it has not finished on its call's group."""
    histories = queues.histories.groups if queues.histories else ()
    pending = any(h.pending for h in histories) or queues.seen("receives") or queues.seen("sends")
    if not group_of(_communicator(call, queues)).members and not operation(call.name).public:
        # It may be on a group that torch does not list, or wait for a future of the program's.
        found.free |= bool(found.entered) or not pending
    if not (own := next((h for h in histories if h.communicator_id == call.communicator_id), None)):
        return
    if own.backend in ON_GPU and not operation(call.name).makes_group:
        found.gpu_seconds = own.seconds or 0
    if not (found.entered and found.entered.group.members) or operation(call.name).unnumbered:
        return
    found.free = own.unfinished is not None and not own.pending  # it is on its way out
    found.visible |= bool(own.pending)
    found.entered = found.entered._replace(number=own.pending)
    # Nothing shows for sure which of several it waits for.
    others = {h.communicator_id for h in histories if h.pending and h is not own}
    found.anyone += tuple(group_of(c).members for c in queues.communicators or () if c.id in others)


def _other_leaders(call: MpiCall, queues: Queues) -> list[int]:
    """The one rank that it awaits beyond the communicator, if there is just one."""
    messages = (*(queues.receives or ()), *collective_traffic(queues))
    beyond = {m.peer for m in messages if m.communicator_id not in (call.communicator_id, None)}
    known = call.communicator_id is not None and len(beyond) == 1
    return [peer for peer in beyond if known and isinstance(peer, int)]


def _whole_loop(found: Waiting, queues: Queues) -> None:
    """A loop waits for all that is pending, whichever of its polls it was caught in."""
    if not found.entered and collective_traffic(queues):
        _collective(found, MpiCall.named(ANY_POLL), queues)
    messages = (*(queues.receives or ()), *(queues.sends or ()))
    peers = (message.peer for message in messages if isinstance(message.peer, int))
    found.peers = list(dict.fromkeys((*found.peers, *peers)))


def wanted(rank: Rank, direction: str, *, probes: bool = True) -> list[Message]:
    """Its pending receives and probes, or sends; from its calls where the queues are unknown."""
    queues = rank.queues or _UNKNOWN
    lists = (
        (queues.sends,) if direction == "send" else (queues.receives, queues.probes)[: 1 + probes]
    )
    found = [*queues.seen(f"{direction}s"), *(m for more in lists[1:] for m in more or ())]
    for call in calls_of(rank):
        probing = operation(call.name).probes
        listed = queues.probes if probing else lists[0] is not None
        if call.direction == direction and not listed and (probes or not probing):
            found.append(message_of(call))
    return found


def most_bytes(call: MpiCall, ranks: int) -> int | None:
    """That a call moves to or from one of `ranks`. None unless its arguments tell."""
    known = operation(call.name)
    if call.bytes is None or known.kind == "exchange":  # which gives only its receive's
        return None
    return call.bytes * (ranks if known.sized else 1)


def bytes_to_receive(rank: Rank) -> int | None:
    """The room in all its pending receives."""
    queues = rank.queues or _UNKNOWN
    own = queues.collective.receives if queues.collective else None
    if queues.receives is None or own is None or any("receives" in n for n in queues.totals or ()):
        return None
    sizes = [message.bytes for message in (*queues.receives, *own)]
    return None if None in sizes else sum(filter(None, sizes))


def _point_to_point(found: Waiting, call: MpiCall, kind: Kind, queues: Queues) -> None:
    if kind != "exchange" and type(call.peer) is int:
        found.peers.append(call.peer)
        found.visible = _lists_requests(queues)
    elif kind == "request" and call.communicator and not call.direction:
        _collective(found, call, queues)  # its request is a non-blocking collective's
    else:
        _unnamed_peers(found, call, kind, queues)


def _unnamed_peers(found: Waiting, call: MpiCall, kind: Kind, queues: Queues) -> None:
    """The call names no one rank, so it may be waiting for any message that is pending."""
    messages = _pending_for(call, kind, queues)
    if kind == "request" and call.peer is None and collective_traffic(queues):
        _collective(found, call, queues)
    elif messages == () and (kind != "request" or queues.collective):
        # A request for file I/O, or a loop round a call that returns at once, as to no rank.
        found.free = True
    elif messages == ():
        _anyone(found, call, queues)  # it may be for a collective that the queues do not show
    if messages is None:
        _anyone(found, call, queues)
        found.blind = not operation(call.name).polls
    found.visible |= _lists_requests(queues)
    for message in messages or ():
        if isinstance(message.peer, int):
            found.peers.append(message.peer)
        else:
            _anyone(found, message, queues)


def _pending_for(call: MpiCall, kind: Kind, queues: Queues) -> tuple[Message, ...] | None:
    """The messages that such a call could be waiting for, if that is known."""
    receives, sends = queues.receives, queues.sends
    if kind == "exchange":
        receives = (message_of(call),) if receives is None else receives
        return receives + ((message_of(call, sending=True),) if sends is None else sends)
    if call.peer == "any":
        return (message_of(call),)
    if kind == "receive":
        return (queues.probes or None) if operation(call.name).probes else receives
    if kind == "send":
        return sends
    return None if receives is None or sends is None else receives + sends


def _lists_requests(queues: Queues) -> bool:
    known = queues.receives is not None and queues.sends is not None
    return known and bool(queues.receives or queues.sends or queues.probes)


def _collective(found: Waiting, call: MpiCall, queues: Queues) -> None:
    communicator, traffic = _within(call, queues)
    group = group_of(communicator)
    peers = [message.peer for message in traffic if isinstance(message.peer, int)]
    own = queues.collective
    known = own is not None and own.receives is not None and own.sends is not None
    if known and peers and len(peers) == len(traffic):
        found.neighbours += tuple(peers)
        found.visible = True
    found.free |= _reaches_out(communicator, queues) or (not peers and (call.bytes or 0) >= _LARGE)
    if found.entered:  # threads in two collectives at once
        found.anyone += (group.members,)
        return
    one_group = bool(communicator and communicator.members and not communicator.remote_members)
    synchronizing = one_group and operation(call.name).synchronizes and call.bytes != 0
    found.entered = Entered(group, call, synchronizing)


def _within(call: MpiCall, queues: Queues) -> tuple[Communicator | None, list[Message]]:
    """A collective's communicator, and the library's own messages on it."""
    traffic = collective_traffic(queues)
    used = {(message.communicator, message.communicator_id) for message in traffic}
    where = traffic[0] if call.communicator is None and len(used) == 1 else call
    if communicator := _communicator(where, queues):
        traffic = [m for m in traffic if m.communicator_id in (communicator.id, None)]
    return communicator, traffic


def _anyone(found: Waiting, where: MpiCall | Message | None, queues: Queues) -> None:
    communicator = _communicator(where, queues) if where else None
    found.anyone += (group_of(communicator).members,)
    found.free |= _reaches_out(communicator, queues)


def _reaches_out(communicator: Communicator | None, queues: Queues) -> bool:
    """Whether a process of another launch may be the one to answer."""
    possible = [communicator] if communicator else queues.communicators or ()
    return any(candidate.foreign for candidate in possible)


def _communicator(where: MpiCall | Message, queues: Queues) -> Communicator | None:
    key = (where.communicator, where.communicator_id)
    return next((c for c in queues.communicators or () if (c.name, c.id) == key), None)


def group_of(communicator: Communicator | None) -> Group:
    if not communicator or not communicator.members:
        return Group(None, EVERYONE)
    if communicator.remote_members:
        sides = sorted((communicator.members, communicator.remote_members))
        return Group(communicator.id, ",".join(sides))
    return Group(communicator.id, communicator.members)


def collective_traffic(queues: Queues) -> list[Message]:
    traffic = queues.collective
    return [*(traffic.receives or ()), *(traffic.sends or ())] if traffic else []


def message_of(call: MpiCall, *, sending: bool = False) -> Message:
    peer, tag = (call.send_peer, call.send_tag) if sending else (call.peer, call.tag)
    return Message(call.communicator, peer, tag, call.bytes, call.communicator_id)
