"""Gathering pending messages into queues: each is checked, and each queue put in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import MOST_LISTED, Findings, Untrusted, check_size
from padbpy.agent.mpi.mpich.communicators import COLLECTIVE, Comm, Communicators
from padbpy.model.queues import Message, Wildcard

QUEUES = RECEIVES, SENDS, UNEXPECTED = "receives", "sends", "unexpected"
_NOUNS = {RECEIVES: RECEIVES, SENDS: SENDS, UNEXPECTED: "unexpected messages"}
ANY_SOURCE, ANY_TAG = -2, -1
_LARGEST_TAG = (1 << 30) - 1


class Pending(NamedTuple):
    queue: str
    context: int
    comm: Comm | None
    peer: int | Wildcard | None  # a world rank
    tag: int
    size: int | None
    sequence: int = 0
    link: tuple[int, int] | None = None  # in a list of requests: its own address, and the next
    twin: bool = False  # another request in the list stands for the same receive

    @property
    def name(self) -> str:
        """As in `Queues.totals`."""
        return f"collective.{self.queue}" if self.context & COLLECTIVE else self.queue


class QueueBuilder:
    """At the end it adds the queues that did not fail to `findings`."""

    def __init__(self, communicators: Communicators, findings: Findings) -> None:
        self.communicators = communicators
        self._findings = findings
        state = communicators.world.state
        assert state.layout
        at = state.layout.tag_limit
        limit = _LARGEST_TAG if at is None else state.memory.integer(state.process + at)
        if limit < 0x7FFF or limit & limit + 1:
            raise Untrusted(f"the library's largest tag cannot be {limit}")
        self.tag_limit = limit
        # Without a state to go by, a request that has left its list looks like one that is in it.
        self._exact_links = state.layout.request.state is not None
        self._listed: dict[str, list[Pending]] = {
            prefix + queue: [] for queue in QUEUES for prefix in ("", "collective.")
        }
        self.unlisted: Counter[str] = Counter()
        self.full: set[str] = set()
        self.unknown: set[str] = set()
        self._partial: dict[str, str] = {}  # by queue, why it is not whole

    def fail(self, error: Exception | str, *queues: str) -> None:
        names = [_NOUNS[queue] for queue in queues if queue not in self.unknown]
        self.unknown.update(queues)
        if names:
            what = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
            self._findings.explain(f"{what} are unknown: {error}")

    def lacks_some(self, queue: str, why: str) -> None:
        """A part must not pass for the whole, so the queue is unknown."""
        self._partial.setdefault(queue, why)

    @contextmanager
    def attempt(self, *queues: str) -> Iterator[None]:
        try:
            yield
        except (Untrusted, Unreadable) as error:
            self.fail(error, *queues)

    def incoming(
        self, queue: str, context: int, source: int, tag: int, size: int | None
    ) -> Pending:
        comm = self.communicators.receiving(context)
        if queue == UNEXPECTED and min(source, tag) < 0:
            raise Untrusted("a message that has arrived has a wildcard")
        if source == ANY_SOURCE:
            return Pending(queue, context, comm, "any", tag, size)
        return Pending(queue, context, comm, world_rank(comm, source) if comm else None, tag, size)

    def add(self, pending: Pending, more: int = 0) -> None:
        """`more` counts others like it, which are not listed."""
        check_size(pending.size)
        # The library's own tags have the bit above the program's limit.
        limit = 2 * self.tag_limit + 1 if pending.context & COLLECTIVE else self.tag_limit
        if not ANY_TAG <= pending.tag <= limit:
            raise Untrusted(f"a message claims to have the tag {pending.tag}")
        listed = self._listed[pending.name]
        listed.append(pending)
        self.unlisted[pending.name] += more
        if len(listed) >= MOST_LISTED:
            self.full.add(pending.name)

    def finish(self) -> None:
        parts: dict[str, list[Message]] = {}
        for queue in (queue for queue in QUEUES if queue not in self.unknown):
            with self.attempt(queue):
                found = self._ordered(queue)
                if queue in self._partial:
                    parts[queue] = found[queue]
                    continue
                for name, messages in found.items():
                    self._findings.add(name, messages, self.unlisted[name])
        for why in dict.fromkeys(self._partial.values()):
            self.fail(why, *(queue for queue in parts if self._partial[queue] == why))
        for queue, messages in parts.items():
            if messages:
                self._findings.add(f"partial.{queue}", messages)

    def _ordered(self, queue: str) -> dict[str, list[Message]]:
        """The program's own messages, and the collectives'."""
        names = queue, f"collective.{queue}"
        links = dict(p.link for name in names for p in self._listed[name] if p.link)
        whole = not any(self.unlisted[name] for name in names)
        if self._exact_links and whole and not set(links.values()) <= {0, *links}:
            raise Untrusted("a list of requests leads to one that is not pending")
        places = _places(links)
        if self._exact_links and len(places) != len(links):
            raise Untrusted("a list of requests loops")
        return {name: self._in_order(name, places) for name in names}

    def _in_order(self, name: str, places: dict[int, int]) -> list[Message]:
        listed = [pending for pending in self._listed[name] if not pending.twin]
        order = self.communicators.order

        def key(pair: tuple[Pending, Message]) -> tuple[int, bool, int]:
            pending, message = pair
            comm = len(order) if message.communicator_id is None else order[message.communicator_id]
            link = pending.link
            return comm, link is None, places.get(link[0], 0) if link else pending.sequence

        pairs = sorted(zip(listed, map(self.message, listed)), key=key)
        return [message for _, message in pairs]

    def message(self, pending: Pending) -> Message:
        tag: int | Wildcard = "any" if pending.tag == ANY_TAG else pending.tag
        owner = pending.comm and self.communicators.owner(pending.comm)
        if owner is None:
            self._findings.explain(
                "a message is for a communicator that the rank has freed or not yet made"
            )
            return Message(None, pending.peer, tag, pending.size)
        return Message(owner.name, pending.peer, tag, pending.size, owner.id)


def world_rank(comm: Comm, rank: int) -> int | None:
    if not 0 <= rank < len(comm.peers):
        raise Untrusted(f"a message names rank {rank}, which {comm.name} does not have")
    return comm.peers[rank]


def _places(links: dict[int, int]) -> dict[int, int]:
    """The position of each item along its list, given the item after each. A loop has none."""
    places: dict[int, int] = {}
    followers = set(links.values())
    for item in (item for item in links if item not in followers):
        along: dict[int, int] = {}
        while item in links and item not in places and item not in along:
            along[item] = len(places) + len(along)
            item = links[item]
        if item not in links:
            places |= along
    return places
