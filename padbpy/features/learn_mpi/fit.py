"""Finding the places that hold the known values in every sample."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Callable, TypeVar

from padbpy.agent.mpi.mpich.layouts import CommLayout, Field, Form, Layout, Mark, RequestLayout
from padbpy.agent.mpi.mpich.requests import IS_UNEXPECTED, RECEIVE, SEND
from padbpy.features.learn_mpi.observe import AROUND_PROCESS, Observation, Sample
from padbpy.features.learn_mpi.probe import COMMUNICATORS, RANKS, NotLearnt

Found = TypeVar("Found")

_HEADER = 8  # a handle and a count of references
_KIND_AND_SIZE = 0xFC00FF00  # in a predefined type's handle
_SYNCHRONOUS = 2  # in a receive's state


def fit(together: Observation, apart: Sequence[Observation]) -> Layout:
    """From a run on one node, and from those in which the library was told to use a network."""
    requests = _Requests(together, apart)
    here = _ranks_on_node(together)
    by_network = [(requests.network_of(run), run) for run in (together, *apart)]
    used = [(network, run) for network, run in by_network if network]
    if not (requests.posted or used):
        raise NotLearnt("its receives are in no form that padbpy knows")
    layout = requests.layout()
    if not (used or layout.own):
        raise NotLearnt("no run used its network, so its requests could be taken for the node's")
    comms, types = together.comms, together.datatypes
    limits = [(run.process, run.tag_limit) for run in (together, *apart)]
    limit = next((f for f in _fields(limits, (4,)) if f.offset > -AROUND_PROCESS.start), None)
    ucx = [run for network, run in used if network == "ucx"]
    return Layout(
        *together.build,
        together.pool,
        CommLayout(
            len(comms[0].data),
            together.name,
            _first(_fields([(c.data, c.rank) for c in comms], (4,)), "a communicator's rank"),
            _first(_fields([(c.data, c.size) for c in comms], (4,)), "a communicator's size"),
        ),
        replace(layout, ucx_request=ucx[0].ucx_request if ucx else None),
        len(types[0][0]),
        _first(_fields(types, (8, 4)), "a datatype's size"),
        here + AROUND_PROCESS.start,
        _last_limit(limits, limit),
        tuple(sorted({network for network, _ in used})),
        bool(requests.posted) and (not used or RANKS in (_count_at(run, here) for _, run in used)),
        ucx[0].addresses if ucx else None,
    )


def _last_limit(limits: list[tuple[bytes, int]], first: Field | None) -> int | None:
    """The largest error code comes just before the largest tag, and may be the same number."""
    if first is None:
        return None
    following = Field(first.offset + first.size, first.size)
    same = all(following.of(data) == limit for data, limit in limits)
    return (following if same else first).offset + AROUND_PROCESS.start


def _ranks_on_node(together: Observation) -> int:
    """It follows the rank, the size and the rank on the node, and precedes the number of nodes."""
    at = together.process.rfind(struct.pack("<5i", 0, RANKS, 0, RANKS, 1), 0, -AROUND_PROCESS.start)
    if at < 0:
        raise NotLearnt("it does not say that all the ranks are on one node")
    return at + 12


def _count_at(run: Observation, offset: int) -> int:
    return Field(offset, 4).of(run.process)


def _first(candidates: Iterable[Found], what: str) -> Found:
    for candidate in candidates:
        return candidate
    raise NotLearnt(f"{what} was not found")


def _fields(examples: Sequence[tuple[bytes, int]], sizes: Sequence[int]) -> Iterator[Field]:
    """Those that hold each example's value, each at the first of `sizes` that does."""
    end, found = min((len(data) for data, _ in examples), default=0), set()
    for size in sizes:
        for offset in range(_HEADER, end - size + 1, size):
            field = Field(offset, size)
            if offset not in found and all(field.of(data) == value for data, value in examples):
                found.add(offset)
                yield field


def _holding(
    samples: Sequence[Sample], value: Callable[[Sample], int], sizes: Sequence[int]
) -> Iterator[Field]:
    return _fields([(sample.data, value(sample)) for sample in samples], sizes)


