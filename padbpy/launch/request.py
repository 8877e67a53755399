"""A request on its way to agents, of which each is sent only its own part.

A request's class may name, in `BY_MACHINE`, a field that is a dict by machine. A link asks for the
line of the hosts that share one stream, and that has only their entries.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from padbpy.protocol.codec import pack

_HOLE = os.urandom(8).hex()  # where the entries go


class Request(NamedTuple):
    """Its line is `head`, some of `parts`, and `tail`. It is plain data, for gateways."""

    answer: str  # the name of the answers' class
    hold: float  # how long a gateway may keep answers back, in wait for the others
    head: str
    parts: Mapping[str, str] = {}  # by host: its machine's entry, as JSON
    tail: str = ""
    only: Collection[str] | None = None  # the hosts that it is for, if not all

    def is_for(self, host: str) -> bool:
        return self.only is None or host in self.only

    def line_for(self, hosts: Collection[str]) -> bytes:
        """Empty if it is for none of them."""
        if not any(map(self.is_for, hosts)):
            return b""
        own = ",".join(filter(None, map(self.parts.get, hosts)))
        return f"{self.head}{own}{self.tail}".encode()

    def narrowed(self, hosts: Collection[str]) -> Request:
        parts = {host: self.parts[host] for host in hosts if host in self.parts}
        only = None if self.only is None else list(filter(self.is_for, hosts))
        return self._replace(parts=parts, only=only)


def split(
    body: Any, machines: Mapping[str, str], **envelope: object
) -> tuple[str, dict[str, str], str]:
    """A request's head, parts and tail. `machines` is by host."""
    packed, parts = pack(body), {}
    if name := getattr(body, "BY_MACHINE", None):
        place = [field.name for field in dataclasses.fields(body)].index(name)
        entries, packed[place] = packed[place] or {}, {_HOLE: 0}
        for host, machine in machines.items():
            if machine in entries:
                parts[host] = json.dumps({machine: entries[machine]})[1:-1]
    line = json.dumps({"op": type(body).__name__, **envelope, "body": packed}) + "\n"
    head, _, tail = line.partition(f'"{_HOLE}": 0')
    return head, parts, tail
