"""Finding variables that change with every completed receive, and stand still during a wait."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Callable

from padbpy.agent.capture.memory import PAGE
from padbpy.agent.mpi.mpich.counts import landmarks
from padbpy.agent.mpi.mpich.layouts import Counts, Field
from padbpy.agent.mpi.mpich.library import REQUEST, Globals, static_block
from padbpy.agent.mpi.mpich.queues import ANY_SOURCE
from padbpy.features.learn_mpi.probe import COPY, EVERYONE, LARGE, RANKS, Operation, Probe

_ROUNDS = 3
_POLLS = 3000
_DELAY = 15  # milliseconds for which rank 0 is made to wait: thousands of polls
_LARGEST_STEP = 256
_MOST_FIELDS = 4
_SMALL, _NEVER = Operation(COPY, 1, 80, 8), Operation(COPY, 2, 81, 8)

Step = Callable[[], object]


def find_counts(probe: Probe, path: str) -> Counts | None:
    """None unless some set of counters shows every way of receiving, each time."""
    search = _Search(probe)
    for step in _polls(probe):
        search.unfit |= search.changes(step).keys()
    ways = []
    for step in (step for _ in range(_ROUNDS) for step in _receives(probe)):
        changes = search.changes(step)
        search.unfit |= {at for at, by in changes.items() if not 0 < by <= _LARGEST_STEP}
        ways.append(set(changes))
    search.changes(lambda: None)
    state, chosen = probe.rank().globals(), list[int]()
    objects = list(_objects(state))
    ways = [
        {at for at in way - search.unfit if not any(at in span for span in objects)} for way in ways
    ]
    while ways and all(ways):
        best = max(sorted(set.union(*ways)), key=lambda at: sum(at in way for way in ways))
        chosen.append(best)
        ways = [way for way in ways if best not in way]
    if ways or len(chosen) > _MOST_FIELDS:
        return None
    return Counts(landmarks(state), {path: tuple(Field(at - state.world, 4) for at in chosen)})


def _objects(state: Globals) -> Iterator[range]:
    """What is counted within one communicator or request says nothing of the others."""
    assert state.layout
    yield from state.static_objects(state.world, state.comm_size)
    size = state.layout.request.size
    first, length = static_block(state.memory, state.pools(REQUEST, size)[0])
    yield range(first, first + length * size)


class _Search:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.unfit: set[int] = set()  # addresses
        self._last = self._pages()

    def changes(self, step: Step) -> dict[int, int]:
        """By how much each int changed. One that has gone back since the last step is no count."""
        before = self._pages()
        self.unfit |= {at for at, by in _differences(self._last, before) if by < 0}
        step()
        self._last = self._pages()
        return dict(_differences(before, self._last))

    def _pages(self) -> dict[int, bytes]:
        return {
            start + offset: data[offset : offset + PAGE]
            for start, data in self._probe.rank().globals().segments
            for offset in range(0, len(data), PAGE)
        }


def _differences(before: dict[int, bytes], after: dict[int, bytes]) -> Iterator[tuple[int, int]]:
    for start, page in after.items():
        if page != (old := before.get(start, bytes(len(page)))):
            pairs = enumerate(zip(memoryview(old).cast("i"), memoryview(page).cast("i")))
            yield from ((start + 4 * index, b - a) for index, (a, b) in pairs if a != b)


def _polls(probe: Probe) -> Iterator[Step]:
    """Each is given once what comes before it has been done."""
    for operation in (_NEVER, _NEVER._replace(other=ANY_SOURCE)):
        yield partial(probe.here, "iprobe", operation._replace(length=_POLLS))
        probe.here("irecv", operation)
        yield partial(probe.order, "test", 0, 0, 0, 0, _POLLS)
        probe.complete([operation], [], [])


def _receives(probe: Probe) -> Iterator[Step]:
    """Each completes a receive, and takes in no order or answer of the probe's own."""

    def later(word: str, operation: Operation) -> None:
        probe.order("sleep", operation.resolved().other + RANKS, 0, 0, 0, _DELAY)
        probe.there(word, operation, wait=False)

    for operation in (_SMALL, _SMALL._replace(length=LARGE), _SMALL._replace(other=ANY_SOURCE)):
        later("isend", operation)
        yield partial(probe.here, "recv", operation)
        probe.here("irecv", operation)
        later("isend", operation)
        yield partial(probe.order, "waitall")
    # With no wildcard: over UCX, some builds never match one to a message that has arrived.
    for operation in (_SMALL, _SMALL._replace(length=LARGE)):
        for look, take in (("probe", "recv"), ("mprobe", "mrecv")):
            probe.there("isend", operation, wait=False)
            probe.here(look, operation)
            yield partial(probe.here, take, operation)
    later("recv", _SMALL)
    yield partial(probe.here, "ssend", _SMALL)
    for word, length in (("barrier", 0), ("bcast", 8), ("allreduce", 1), ("allreduce", 1 << 14)):
        for rank in range(1, RANKS):
            probe.order(word, rank + RANKS, COPY, 1, 0, length)
        yield partial(probe.order, word, 0, COPY, 1, 0, length)
    probe.order("waitall", EVERYONE)