def _datatypes(samples: Sequence[Sample]) -> Iterator[Field]:
    """A library may put a predefined type of its own, of the same size, in the place of another."""
    masks = [_KIND_AND_SIZE if sample.datatype >> 30 == 1 else 0xFFFFFFFF for sample in samples]
    for field in (Field(at, 4) for at in range(_HEADER, len(samples[0].data), 4)):
        if not any((field.of(s.data) ^ s.datatype) & mask for s, mask in zip(samples, masks)):
            yield field


def _nearest(fields: Iterable[Field], other: Field | None) -> Field | None:
    """Some values are kept twice. The copy that matching uses lies with its fellows."""
    return min(fields, key=lambda f: abs(f.offset - (other.offset if other else 0)), default=None)


def _always_written(samples: Sequence[Sample]) -> list[int]:
    """Now and then a request is in a slot that had no noise, which shows nothing."""
    written = [sample.written for sample in samples if sample.written]
    return sorted(set.intersection(*written)) if written else []


def _is_alone(sample: Sample) -> bool:
    return COMMUNICATORS[sample.operation.comm].peers == (0,)


def _of(runs: Iterable[Observation], role: str, *, alone: bool = False) -> list[Sample]:
    samples = (sample for run in runs for sample in run.samples)
    return [s for s in samples if s.role.startswith(role) and _is_alone(s) == alone]


def _has_tag(sample: Sample, form: Form | None) -> bool:
    return bool(form and form.tag and form.tag.of(sample.data) == sample.operation.tag)


