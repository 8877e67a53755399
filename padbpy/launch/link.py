"""The interface of a transport: a link carries requests to some hosts' agents, and answers back."""

from __future__ import annotations

import contextlib
import json
import queue
import resource
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, Union

from padbpy.launch.request import Request
from padbpy.protocol import framing
from padbpy.protocol.codec import Malformed, unpack

T = TypeVar("T")


class Message(NamedTuple):
    link: Link
    host: str
    content: Any


class Lost(NamedTuple):
    link: Link
    host: str
    reason: str


class Bundle(NamedTuple):
    """What a gateway has gathered. Each text is JSON, and comes with all the hosts that said it."""

    link: Link
    keyed: str  # the merged fields of some answers, each with its place
    rests: Mapping[str, Collection[str]]  # those answers, without these fields
    whole: Mapping[str, Collection[str]]  # other messages
    heard: Collection[str]  # hosts whose answers the gateway has, and is yet to send

    def messages(self, awaited: Container[str]) -> Iterator[Message]:
        """The merged fields go with a host that is awaited, so that they are not lost with it."""
        keyed = json.loads(self.keyed)
        for text, hosts in self.rests.items():
            for host in hosts:
                content = _parsed(text)
                while keyed and host in awaited and "body" in content:
                    place, value = keyed.pop()
                    content["body"][place] = value
                yield Message(self.link, host, content)
        for text, hosts in self.whole.items():
            yield from (Message(self.link, host, _parsed(text)) for host in hosts)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError as error:
        return {"error": framing.damaged(error)}


Event = Union[Message, Lost, Bundle]
Inbox = queue.SimpleQueue[Event]


class Link(ABC):
    """Within the `connect-timeout` setting, each host must yield its greeting or be `Lost`."""

    # Whether one host's failure to start dooms the agents on the others.
    all_or_nothing = False
    # How long its slowest host may take to start, where that is longer than the settings imply.
    patience = 0.0

    def __init__(self, hosts: tuple[str, ...], inbox: Inbox) -> None:
        self.hosts = hosts
        self._inbox = inbox
        self._reassemblers: dict[str, framing.Reassembler] = {}

    @abstractmethod
    def send(self, request: Request) -> None:
        """Write to each stream the request's line for the hosts that read it. Never blocks."""

    @abstractmethod
    def hang_up(self) -> None:
        """End the agents' input, which makes them exit."""

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """After `hang_up`: wait for the link's own processes, then end those that are left."""

    def drop(self, host: str) -> None:  # noqa: B027
        """Give up on a host, so that it delays neither later requests nor the end."""

    def explain(self, host: str, silence: str) -> str:
        """The reason to give for a host that has said nothing."""
        return silence

    def _receive(self, host: str, line: bytes) -> None:
        """Take a framed line from a host's agent."""
        if content := self._assemble(host, line):
            self._inbox.put(Message(self, host, content))

    def _report_lost(self, host: str, reason: str) -> None:
        self._inbox.put(Lost(self, host, reason))

    def _assemble(self, sender: str, line: bytes) -> Any:
        """The message that a line completes, else None. A damaged one reads as an error."""
        try:
            return self._reassemblers.setdefault(sender, framing.Reassembler()).feed(line)
        except Malformed as error:
            return {"error": str(error)}


def close_all(links: Collection[Link], seconds: float = 2) -> None:
    for link in links:
        link.hang_up()
    deadline = time.monotonic() + seconds
    for link in links:
        link.wait(max(0, deadline - time.monotonic()))


def body_of(kind: type[T], content: Any) -> T | str:
    """What a message holds, or why it holds nothing of that kind."""
    try:
        if isinstance(content, dict) and "body" in content:
            return unpack(kind, content["body"])
        problem = content.get("error") if isinstance(content, dict) else content
    except Malformed as error:
        problem = error
    return f"its agent failed: {str(problem)[:300]}"


def allow_many_descriptors() -> None:
    """Each login takes up to three."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def ending(status: int | None, said: str, *, greeted: bool) -> str:
    """Why a login ended. What it last said may be only a banner, so that is merely quoted."""
    if status == 255 and said and not greeted:  # the status of ssh's own failures
        return said
    what = "the connection closed" if greeted else "the login ended"
    what += f" with status {status}" if status and status > 0 else ""
    return f'{what}, after saying "{said}"' if said else what


def last_words(lines: list[bytes]) -> str:
    """The line of a failed command's output that most likely says why."""
    texts = [text for line in lines if (text := line.decode(errors="replace").strip())]
    errors = [text for text in texts if text.startswith("srun: error")]
    return (errors[0] if errors else texts[-1] if texts else "")[:300]
