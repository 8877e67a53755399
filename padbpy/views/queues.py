"""Communicators and message queues as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from padbpy.model.queues import Communicator, Message, Queues, Traffic
from padbpy.model.snapshot import Rank
from padbpy.views import calls, words

# The report shows only so much. -Q shows all.
_MOST_GROUPS, _MOST_MESSAGES, _MOST_COMMUNICATORS = 50, 8, 20
_KINDS = {
    "receives": ("receive from", "pending receives"),
    "probes": ("probe for a message from", None),
    "sends": ("send to", "pending sends"),
    "unexpected": ("unexpected message from", "unexpected messages"),
}


def beyond_messages(rank: Rank) -> list[str]:
    """What padb's records of communicators and messages have no place for."""
    queues = rank.queues
    if queues is None or _all_unknown(queues):
        return [*calls.of_rank(rank), _unknown(queues)]
    recorded = {
        describe(kind, message)
        for kind in ("receives", "sends", "unexpected")
        for message in getattr(queues, kind) or ()
    }
    lines = calls.of_rank(rank) + [line for line in _pending(queues, None) if line not in recorded]
    for line in _messages(queues.collective, queues, "collective.", None):
        lines.append(f"within a collective: {line}")
    return lines


def describe(kind: str, message: Message) -> str:
    return f"{_KINDS[kind][0]} {_message(message)}"


def summary(ranks: Sequence[Rank]) -> Iterator[str]:
    """The report's section: each communicator once, and ranks with the same messages together."""
    communicators: dict[tuple[object, ...], Communicator] = {}
    alike: dict[tuple[object, ...], list[Rank]] = {}
    for rank in ranks:
        queues = rank.queues
        for one in (queues and queues.communicators) or ():
            if one.size != 1 or one.remote_members or one.name == "MPI_COMM_WORLD":
                communicators.setdefault((one.name, one.id, one.members), one)
        messages = queues and (queues.receives, queues.sends, queues.unexpected, queues.probes)
        caveats = queues and (queues.reason, queues.totals and str(queues.totals))
        collectives = queues and _collectives(queues)
        alike.setdefault((messages, caveats, collectives, *calls.made_by(rank)), []).append(rank)
    for one in list(communicators.values())[:_MOST_COMMUNICATORS]:
        yield f"Communicator {_communicator(one)}"
    if len(communicators) > _MOST_COMMUNICATORS:
        yield f"and {len(communicators) - _MOST_COMMUNICATORS:,} more communicators; -Q lists all"
    groups = sorted(alike.values(), key=len)
    for group in groups[:_MOST_GROUPS]:
        queues = group[0].queues
        known = queues is not None and not _all_unknown(queues)
        lines = _pending(queues, _MOST_MESSAGES) if queues and known else [_unknown(queues)]
        lines = calls.of_rank(group[0]) + lines
        label = words.sentence(words.ranks([rank.rank for rank in group])) + ":"
        yield f"{label} {lines[0]}"
        yield from (f"{' ' * min(len(label), 16)} {line}" for line in lines[1:])
    if left := sum(map(len, groups[_MOST_GROUPS:])):
        yield f"and {words.count(left, 'more rank')}; -Q lists all"


def _all_unknown(queues: Queues) -> bool:
    return queues.communicators is None and all(getattr(queues, kind) is None for kind in _KINDS)


def _unknown(queues: Queues | None) -> str:
    return "queues unknown" + (f": {queues.reason}" if queues and queues.reason else "")


def _communicator(one: Communicator) -> str:
    parts = ["size unknown" if one.size is None else f"size {one.size}"]
    if one.members is not None:
        parts.append(f"world ranks {words.cut_ranges(one.members, None)}")
    if one.remote_members is not None:
        parts.append(f"remote group {words.cut_ranges(one.remote_members, None)}")
    return f"{one.name}: {', '.join(parts)}"


def _pending(queues: Queues, most: int | None) -> list[str]:
    lines = list(_messages(queues, queues, "", most))
    waiting = [f"a collective is under way on {name}" for name in _collectives(queues)]
    other = queues.collective
    named = {name: getattr(queues, kind) for kind, (_, name) in _KINDS.items() if name}
    unknown = [name for name, messages in named.items() if messages is None]
    if not lines and len(unknown) < len(named):
        lines.append("no " + _listed([name for name in named if name not in unknown], "or"))
        lines[0] += " of the program's own" if waiting or (other and other.unexpected) else ""
    if unknown:
        lines.append(f"{_listed(unknown, 'and')} unknown")
    if queues.reason:
        lines.append(f"({queues.reason})")
    return waiting + lines


def _collectives(queues: Queues) -> tuple[str, ...]:
    """The communicators on which the library waits for a message of its own."""
    traffic = queues.collective
    if not traffic or not (traffic.receives or traffic.sends):
        return ()
    messages = (*(traffic.receives or ()), *(traffic.sends or ()))
    return tuple(dict.fromkeys(one.communicator for one in messages if one.communicator))


def _messages(
    traffic: Queues | Traffic | None, queues: Queues, prefix: str, most: int | None
) -> Iterator[str]:
    for kind, (_, name) in _KINDS.items():
        messages: tuple[Message, ...] = getattr(traffic, kind, None) or ()
        yield from (describe(kind, message) for message in messages[:most])
        total = (queues.totals or {}).get(prefix + kind, len(messages))
        if total > len(messages[:most]):
            yield f"and {total - len(messages[:most]):,} more {name or kind}"


def _message(message: Message) -> str:
    peer = words.term(message.peer, "rank")
    tag = words.term(message.tag, "tag")
    size = "" if message.bytes is None else f", {words.count(message.bytes, 'byte')}"
    return f"{peer}, {tag}{size}, on {message.communicator or 'an unknown communicator'}"


def _listed(names: list[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if names[1:] else names[0]
