"""Trying a layout on operations that it was not made from, with the reader that jobs get."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from padbpy.agent.mpi.mpich.layouts import Layout
from padbpy.agent.mpi.mpich.queues import ANY_SOURCE, ANY_TAG, QUEUES, RECEIVES, SENDS, UNEXPECTED
from padbpy.features.learn_mpi.probe import (
    BRIDGE,
    COMMUNICATORS,
    COPY,
    EVERYONE,
    HALF,
    INT,
    LARGE,
    NO_RANK,
    REVERSED,
    SELF,
    SHORTS,
    SHUFFLED,
    SINGLE,
    VECTOR,
    WORLD,
    NotLearnt,
    Operation,
    Probe,
)
from padbpy.model.queues import Message, Queues
from padbpy.model.ranges import fold

_POSTED = (
    Operation(WORLD, 2, 17, 3, INT),
    Operation(SHUFFLED, 3, 30303, 5, VECTOR),
    Operation(REVERSED, 0, 18, 1),
    Operation(BRIDGE, 3, 0, 40, INT),
    Operation(WORLD, 1, 16, LARGE // 4, INT),
    Operation(COPY, ANY_SOURCE, 19, 0),
    Operation(HALF, ANY_SOURCE, ANY_TAG, 8, SHORTS),
    Operation(SINGLE, 0, 20, 2, SHORTS),
)
_PERSISTENT = Operation(REVERSED, 3, 21, 6, INT)
_ARRIVED = (
    Operation(SHUFFLED, 1, 40, 25, INT),
    Operation(WORLD, 3, 0, 0),
    Operation(REVERSED, 2, 31999, LARGE),
    Operation(BRIDGE, 1, 41, 2, VECTOR),
    Operation(COPY, 2, 42, 9000),
)
_SENT = (Operation(SHUFFLED, 3, 50, 3, VECTOR), Operation(COPY, 1, 49, LARGE))
_TO_ITSELF = Operation(SELF, 0, 52, 7, INT)
_BLOCKING = (
    (RECEIVES, "recv", "isend", Operation(REVERSED, 1, 53, 3, INT)),
    (RECEIVES, "recv", "isend", Operation(WORLD, ANY_SOURCE, 54, LARGE)),
    (SENDS, "ssend", "irecv", Operation(WORLD, 2, 55, 1)),
    (SENDS, "send", "irecv", Operation(SHUFFLED, 3, 56, 4 * LARGE)),
)
_MATCHED = Operation(WORLD, 1, 60, 4)


def check(probe: Probe, layout: Layout) -> tuple[str, ...]:
    """The queues that could be read. Raises `NotLearnt` if anything was read wrongly."""
    probe.use([layout])
    _check_communicators(probe.rank().queues())
    _leave_decoys(probe)
    known = _compare(probe, dict.fromkeys(QUEUES, ()))
    for operation in _POSTED:
        _check_awaited(probe, probe.here("irecv", operation), operation)
    handle = probe.here("recv_init", _PERSISTENT)
    probe.order("start")
    _check_awaited(probe, handle, _PERSISTENT)
    for operation in _ARRIVED:
        probe.there("isend", operation)
        probe.here("probe", operation)
    for operation in _SENT:
        _check_awaited(probe, probe.here("issend", operation), operation)
    posted = (*_POSTED, _PERSISTENT)
    known &= _compare(probe, {RECEIVES: posted, UNEXPECTED: _ARRIVED, SENDS: _SENT})
    probe.here("issend", _TO_ITSELF)
    _compare(probe, {RECEIVES: posted, SENDS: (*_SENT, _TO_ITSELF)})
    probe.here("mrecv", _MATCHED)
    probe.complete(posted, _ARRIVED, (*_SENT, _TO_ITSELF))
    _compare(probe, dict.fromkeys(QUEUES, ()))
    return tuple(queue for queue in QUEUES if queue in known)


def check_receives(probe: Probe, layout: Layout) -> None:
    """Raises `NotLearnt` unless every posted receive is seen, and seen rightly."""
    probe.use([layout])
    posted = [one._replace(length=min(one.length, 100)) for one in _POSTED]
    handles = [probe.here("irecv", operation) for operation in posted]
    try:
        for handle, operation in zip(handles, posted):
            _check_awaited(probe, handle, operation)
        queues = probe.rank().queues()
        _must_equal(RECEIVES, queues.seen(RECEIVES), posted)
    finally:
        probe.complete(posted, (), ())


def hidden_by_blocking_calls(probe: Probe) -> tuple[str, ...]:
    """The queues that would pass for empty, because such a call keeps its request on its stack."""
    hidden = set()
    for queue, word, theirs, operation in _BLOCKING:
        with probe.blocked(word, theirs, operation):
            if getattr(probe.rank().queues(), queue) == ():
                hidden.add(queue)
            else:
                _compare(probe, {queue: [operation]})
    probe.order("waitall", EVERYONE)
    return tuple(sorted(hidden))


def _check_communicators(queues: Queues) -> None:
    found = {c.name: (c.rank, c.members, c.remote_members) for c in queues.communicators or ()}
    found.pop("control", None)
    wanted = {
        c.name: (c.members.index(0), fold(c.members), c.remote and fold(c.remote))
        for c in COMMUNICATORS
    }
    if found != wanted:
        raise NotLearnt(f"its communicators were read as {found}: {queues.reason}")


def _leave_decoys(probe: Probe) -> None:
    """None of these is pending, though each leaves a request that looks much like one."""
    done = Operation(COPY, 3, 70, 2, INT)
    probe.here("recv_init", done)
    probe.here("irecv", done._replace(other=NO_RANK))
    probe.here("irecv", done)
    probe.order("cancel")
    probe.order("test", 0, 0, 0, 0, 1 << 30)
    for arrives_first in (False, True):
        if arrives_first:
            probe.there("isend", done)
            probe.here("probe", done)
        probe.here("irecv", done)
        probe.there("isend", done._replace(tag=71) if arrives_first else done)
    probe.here("recv", done._replace(tag=71))
    probe.there("isend", _MATCHED)
    probe.here("mprobe", _MATCHED)


def _expected(operation: Operation) -> tuple[object, ...]:
    comm, other, tag, _, _ = operation
    peer = "any" if other == ANY_SOURCE else other
    return COMMUNICATORS[comm].name, peer, "any" if tag == ANY_TAG else tag, operation.size


def _brief(message: Message) -> tuple[object, ...]:
    return message.communicator, message.peer, message.tag, message.bytes


def _compare(probe: Probe, wanted: dict[str, Sequence[Operation]]) -> set[str]:
    """The queues that are known."""
    queues, known = probe.rank().queues(), set()
    for name, operations in wanted.items():
        if (messages := getattr(queues, name)) is not None:
            known.add(name)
            _must_equal(name, messages, operations)
    return known


def _must_equal(name: str, messages: Sequence[Message], operations: Sequence[Operation]) -> None:
    parts = 3 if any(message.bytes is None for message in messages) else 4
    found = Counter(_brief(message)[:parts] for message in messages)
    truth = Counter(_expected(operation)[:parts] for operation in operations)
    if found != truth:
        wrong, missed = list(found - truth), list(truth - found)
        raise NotLearnt(f"among its {name}, {wrong} were read in place of {missed}")


def _check_awaited(probe: Probe, handle: int, operation: Operation) -> None:
    awaited = probe.rank().awaited([handle])
    found = _brief(awaited.message) if awaited else ()
    if any(part not in (None, truth) for part, truth in zip(found, _expected(operation))):
        raise NotLearnt(f"a request for {_expected(operation)} was read as {found}")
