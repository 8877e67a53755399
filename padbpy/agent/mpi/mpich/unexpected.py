"""UCX's list of the messages that have arrived and that no receive has matched."""

from __future__ import annotations

import struct

from padbpy.agent.memory import PAGE, Memory, read_now
from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.mpich.library import Globals
from padbpy.agent.mpi.mpich.tally import MOST_COUNTED, UNEXPECTED, Tally
from padbpy.agent.mpi.mpich.ucx import Ucx

# From the link in a ucp_recv_desc: previous, next, length, header's length, flags, match word.
_DESCRIPTOR = struct.Struct("<QQIIH6xQ")
_SIZE = _DESCRIPTOR.size
_HEADER = 32  # where the match word is
_EAGER, _WHOLE, _OFFLOADED, _RENDEZVOUS = 2, 4, 0x10, 0x40


def read_unexpected(state: Globals, ucx: Ucx, tally: Tally) -> None:
    routes: dict[int, str | None] = {}
    for worker in ucx.workers:
        _walk(state, ucx, tally, worker + ucx.layout.worker_unexpected, routes)


def _walk(state: Globals, ucx: Ucx, tally: Tally, head: int, routes: dict[int, str | None]) -> None:
    memory = state.memory
    last, item, buckets = memory.unpack("<3Q", head)
    # Any empty list looks like any other, but this one is followed by a table of more lists.
    if memory.pointer(memory.pointer(buckets + 8)) != buckets:
        raise Untrusted("UCX's list is not where its layout has it")
    previous, start, page = head, -PAGE, b""
    full, unlisted, unpack = tally.full, tally.unlisted, _DESCRIPTOR.unpack_from
    for count in range(MOST_COUNTED):
        if item == head:
            if previous != last:
                raise Untrusted("UCX's list is broken")
            return
        if not full:
            fields = unpack(memory.read(item, _SIZE))
        else:  # the rest of a long list is counted in the running process, a page at a time
            if not 0 <= item - start <= len(page) - _SIZE:
                start = item - item % PAGE
                page = read_now(state.fd, start, max(PAGE, item - start + _SIZE))
            fields = unpack(page, item - start)
        back, following, length, header, flags, word = fields
        if back != previous:
            raise Untrusted("UCX's list is broken or loops")
        # A flood from one peer must not hide the only message from another.
        name = routes.get(word >> 30, "")
        if name in full:
            unlisted[name] += 1
        elif name is not None:
            if unpack(memory.read(item, _SIZE)) != fields:
                raise Untrusted("they changed while they were being read")
            match = ucx.match(word)
            routes[word >> 30] = None
            if not match.internal:
                size = _size(memory, item + _HEADER, length, header, flags)
                pending = tally.incoming(UNEXPECTED, match.context, match.source, match.tag, size)
                tally.add(pending._replace(sequence=count))
                routes[word >> 30] = pending.name
        previous, item = item, following
    raise Untrusted(f"there are over {MOST_COUNTED:,}")


def _size(memory: Memory, address: int, length: int, header: int, flags: int) -> int | None:
    if flags & (_EAGER | _RENDEZVOUS) not in (_EAGER, _RENDEZVOUS) or not 8 <= header <= length:
        raise Untrusted(f"the message at {address:#x} is not as its layout has it")
    if flags & _RENDEZVOUS:
        return memory.pointer(address + 32)
    if flags & _WHOLE:
        return length - header
    # The first of several fragments gives the total, unless the network card has matched it.
    return None if flags & _OFFLOADED else memory.pointer(address + 8)
