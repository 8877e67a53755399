"""Where one build keeps the fields of its requests, and the files that say so.

A layout is data. `padbpy --learn-mpi` makes it, and nothing here knows any version.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from padbpy.agent.installation import read_data
from padbpy.agent.mpi.mpich.vendors import Build
from padbpy.lazy import dataclass
from padbpy.protocol import codec

TABLE = os.path.join(os.path.dirname(__file__), "layouts.json")
COMMAND = "padbpy --learn-mpi"
EXAMPLE = f"{COMMAND} mpicc -- mpiexec -n 4"
_FORMAT = 1


@dataclass(frozen=True)
class Field:
    offset: int
    size: int

    def of(self, data: bytes) -> int:
        return int.from_bytes(data[self.offset : self.offset + self.size], "little", signed=True)


@dataclass(frozen=True)
class Form:
    """The fields of one sort of request. None is one that the library does not always fill in."""

    context: Field | None = None
    peer: Field | None = None  # a rank in the communicator
    tag: Field | None = None
    count: Field | None = None  # of the datatype, or of bytes if there is none
    datatype: Field | None = None
    comm: bool = False  # whether it points to its communicator
    next: int | None = None  # in its list
    link: int = 0  # where in the next request that points


@dataclass(frozen=True)
class Mark:
    """A value that only some requests have."""

    field: Field
    value: int


@dataclass(frozen=True)
class RequestLayout:
    size: int
    kind: Field
    counter: Field  # of the steps that remain
    counter_pointer: int
    comm: int
    collective_kind: int
    persistent_kinds: tuple[int, ...]
    started: int  # in a persistent request, the ordinary one that it has started
    permanent: int  # how many of the first pool's requests are always there, and always complete
    # Those that MPICH matches itself, as it does within a node, and how to tell them from the rest.
    posted: Form | None = None
    unexpected: Form | None = None
    send: Form | None = None
    own: Mark | None = None
    completes_on_arrival: bool = False  # an unexpected message's counter may be zero
    extension: int | None = None  # a pointer to more fields
    state: Field | None = None  # there
    # Those on a communicator of one process, if it has lists of its own.
    alone_receive: Form | None = None
    alone_send: Form | None = None
    # Those that a network library matches.
    partner: int | None = None  # for a receive from any source, the request in the node's list
    ucx_request: int | None = None

    def is_own(self, data: bytes) -> bool:
        return bool(self.posted) and (self.own is None or self.own.field.of(data) == self.own.value)


@dataclass(frozen=True)
class CommLayout:
    """What shows whether the rest of a communicator has been read rightly."""

    size: int
    name: int
    rank: Field
    members: Field


@dataclass(frozen=True)
class PoolLayout:
    kind: int  # followed by the objects' size, the static block and its length
    counted: bool  # the number of objects, and of free ones, come before that


@dataclass(frozen=True)
class AddressLayout:
    """The table of each world rank's endpoints, or addresses."""

    first: int
    stride: int


@dataclass(frozen=True)
class EntryForm:
    """A libfabric provider's record of a posted receive. Places are counted from its link."""

    ring: bool  # its list is linked both ways
    context: int  # the pointer into MPICH's request
    word: int
    mask: int  # of the bits to ignore
    source: int | None  # an address
    size: int | None  # in the first of an array of iovecs
    pieces: int | None  # their number


@dataclass(frozen=True)
class Packing:
    """What MPICH puts in a match word, which depends on what the provider can do."""

    tag_limit: int
    ignored: int  # the mask of a receive that has no wildcard
    tag: int  # its bits
    source: int  # its bits, or none if the address says it
    context: int  # the number of its lowest bit


@dataclass(frozen=True)
class FabricLayout:
    context: int  # the place in a request to which the provider points
    packings: tuple[Packing, ...]
    entries: tuple[EntryForm, ...]  # which hold for any build that uses the same provider
    addresses: AddressLayout | None = None
    request: Form | None = None  # its count and datatype, if it has both


@dataclass(frozen=True)
class Counts:
    """Variables that together change with every completed receive, and with nothing else.

    Places are counted from MPI_COMM_WORLD. They hold only where the landmarks are in theirs.
    """

    landmarks: tuple[int, ...]
    # By the way in which the job's messages travel.
    fields: dict[str, tuple[Field, ...]]


@dataclass(frozen=True)
class Layout:
    vendor: str
    version: str | None
    device: str | None
    pool: PoolLayout
    comm: CommLayout
    request: RequestLayout
    datatype_size: int
    datatype_bytes: Field
    # In MPIR_Process, counted from its pointer to MPI_COMM_WORLD.
    ranks_on_node: int
    tag_limit: int | None
    networks: tuple[str, ...]  # those that were tried between nodes: own, ucx or libfabric
    may_bypass_node: bool = False  # it can be told to use the network within a node too
    addresses: AddressLayout | None = None
    counts: Counts | None = None
    # By the way in which messages travel, the queues that lack a blocking call's own message.
    hidden: dict[str, tuple[str, ...]] | None = None
    libfabric: FabricLayout | None = None

    @property
    def build(self) -> Build:
        return Build(self.vendor, self.version, self.device)


class BadLayouts(Exception):
    """A file is not as it was written."""


def candidates(layouts: Iterable[Layout], build: Build) -> list[Layout]:
    """Those of the same series, the most alike first. The sizes must agree too.

    The sizes of the objects change with nearly every option of `configure`.
    """
    alike = [layout for layout in layouts if _series(layout.build) == _series(build)]
    return sorted(alike, key=lambda one: (one.version != build.version, one.device != build.device))


def _series(build: Build) -> tuple[object, ...]:
    """As in MPICH 4.2 with ch4."""
    return build.vendor, (build.version or "").split(".")[:2], (build.device or "").split(":")[0]


def entry_forms(layouts: Iterable[FabricLayout]) -> tuple[EntryForm, ...]:
    """One for each set of forms that an entry cannot tell apart, with only what they agree on."""
    alike: dict[tuple[bool, int, int, int], list[EntryForm]] = {}
    for form in (form for layout in layouts for form in layout.entries):
        alike.setdefault((form.ring, form.context, form.word, form.mask), []).append(form)

    def agreed(values: Iterable[int | None]) -> int | None:
        known = set(values) - {None}
        return known.pop() if len(known) == 1 else None

    return tuple(
        EntryForm(*key, *map(agreed, zip(*((one.source, one.size, one.pieces) for one in forms))))
        for key, forms in alike.items()
    )


@cache
def shipped() -> list[Layout]:
    return loads(read_data(TABLE).decode())


def dumps(layouts: Iterable[Layout]) -> str:
    """With a line for each field of a layout."""

    def lines(row: dict[str, Any]) -> str:
        items = {**row, "checksum": _checksum(row)}.items()
        return ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in items)

    rows = ",\n".join(f" {{\n{lines(codec.encode(layout))}\n }}" for layout in layouts)
    return f'{{"format": {_FORMAT}, "layouts": [\n{rows}\n]}}\n'


def loads(text: str) -> list[Layout]:
    """Raises `BadLayouts`, whose text follows the file's name."""
    if not text:
        raise BadLayouts("is missing or empty, or you may not read it")
    try:
        document = json.loads(text)
        if document["format"] != _FORMAT:
            raise BadLayouts("is from another version of padbpy")
        rows = list(document["layouts"])
        if any(row.pop("checksum") != _checksum(row) for row in rows):
            raise BadLayouts("has been changed since it was made")
        return [codec.unpack(Layout, row) for row in rows]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadLayouts("is cut short, or is not a file of layouts") from None


def _checksum(row: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(row, sort_keys=True).encode()):08x}"
