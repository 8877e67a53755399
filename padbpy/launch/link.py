"""The interface of a transport: a link carries requests to some hosts' agents, and answers back."""

from __future__ import annotations

import queue
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Union

from padbpy.model import wire
from padbpy.model.codec import Malformed


class Message(NamedTuple):
    link: Link
    host: str
    content: Any


class Lost(NamedTuple):
    link: Link
    host: str
    reason: str


Event = Union[Message, Lost]


class Link(ABC):
    """Within the `connect-timeout` setting, each host must yield its greeting or be `Lost`."""

    # Whether one host's failure to start dooms the agents on the others.
    all_or_nothing = False

    def __init__(self, hosts: tuple[str, ...], inbox: queue.SimpleQueue[Event]) -> None:
        self.hosts = hosts
        self._inbox = inbox
        self._reassemblers: dict[str, wire.Reassembler] = {}

    @abstractmethod
    def send(self, line: bytes) -> None:
        """Give a line to every agent. Never blocks."""

    @abstractmethod
    def hang_up(self) -> None:
        """End the agents' input, which makes them exit."""

    @abstractmethod
    def wait(self, seconds: float) -> None:
        """After `hang_up`: wait for the link's own processes, then end those that are left."""

    def _assemble(self, sender: str, line: bytes) -> Any:
        """The message that a line completes, else None. A damaged one reads as an error."""
        try:
            return self._reassemblers.setdefault(sender, wire.Reassembler()).feed(line)
        except Malformed as error:
            return {"error": str(error)}


def last_words(lines: list[bytes]) -> str:
    """The line of a failed command's output that most likely says why."""
    texts = [text for line in lines if (text := line.decode(errors="replace").strip())]
    errors = [text for text in texts if text.startswith("srun: error")]
    return (errors[0] if errors else texts[-1] if texts else "")[:300]
