"""-Q: padb's `commN:` and `msgN:` lines, then what else is known of the rank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from padbpy.model.queues import Communicator, Message, Queues
from padbpy.model.ranges import spans, unfold
from padbpy.model.snapshot import Rank
from padbpy.views import queues as prose

_MOST_MEMBERS = 64  # a line for each member, on each member, grows as the square of the job
_OPERATIONS = {
    "receives": "1 (pending_receive)",
    "unexpected": "2 (unexpected_message)",
    "sends": "0 (pending_send)",
}


def per_rank(rank: Rank) -> list[str]:
    lines: list[str] = []
    if rank.queues:
        held = _by_communicator(rank.queues)
        for index, one in enumerate(rank.queues.communicators or ()):
            lines += (f"comm{index}: {line}" for line in _communicator(one))
            lines += _messages(held.pop(index, []), one)
        if held:
            lines += ["comm?: name: '??'", *_messages(held[None], None)]
    return lines + prose.beyond_messages(rank)


def _by_communicator(queues: Queues) -> dict[int | None, list[tuple[str, Message]]]:
    indexes: dict[object, int | None] = {}
    for index, one in enumerate(queues.communicators or ()):
        for key in (one.name, (one.name, one.id)):
            indexes[key] = None if key in indexes else index  # names need not be unique
    held = defaultdict(list)
    for kind in _OPERATIONS:
        for message in getattr(queues, kind) or ():
            name, known = message.communicator, message.communicator_id
            held[indexes.get(name if known is None else (name, known))].append((kind, message))
    return held


def _communicator(one: Communicator) -> Iterator[str]:
    yield f"name: '{one.name}'"
    if one.rank is not None:
        yield f"rank: '{one.rank}'"
    yield f"size: '{_known(one.size)}'"
    yield f"id: '{'??' if one.id is None else hex(one.id) if one.id else 0}'"
    if one.members is not None:
        yield from _members(one.members)
    if one.remote_members is not None:
        yield f"Remote group: global [{one.remote_members}]"


@lru_cache(256)
def _members(members: str) -> tuple[str, ...]:
    size = sum(map(len, spans(members)))
    if size > _MOST_MEMBERS:
        return (f"Ranks: local [0-{size - 1}] global [{members}]",)
    return tuple(f"Rank: local {own} global {world}" for own, world in enumerate(unfold(members)))


def _messages(held: list[tuple[str, Message]], within: Communicator | None) -> Iterator[str]:
    for index, (kind, message) in enumerate(held):
        lines = (
            f"Operation {_OPERATIONS[kind]} status 0 (pending)",
            f"Rank local {_known(_local(message, within))} global {_known(message.peer)}",
            f"Size desired {_known(message.bytes)}",
            f"tag_wild {'??' if message.tag is None else int(message.tag == 'any')}",
            f"Tag desired {_known(message.tag)}",
            prose.describe(kind, message),
        )
        yield from (f"msg{index}: {line}" for line in lines)


def _local(message: Message, within: Communicator | None) -> int | str | None:
    if not isinstance(message.peer, int):
        return message.peer
    if within is None or within.foreign:
        return None
    before = 0
    for span in spans(within.remote_members or within.members or ""):
        if message.peer in span:
            return before + message.peer - span.start
        before += len(span)
    return None


def _known(value: int | str | None) -> str:
    return "??" if value is None else "-1" if value == "any" else str(value)
