"""A rank's calls and queues, in a form that is the same for every rank of a ring or a halo."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from padbpy.lazy import dataclass
from padbpy.model.compact import compact
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.ranges import spans

_OWN_PLACE = -1  # as `Communicator.rank`: where its members have the rank
_ITSELF = ""  # as `Communicator.members`


@compact
@dataclass(frozen=True)
class Messaging:
    """Without what follows from the rank's own number."""

    calls: tuple[MpiCall, ...] = ()  # the first is the rank's `mpi_call`
    callers: tuple[int, ...] = ()  # for each thread, an index into `calls`, or -1
    queues: Queues | None = None
    relative: bool = True  # each peer is a distance from the rank, and not a world rank

    @staticmethod
    def of(
        rank: int,
        call: MpiCall | None,
        by_thread: Sequence[MpiCall | None],
        queues: Queues | None,
        *,
        relative: bool,
    ) -> Messaging:
        calls = list(dict.fromkeys(filter(None, (call, *by_thread))))
        callers = tuple(calls.index(own) if own else -1 for own in by_thread)
        step = -rank if relative else 0
        if queues:
            # What a rank waits for is worked out once for like ranks, so must not name one of them.
            busy = {one.communicator for one in messages_of(queues)}
            busy.update(one.communicator for one in calls)
            listed = queues.communicators and tuple(
                _without(rank, one, idle=one.name not in busy and not queues.histories)
                for one in queues.communicators
            )
            queues = _moved_queues(queues, listed, step)
        return Messaging(tuple(_moved_call(one, step) for one in calls), callers, queues, relative)

    def at(self, rank: int) -> tuple[list[MpiCall], Queues | None]:
        """`calls` and `queues` as that rank has them."""
        step, queues = rank if self.relative else 0, self.queues
        if queues:
            listed = queues.communicators
            listed = listed and tuple([_with(rank, one) for one in listed])
            queues = _moved_queues(queues, listed, step)
        return [_moved_call(call, step) for call in self.calls], queues


def messages_of(queues: Queues) -> Iterator[Message]:
    """Of every queue."""
    yield from queues.probes or ()
    for traffic in (queues, queues.collective, queues.partial):
        if traffic:
            yield from (*(traffic.receives or ()), *(traffic.sends or ()))
            yield from traffic.unexpected or ()


def _without(rank: int, one: Communicator, *, idle: bool) -> Communicator:
    if not one.members or one.rank is None or one.rank != _place(one.members, rank):
        return one
    members = _ITSELF if idle and one.members == str(rank) else one.members
    return Communicator(
        one.name, one.id, one.size, _OWN_PLACE, members, one.remote_members, one.foreign
    )


def _with(rank: int, one: Communicator) -> Communicator:
    if one.rank != _OWN_PLACE or one.members is None:
        return one
    place = _place(one.members, rank) if one.members else 0
    return Communicator(
        one.name, one.id, one.size, place, one.members or str(rank), one.remote_members, one.foreign
    )


def _place(members: str, rank: int) -> int | None:
    before = 0
    for span in _spans(members):
        if rank in span:
            return before + rank - span.start
        before += len(span)
    return None


@lru_cache(maxsize=256)
def _spans(members: str) -> list[range]:
    try:
        return spans(members)
    except ValueError:
        return []


# These name each field, since `replace` takes four times as long. A test checks that none is lost.
def _moved_call(call: MpiCall, step: int) -> MpiCall:
    peer, other = call.peer, call.send_peer
    if not step or (type(peer) is not int and other is None):
        return call
    return MpiCall(
        call.name,
        call.communicator,
        peer + step if type(peer) is int else peer,
        call.tag,
        call.root,
        call.bytes,
        call.communicator_id,
        call.direction,
        None if other is None else other + step,
        call.send_tag,
    )


def _moved(messages: tuple[Message, ...] | None, step: int) -> tuple[Message, ...] | None:
    if not (messages and step):
        return messages
    return tuple(
        [
            Message(one.communicator, one.peer + step, one.tag, one.bytes, one.communicator_id)
            if type(one.peer) is int
            else one
            for one in messages
        ]
    )


def _moved_traffic(traffic: Traffic | None, step: int) -> Traffic | None:
    if not (traffic and (traffic.receives or traffic.sends or traffic.unexpected)):
        return traffic
    queues = (traffic.receives, traffic.sends, traffic.unexpected)
    return Traffic(*[_moved(messages, step) for messages in queues])


def _moved_queues(
    queues: Queues, communicators: tuple[Communicator, ...] | None, step: int
) -> Queues:
    return Queues(
        communicators,
        _moved(queues.receives, step),
        _moved(queues.sends, step),
        _moved(queues.unexpected, step),
        _moved_traffic(queues.collective, step),
        queues.totals,
        queues.library,
        queues.reason,
        _moved(queues.probes, step),
        _moved_traffic(queues.partial, step),
        queues.histories,
    )
