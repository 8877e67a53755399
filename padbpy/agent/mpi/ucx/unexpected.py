"""The messages that have reached a worker, and that no receive has matched.

A card that matches tags itself hands such messages to UCX, so they are in the same list.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from padbpy.agent.capture.memory import PAGE, read_now
from padbpy.agent.mpi.common import MOST_COUNTED, Untrusted
from padbpy.agent.mpi.ucx.listing import Listing, Tags
from padbpy.agent.mpi.ucx.worker import Worker, bucket_of

# From a message's link to its header, which starts with the match word. A debug build has a name
# between them.
_HEADERS = (32, 40)
_EAGER, _WHOLE, _OFFLOADED, _RENDEZVOUS = 2, 4, 0x10, 0x40


class Arrived(NamedTuple):
    word: int
    size: int | None
    more: int = 0


def read_unexpected(worker: Worker, tags: Tags) -> list[Arrived]:
    """Once some are only counted, the rest of the list is read from the running process."""
    memory, head, listing = worker.memory, worker.unexpected, Listing(tags)
    last, item = memory.unpack("<QQ", head)
    header = _header(worker, item) if item != head else 0
    links = struct.Struct(f"<QQ{max(0, header - 16)}xQ")  # previous, next, match word
    size, unpack, admits = links.size, links.unpack_from, listing.admits
    found: list[Arrived] = []
    previous, start, page = head, -PAGE, b""
    for _ in range(MOST_COUNTED):
        if item == head:
            if previous != last:
                raise Untrusted("UCX's list is broken")
            return [one._replace(more=more) for one, more in zip(found, listing.more)]
        if not listing.full:
            behind, ahead, word = unpack(memory.read(item, size))
        else:
            if not 0 <= item - start <= len(page) - size:
                start = item - item % PAGE
                page = read_now(worker.target.memory_fd, start, max(PAGE, item - start + size))
            behind, ahead, word = unpack(page, item - start)
        if behind != previous:
            raise Untrusted("UCX's list is broken or loops")
        if admits(word):
            if unpack(memory.read(item, size)) != (behind, ahead, word):
                raise Untrusted("they changed while they were being read")
            found.append(_message(worker, item, header))
        previous, item = item, ahead
    raise Untrusted(f"there are over {MOST_COUNTED:,}")


def _bucket(worker: Worker, word: int) -> int:
    return worker.memory.pointer(worker.unexpected + 16) + 16 * bucket_of(word)


def _header(worker: Worker, oldest: int) -> int:
    """The oldest message is also the first in the bucket that its match word hashes to."""
    bucket = worker.memory.pointer(oldest - 16)
    for header in _HEADERS:
        if _bucket(worker, worker.memory.pointer(oldest + header)) == bucket:
            return header
    raise Untrusted("a message is not where its tag would put it")


def _message(worker: Worker, item: int, header: int) -> Arrived:
    memory, address = worker.memory, item + header
    length, before_data, flags = memory.unpack("<IIH", item + 16)
    bucket = _bucket(worker, word := memory.pointer(address))
    # In its bucket, it comes first or after a message whose word has the same hash.
    before = memory.pointer(item - 16)
    placed = before == bucket or _bucket(worker, memory.pointer(before + 16 + header)) == bucket
    if (
        flags & (_EAGER | _RENDEZVOUS) not in (_EAGER, _RENDEZVOUS)
        or not 8 <= before_data <= length
        or not placed
    ):
        raise Untrusted(f"there is no message at {address:#x}")
    if flags & _RENDEZVOUS:
        return Arrived(word, memory.pointer(address + 32))
    if flags & _WHOLE:
        return Arrived(word, length - before_data)
    # The first of several fragments gives the total, unless it came through the card's matching.
    return Arrived(word, None if flags & _OFFLOADED else memory.pointer(address + 8))
