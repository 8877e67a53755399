"""What is being sent to each rank, worked out once for all that are sent alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Callable, NamedTuple

from padbpy.model.queues import Message
from padbpy.model.ranks import Rank, RankTable


class Inbox(NamedTuple):
    """Each of `ranks` is as the first is, with its peers and senders at the same distances."""

    ranks: list[int]
    sent: list[Message]  # to the first, by sender, and with the sender as their peer

    def senders(self, message: Message) -> Iterator[int]:
        """Of one of the first's messages, and of those that match it for the rest."""
        assert isinstance(message.peer, int)
        return map((message.peer - self.ranks[0]).__add__, self.ranks)


class _Sent:
    """A list of messages that many receivers share: the last, and those before it."""

    __slots__ = ("before", "distance", "message")

    def __init__(self, before: _Sent | None, message: Message, distance: int) -> None:
        self.before, self.message, self.distance = before, message, distance  # of its sender


def inboxes(
    table: RankTable, among: Collection[int], sends: Callable[[Rank], list[Message]]
) -> Iterator[Inbox]:
    """For those of `among` to which any of `among` sends."""
    senders = table.among(among, sends)
    table = table.envelopes if senders else table
    latest: dict[int, _Sent] = {}
    for like, alike in table.split(sorted(senders)).items():
        messages = [(m, m.peer) for m in sends(like.first) if isinstance(m.peer, int)]
        for message, peer in messages:
            if like.relative:
                _add(latest, message, alike, peer - like.first.rank)
            for sender in () if like.relative else alike:
                latest[peer] = _Sent(latest.get(peer), message, sender - peer)
    receivers = defaultdict(list)
    for rank in sorted(filter(among.__contains__, latest)):
        like = table.like_of[rank]
        receivers[like if like.relative else rank, latest[rank]].append(rank)
    return (Inbox(ranks, _listed(sent, ranks[0])) for (_, sent), ranks in receivers.items())


def _add(latest: dict[int, _Sent], message: Message, senders: list[int], step: int) -> None:
    longer: dict[_Sent | None, _Sent] = {}
    for receiver in map(step.__add__, senders):
        if (before := latest.get(receiver)) not in longer:
            longer[before] = _Sent(before, message, -step)
        latest[receiver] = longer[before]


def _listed(sent: _Sent | None, receiver: int) -> list[Message]:
    found = []
    while sent:
        found.append((sent.distance, replace(sent.message, peer=receiver + sent.distance)))
        sent = sent.before
    found.reverse()  # a sender's own stay in their order
    return [message for _, message in sorted(found, key=lambda pair: pair[0])]
