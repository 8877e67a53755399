"""A rank's calls and queues, in a form that is the same for every rank of a ring or a halo."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Callable

from padbpy.lazy import dataclass
from padbpy.model.compact import compact
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.ranges import fold, spans

_OWN_PLACE = -1  # as `Communicator.rank`: where its members have the rank
_LINE = "/"  # and a stride, as `Communicator.members`: the line of a grid that the rank is on
_MOST_LINES = 4096

_Figure = Callable[[int], int]  # gives what takes the place of each peer, tag and size in turn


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
        step, listed = -rank if relative else 0, None
        if queues:
            # What a rank waits for is worked out once for like ranks, so must not name one of them.
            every: Iterable[MpiCall | Message] = chain(calls, messages_of(queues))
            busy = {(one.communicator, one.communicator_id) for one in every}
            listed = queues.communicators and tuple(
                _without(rank, one, idle=not queues.histories and is_idle(one, busy))
                for one in queues.communicators
            )
        moved, queues = _moved(calls, queues, listed, step, int)
        return Messaging(tuple(moved), callers, queues, relative)

    def at(self, rank: int, figures: Iterable[int] = ()) -> tuple[list[MpiCall], Queues | None]:
        """`calls` and `queues` as that rank has them. `figures` are as `apart` gives them."""
        listed = self.queues.communicators if self.queues else None
        listed = listed and tuple([_with(rank, one) for one in listed])
        figure = partial(next, iter(figures))
        return _moved(self.calls, self.queues, listed, rank if self.relative else 0, figure)

    def apart(self) -> tuple[Messaging, list[int]]:
        """The same with 0 for each peer, tag and size; and those."""
        figures: list[int] = []

        def take(figure: int) -> int:
            figures.append(figure)
            return 0

        listed = self.queues.communicators if self.queues else None
        calls, queues = _moved(self.calls, self.queues, listed, 0, take)
        return Messaging(tuple(calls), self.callers, queues, self.relative), figures

    def distances(self) -> list[int]:
        """For each figure, 1 if it is a distance from the rank, and otherwise 0."""
        calls, queues = self.apart()[0].at(1)
        return Messaging(tuple(calls), queues=queues).apart()[1]


def messages_of(queues: Queues) -> Iterator[Message]:
    """Of every queue."""
    yield from queues.probes or ()
    for traffic in (queues, queues.collective, queues.partial):
        if traffic:
            yield from (*(traffic.receives or ()), *(traffic.sends or ()))
            yield from traffic.unexpected or ()


def is_idle(one: Communicator, busy: set[tuple[str | None, int | None]]) -> bool:
    """Names need not be unique, and masking may make them alike."""
    return (one.name, one.id) not in busy and (one.name, None) not in busy


def _without(rank: int, one: Communicator, *, idle: bool) -> Communicator:
    if not one.members or one.rank is None or one.rank != _place(one.members, rank):
        return one
    members = one.members
    if idle and one.size and (line := _as_line(members)) and len(line) == one.size:
        members = f"{_LINE}{line.step}" if line == line_through(rank, line) else members
    return Communicator(
        one.name, one.id, one.size, _OWN_PLACE, members, one.remote_members, one.foreign
    )


def _with(rank: int, one: Communicator) -> Communicator:
    if one.rank != _OWN_PLACE or not (members := one.members):
        return one
    place: int | None
    if members[0] == _LINE and one.size == 1:  # which every rank has
        place, members = 0, str(rank)
    elif members[0] == _LINE and (shape := shape_of(one)):
        line = line_through(rank, shape)
        place, members = line.index(rank), members_of(line)
    else:
        place = _place(members, rank)
    return Communicator(one.name, one.id, one.size, place, members, one.remote_members, one.foreign)


def shape_of(one: Communicator) -> range | None:
    """For one of a `Messaging` whose members follow from the rank: those that rank 0 would have."""
    _, is_line, stride = (one.members or "").partition(_LINE)
    if not (is_line and one.size and stride.isdecimal() and int(stride)):
        return None
    return range(0, one.size * int(stride), int(stride))


def line_through(rank: int, like: range) -> range:
    """Along one axis of a grid, as a row or a column is. `like` has its stride and length."""
    start = rank - rank // like.step % len(like) * like.step
    return range(start, start + len(like) * like.step, like.step)


@lru_cache(maxsize=_MOST_LINES)
def members_of(line: range) -> str:
    return f"{line[0]}-{line[-1]}" if line.step == 1 and line[1:] else fold(line)


@lru_cache(maxsize=_MOST_LINES)
def _as_line(members: str) -> range | None:
    """If they rise in even steps."""
    first, *rest = _spans(members)
    step = rest[0].start - first.start if rest else 1
    line = range(first.start, (rest or [first])[-1].stop, step) if step > 0 else None
    fits = line and len(line) == (len(rest) + 1 if rest else len(first))
    return line if line and fits and members_of(line) == members else None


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


def _moved(
    calls: Iterable[MpiCall],
    queues: Queues | None,
    communicators: tuple[Communicator, ...] | None,
    step: int,
    figure: _Figure,
) -> tuple[list[MpiCall], Queues | None]:
    """With `step` added to each peer. `replace` would take four times as long as naming fields."""
    made = [
        MpiCall(
            call.name,
            call.communicator,
            figure(call.peer) + step if type(call.peer) is int else call.peer,
            figure(call.tag) if type(call.tag) is int else call.tag,
            call.root,
            None if call.bytes is None else figure(call.bytes),
            call.communicator_id,
            call.direction,
            None if call.send_peer is None else figure(call.send_peer) + step,
            None if call.send_tag is None else figure(call.send_tag),
        )
        for call in calls
    ]
    return made, queues and Queues(
        communicators,
        queues.receives and _messages(queues.receives, step, figure),
        queues.sends and _messages(queues.sends, step, figure),
        queues.unexpected and _messages(queues.unexpected, step, figure),
        queues.collective and _traffic(queues.collective, step, figure),
        queues.totals,
        queues.library,
        queues.reason,
        queues.probes and _messages(queues.probes, step, figure),
        queues.partial and _traffic(queues.partial, step, figure),
        queues.histories,
    )


def _traffic(traffic: Traffic, step: int, figure: _Figure) -> Traffic:
    queues = (traffic.receives, traffic.sends, traffic.unexpected)
    if not any(queues):
        return traffic
    return Traffic(*[messages and _messages(messages, step, figure) for messages in queues])


def _messages(messages: tuple[Message, ...], step: int, figure: _Figure) -> tuple[Message, ...]:
    return tuple(
        [
            Message(
                one.communicator,
                figure(one.peer) + step if type(one.peer) is int else one.peer,
                figure(one.tag) if type(one.tag) is int else one.tag,
                None if one.bytes is None else figure(one.bytes),
                one.communicator_id,
            )
            for one in messages
        ]
    )
