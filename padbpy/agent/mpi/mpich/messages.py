"""Messages from the several places where MPICH keeps them, gathered into queues."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import MOST_LISTED, Findings, Queue, Untrusted, check_size
from padbpy.agent.mpi.mpich.communicators import COLLECTIVE, Comm, Communicators
from padbpy.agent.mpi.mpich.library import Globals
from padbpy.model.queues import Message, Wildcard

QUEUES = RECEIVES, SENDS, UNEXPECTED = "receives", "sends", "unexpected"
ANY_SOURCE, ANY_TAG = -2, -1


class Pending(NamedTuple):
    queue: str
    context: int
    comm: Comm | None
    peer: int | Wildcard | None  # a world rank
    tag: int
    size: int | None
    sequence: int = 0
    link: tuple[int, int] | None = None  # in a list of requests: its own address, and the next

    @property
    def name(self) -> str:
        """As in `Queues.totals`."""
        return f"collective.{self.queue}" if self.context & COLLECTIVE else self.queue


class QueueBuilder:
    """Checks each message, and at the end adds the queues that did not fail to `findings`."""

    def __init__(self, state: Globals, communicators: Communicators, findings: Findings) -> None:
        self._state = state
        self._communicators = communicators
        self._findings = findings
        self._listed: dict[str, list[Pending]] = {
            prefix + queue: [] for queue in QUEUES for prefix in ("", "collective.")
        }
        self.unlisted: Counter[str] = Counter()
        self.full: set[str] = set()
        self.unknown: set[str] = set()

    def fail(self, error: Exception, *queues: str) -> None:
        names = [queue for queue in queues if queue not in self.unknown]
        self.unknown.update(names)
        if names:
            what = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
            what = what.replace(UNEXPECTED, "unexpected messages")
            self._findings.explain(f"{what} are unknown: {error}")

    @contextmanager
    def attempt(self, *queues: str) -> Iterator[None]:
        try:
            yield
        except (Untrusted, Unreadable) as error:
            self.fail(error, *queues)

    def incoming(
        self, queue: str, context: int, source: int, tag: int, size: int | None
    ) -> Pending:
        comm = self._communicators.receiving(context)
        peer: int | Wildcard | None = None
        if queue == UNEXPECTED and min(source, tag) < 0:
            raise Untrusted("a message that has arrived has a wildcard")
        if source == ANY_SOURCE:
            peer = "any"
        elif comm and not 0 <= source < len(comm.peers):
            raise Untrusted(f"a message names rank {source}, which {comm.name} does not have")
        elif comm:
            peer = comm.peers[source]
        return Pending(queue, context, comm, peer, tag, size)

    def add(self, pending: Pending) -> None:
        check_size(pending.size)
        # The library's own tags have the bit above the program's limit.
        limit = self._state.tag_limit
        if not ANY_TAG <= pending.tag <= (2 * limit + 1 if pending.context & COLLECTIVE else limit):
            raise Untrusted(f"a message claims to have the tag {pending.tag}")
        listed = self._listed[pending.name]
        listed.append(pending)
        if len(listed) >= MOST_LISTED:
            self.full.add(pending.name)

    def finish(self) -> None:
        for queue in QUEUES:
            if queue not in self.unknown:
                with self.attempt(queue):
                    names = queue, f"collective.{queue}"
                    links = dict(p.link for name in names for p in self._listed[name] if p.link)
                    whole = not any(self.unlisted[name] for name in names)
                    if whole and not set(links.values()) <= {0, *links}:
                        raise Untrusted("a list of requests leads to one that is not pending")
                    found = {name: self._queue(name, _places(links)) for name in names}
                    for name, messages in found.items():
                        self._findings.add(name, messages)

    def _queue(self, name: str, places: dict[int, int]) -> Queue:
        listed = self._listed[name]
        order = self._communicators.order

        def key(pair: tuple[Pending, Message]) -> tuple[int, bool, int]:
            pending, message = pair
            comm = len(order) if message.communicator_id is None else order[message.communicator_id]
            link = pending.link
            return comm, link is None, places[link[0]] if link else pending.sequence

        pairs = sorted(zip(listed, map(self.message, listed)), key=key)
        return Queue([message for _, message in pairs], self.unlisted[name])

    def message(self, pending: Pending) -> Message:
        tag: int | Wildcard = "any" if pending.tag == ANY_TAG else pending.tag
        owner = pending.comm and self._communicators.owner(pending.comm)
        if owner is None:
            self._findings.explain(
                "a message is for a communicator that the rank has freed or not yet made"
            )
            return Message(None, pending.peer, tag, pending.size)
        return Message(owner.name, pending.peer, tag, pending.size, owner.id)


def _places(links: dict[int, int]) -> dict[int, int]:
    """The position of each item along its list, given the item after each."""
    places: dict[int, int] = {}
    followers = set(links.values())
    for item in (item for item in links if item not in followers):
        while item in links:
            if item in places:
                raise Untrusted("a list of requests loops")
            places[item] = len(places)
            item = links[item]
    if len(places) != len(links):
        raise Untrusted("a list of requests loops")
    return places
