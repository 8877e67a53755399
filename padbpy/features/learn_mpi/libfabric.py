"""Finding known receives in a libfabric provider's lists, and how MPICH has described them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.mpich.layouts import (
    AddressLayout,
    EntryForm,
    FabricLayout,
    Field,
    Form,
    Layout,
    Packing,
    entry_forms,
)
from padbpy.agent.mpi.mpich.libfabric import UNSPECIFIED, field_of
from padbpy.agent.mpi.mpich.providers import Provider
from padbpy.agent.mpi.mpich.queues import ANY_SOURCE, ANY_TAG, RECEIVES
from padbpy.agent.mpi.mpich.requests import Request
from padbpy.features.learn_mpi.check import check_receives
from padbpy.features.learn_mpi.observe import address_layout
from padbpy.features.learn_mpi.probe import (
    COMMUNICATORS,
    COPY,
    HALF,
    INT,
    REVERSED,
    SHORTS,
    SHUFFLED,
    VECTOR,
    WORLD,
    NotLearnt,
    Operation,
    Probe,
)

_AROUND = range(-512, 512, 8)  # a link
_MOST_LINKS = 64  # a longer list is of free entries
_ANY_SOURCE, _ANY_TAG = Operation(COPY, ANY_SOURCE, 77, 11, INT), Operation(HALF, 2, ANY_TAG, 23)
_PLAIN = (
    Operation(REVERSED, 1, 20011, 85, INT),
    Operation(WORLD, 3, 301, 1, VECTOR),
    Operation(SHUFFLED, 2, 302, 999),
    Operation(COPY, 1, 32000, 19, SHORTS),
    Operation(REVERSED, 3, 9, 55),
)
_POSTED = (*_PLAIN, _ANY_SOURCE, _ANY_TAG)

Column = dict[Operation, int]  # what one place holds, in the entry for each


class _Entries(NamedTuple):
    ring: bool
    context: int  # where each points to its request
    within: int  # and to which place there
    columns: dict[int, Column]  # by offset, the nearest to `context` first


def learn_fabric(probe: Probe, layout: Layout) -> FabricLayout:
    """Raises `NotLearnt` if the provider keeps no such lists, or anything is then read wrongly."""
    probe.use([layout])
    made: dict[int, Operation] = {}  # by request. One from any source may have two.
    for operation in _POSTED:
        before = _live(probe)
        probe.here("irecv", operation)
        made |= dict.fromkeys(_live(probe) - before, operation)
    try:
        found = _fit(probe, layout, made)
    finally:
        probe.complete(_POSTED, (), ())
    check_receives(probe, replace(layout, libfabric=found))
    return found


def merged(found: Sequence[FabricLayout]) -> FabricLayout:
    """What one build showed with several providers."""
    if len({(one.context, one.request) for one in found}) > 1:
        raise NotLearnt("its requests differ from one provider to another")
    return replace(
        found[0],
        packings=tuple(dict.fromkeys(packing for one in found for packing in one.packings)),
        entries=entry_forms(found),
        addresses=next((one.addresses for one in found if one.addresses), None),
    )


def _live(probe: Probe) -> set[int]:
    pool = probe.rank().reading().requests.pools[0]
    return {address for address, _, _ in pool.live(512)}


def _fit(probe: Probe, layout: Layout, made: dict[int, Operation]) -> FabricLayout:
    ring, context, within, columns = _entries(probe, layout, made)
    rank = probe.rank()
    comms = {c.name: c for c in rank.reading().communicators.by_address.values() if not c.hidden}
    contexts = {one: comms[COMMUNICATORS[one.comm].name].receiving for one in _POSTED}
    limit = probe.order("tag_limit")
    masks = [at for at, column in columns.items() if _is_mask(column, limit)]
    for mask, word in product(masks, columns):
        if packing := _packing(columns[word], columns[mask], contexts, limit):
            break
    else:
        raise NotLearnt("its provider's entries have no tags that can be read")
    source = next((at for at, column in columns.items() if _is_source(column)), None)
    addresses: AddressLayout | None = None
    if not packing.source and source is not None:
        known = {one.other: address for one, address in columns[source].items()}
        addresses = address_layout(rank.globals(), known)
    entry = EntryForm(ring, context, word, mask, source, *_size(columns))
    return FabricLayout(within, (packing,), (entry,), addresses, _request_form(probe, made))


def _lists(probe: Probe) -> Iterator[tuple[bool, list[dict[int, int]]]]:
    """Whether each short list is a ring, and the words around each of its links."""
    state = probe.rank().globals()
    for head in Provider(state).heads:
        links = []
        with suppress(Untrusted, Unreadable):
            for link in head.links(state.memory, _MOST_LINKS):
                if not state.is_private(link):
                    raise Untrusted("it is no list")
                near = (at for at in _AROUND if state.is_private(link + at))
                links.append({at: state.memory.pointer(link + at) for at in near})
            yield head.ring, links


def _entries(probe: Probe, layout: Layout, made: dict[int, Operation]) -> _Entries:
    places = {at + i: (one, i) for at, one in made.items() for i in range(layout.request.size)}
    sets: dict[tuple[bool, int, int], dict[Operation, dict[int, int]]] = defaultdict(dict)
    for (ring, links), at in product(_lists(probe), _AROUND):
        # A word of the next entry in memory would fit most links, but not all.
        if all(words.get(at) in places for words in links):
            for words in links:
                operation, within = places[words[at]]
                sets[ring, at, within][operation] = words
    whole = [key for key, entries in sets.items() if len(entries) == len(_POSTED)]
    if not whole:
        raise NotLearnt("its provider keeps receives in no list near its endpoint")
    key = min(whole, key=lambda key: abs(key[1]))
    shared = [at for at in _AROUND if all(at in words for words in sets[key].values())]
    shared.sort(key=lambda at: abs(at - key[1]))
    return _Entries(*key, {at: {o: words[at] for o, words in sets[key].items()} for at in shared})


def _is_mask(column: Column, limit: int) -> bool:
    ignored = column[_PLAIN[0]]
    tag = column[_ANY_TAG] ^ ignored
    return {column[one] for one in _PLAIN} == {ignored} and tag >= limit and not tag & tag + 1


def _packing(words: Column, masks: Column, contexts: Column, limit: int) -> Packing | None:
    ignored = masks[_PLAIN[0]]
    tag, source = masks[_ANY_TAG] ^ ignored, masks[_ANY_SOURCE] ^ ignored
    if any(
        word & tag != max(one.tag, 0) or (source and field_of(word, source) != max(one.peer, 0))
        for one, word in words.items()
    ):
        return None
    for shift in range(tag.bit_length(), 64):
        if all(word & ~(tag | source) == contexts[one] << shift for one, word in words.items()):
            return Packing(limit, ignored, tag, source, shift)
    return None


def _is_source(column: Column) -> bool:
    """Each peer has one address, which no other has."""
    pairs = {(one.other, address) for one, address in column.items()}
    peers, addresses = map(set, zip(*pairs))
    return column[_ANY_SOURCE] == UNSPECIFIED and len(pairs) == len(peers) == len(addresses)


def _size(columns: dict[int, Column]) -> tuple[int | None, int | None]:
    """The length in the first iovec, which follows the buffer's address, and the number of them."""
    whole = [one for one in _POSTED if one.type != VECTOR]
    values = {at: {column[one] for one in whole} for at, column in columns.items()}
    sizes = [
        at
        for at, column in columns.items()
        if all(column[one] == one.size for one in whole)
        and len(buffers := values.get(at - 8, set())) == 1
        and 1 < min(buffers) < UNSPECIFIED
    ]
    pairs = [(size, at) for size in sizes for at in columns if values[at] == {1}]
    return min(pairs, key=lambda pair: abs(pair[0] - pair[1]), default=(None, None))


def _request_form(probe: Probe, made: dict[int, Operation]) -> Form | None:
    """Where the request has the count and the datatype, if it has both."""
    requests = probe.rank().reading().requests
    requests.read()
    samples = [(one, made[one.address]) for one in requests.in_network[RECEIVES]]
    size = len(samples[0][0].data)

    def fits(form: Form, request: Request, operation: Operation) -> bool:
        with suppress(Untrusted, Unreadable):
            return requests.size(request, form) == operation.size
        return False

    for count in (Field(at, 8) for at in range(0, size, 8)):
        if all(count.of(request.data) == operation.length for request, operation in samples):
            for at in sorted(range(0, size, 4), key=lambda at: abs(at - count.offset)):
                form = Form(count=count, datatype=Field(at, 4))
                if all(fits(form, *sample) for sample in samples):
                    return form
    return None