class _Requests:
    def __init__(self, together: Observation, apart: Sequence[Observation]) -> None:
        self._together = together
        self._runs = (together, *apart)
        self._receives, self._sends = _of(self._runs, "irecv"), _of(self._runs, "issend")
        self._others = [s for role in ("recv_init", "ibcast") for s in _of([together], role)]
        self._comm = _first(
            _holding(self._others, lambda s: s.comm, (8,)), "a request's comm"
        ).offset
        self._arrived = _of([together], "arrived")
        self.posted = self._whole_form(_of([together], "irecv")) if self._arrived else None

    def network_of(self, run: Observation) -> str | None:
        """What matched the messages between its ranks, if they went as they do between nodes."""
        directed = [sample for sample in _of([run], "irecv") if sample.operation.other > 0]
        if not all(_has_tag(sample, self.posted) for sample in directed):
            return "ucx" if run.ucx else "libfabric"
        # Under ch4 that would be a stand-in for a network library that cannot match.
        apart = _count_at(run, _ranks_on_node(self._together)) < RANKS
        return "own" if apart and (run.build.device or "").startswith("ch3") else None

    def layout(self) -> RequestLayout:
        together = self._together
        pending = self._receives + self._sends
        kinds = [(s.data, SEND if s.role == "issend" else RECEIVE) for s in pending]
        kind = _first(_fields(kinds, (4,)), "a request's kind")
        pointer, counter = _first(self._counters(pending), "a request's counter")
        persistent = [_of([together], role)[0] for role in ("recv_init", "ssend_init")]
        started = _fields([(s.later, s.related) for s in persistent], (8,))
        layout = RequestLayout(
            together.request_size,
            kind,
            counter,
            pointer,
            self._comm,
            kind.of(_of([together], "ibcast")[0].data),
            tuple(kind.of(sample.data) for sample in persistent),
            _first(started, "what a persistent request has started").offset,
            together.permanent,
        )
        return self._with_alone(self._with_own(layout) if self.posted else layout)

    def _counters(self, samples: Sequence[Sample]) -> Iterator[tuple[int, Field]]:
        """A request points to its own counter."""
        for offset in range(_HEADER, len(samples[0].data), 8):
            counter, *others = {Field(s.pointer(offset) - s.address, 4) for s in samples}
            inside = _HEADER <= counter.offset < len(samples[0].data)
            if inside and not others and all(0 < counter.of(s.data) < 4 for s in samples):
                yield offset, counter

    def _with_own(self, layout: RequestLayout) -> RequestLayout:
        together = self._together
        posted, sends = _of([together], "irecv"), _of([together], "issend")
        unexpected = self._whole_form(self._arrived, arrived=True)
        if unexpected is None:
            raise NotLearnt("an unexpected message's source, tag or context was not found")
        partners = _of(self._runs, "partner")
        networked = [run for run in self._runs if self.network_of(run) not in (None, "own")]
        theirs = [s for s in _of(networked, "irecv") if not _has_tag(s, self.posted)]
        ours = [*posted, *sends, *self._arrived]
        extension, state = next(self._states(posted), (None, None))
        if state is None and not (self.posted and self.posted.comm):
            raise NotLearnt("nothing tells a posted receive from an unexpected message")
        return replace(
            layout,
            posted=self.posted,
            unexpected=unexpected,
            send=self._whole_form(sends),
            own=self._mark(ours, theirs + partners + _of(networked, "issend")),
            completes_on_arrival=any(not layout.counter.of(s.data) for s in self._arrived),
            extension=extension,
            state=state,
            partner=_first(self._partners(partners, theirs), "a partner") if partners else None,
        )

    def _with_alone(self, layout: RequestLayout) -> RequestLayout:
        receives, sends = (_of([self._together], role, alone=True) for role in ("irecv", "issend"))
        form = None if all(_has_tag(s, self.posted) for s in receives) else self._form(receives)
        if not (form and form.tag and form.context and form.comm):
            return layout
        return replace(layout, alone_receive=form, alone_send=self._form(sends))

    def _whole_form(self, samples: Sequence[Sample], *, arrived: bool = False) -> Form | None:
        form = self._form(samples, arrived=arrived)
        return form if form.tag and form.peer and form.context else None

    def _form(self, samples: Sequence[Sample], *, arrived: bool = False) -> Form:
        contexts = list(_holding(samples, lambda s: s.context, (4, 2)))
        tag = _nearest(
            _holding(samples, lambda s: s.operation.tag, (4,)), next(iter(contexts), None)
        )
        peers = _holding(samples, lambda s: s.operation.peer, (4, 2))
        datatype = _nearest(_datatypes(samples), tag)
        count = _nearest(_holding(samples, lambda s: s.operation.length, (8, 4)), datatype)
        if arrived or not (datatype and count):
            datatype = None
            count = _nearest(_holding(samples, lambda s: s.operation.size, (8, 4)), tag)
        return Form(
            _nearest(contexts, tag),
            None if _is_alone(samples[0]) else _nearest(peers, tag),
            tag,
            count,
            datatype,
            all(sample.pointer(self._comm) == sample.comm for sample in samples),
            *next(_links(samples), (None, 0)),
        )

    def _states(self, posted: Sequence[Sample]) -> Iterator[tuple[int, Field]]:
        """Flags that a request points to, which say that it is unexpected or synchronous."""
        samples = [*posted, *self._arrived]
        flags = {"irecv": 0, "arrived isend": IS_UNEXPECTED}
        wanted = [flags.get(s.role, IS_UNEXPECTED | _SYNCHRONOUS) for s in samples]
        for pointer in sorted(set.intersection(*(set(s.pointed_to) for s in samples))):
            blocks = [sample.pointed_to[pointer] for sample in samples]
            for field in (Field(at, 4) for at in range(0, min(map(len, blocks)) - 3, 4)):
                # Higher flags say how a message travels.
                if [field.of(block) & ~0xFFA1 for block in blocks] == wanted:
                    yield pointer, field

    def _mark(self, ours: Sequence[Sample], theirs: Sequence[Sample]) -> Mark | None:
        """An int that the library always writes, with one small value only in its own requests."""
        if not theirs:
            return None
        marks = []
        for offset in _always_written([*ours, *theirs]):
            field = Field(offset, 4)
            value, *others = {field.of(sample.data) for sample in ours}
            if not others and 0 < value < 16 and all(field.of(s.data) != value for s in theirs):
                marks.append(Mark(field, value))
        return _first(marks, "what tells its own requests from the network's")

    def _partners(self, partners: Sequence[Sample], ordinary: Sequence[Sample]) -> Iterator[int]:
        for field in _holding(partners, lambda s: s.related, (8,)):
            if not any(sample.pointer(field.offset) for sample in ordinary):
                yield field.offset


def _links(samples: Sequence[Sample]) -> Iterator[tuple[int, int]]:
    """A word that always points to one place in a later request, if it points into any."""
    size = len(samples[0].data)
    if not all(sample.later for sample in samples):
        return
    for offset in (at for at in _always_written(samples) if not at % 8):
        targets = {
            (j > i, place)
            for i, sample in enumerate(samples)
            for j, other in enumerate(samples)
            if 0 <= (place := Field(offset, 8).of(sample.later) - other.address) < size
        }
        if len(targets) == 1 and (target := targets.pop())[0]:
            yield offset, target[1]
