"""What the requests that were passed to a Wait or a Test are for."""

from __future__ import annotations

from collections.abc import Sequence

from padbpy.agent.mpi.findings import Findings, Untrusted
from padbpy.agent.mpi.mpich.communicators import Communicators
from padbpy.agent.mpi.mpich.library import REQUEST, Globals
from padbpy.agent.mpi.mpich.pools import Pool
from padbpy.agent.mpi.mpich.requests import Requests
from padbpy.agent.mpi.mpich.tally import SENDS, Tally
from padbpy.agent.mpi.mpich.ucx import Ucx
from padbpy.model.calls import Awaited
from padbpy.model.queues import Message

_PERSISTENT = (3, 4)  # kinds: a send and a receive


def only_pending(state: Globals, ucx: Ucx | None, handles: Sequence[int]) -> Awaited | None:
    addresses = _incomplete(state, handles)
    if len(addresses) != 1:
        return None
    (address,), layout, memory = addresses, state.layout, state.memory
    findings = Findings("MPICH")
    communicators = Communicators(state, findings)
    comm = communicators.by_address.get(memory.pointer(address + layout.request_comm))
    owner = comm and communicators.owner(comm)
    vague = Message(owner.name if owner else None, None, None, None, owner.id if owner else None)
    if memory.integer(address + 8) == layout.collective_kind:
        return Awaited(None, vague)
    tally = Tally(state, communicators, findings)
    requests = Requests(state, communicators, ucx, tally)
    request = requests.pending(address, memory.read(address, layout.request_size))
    if request is None:
        return None
    if request.queue == SENDS and request.active_message:
        return Awaited("send", vague)
    if (pending := requests.decode(request)) is None:
        return None
    tally.add(pending)  # which checks it
    return Awaited("send" if request.queue == SENDS else "receive", tally.message(pending))


def _incomplete(state: Globals, handles: Sequence[int]) -> list[int]:
    layout, memory = state.layout, state.memory
    size = layout.request_size
    pool = Pool(memory, layout, state.pool(REQUEST, size), REQUEST, size)
    addresses = []
    for handle in handles:
        if handle >> 26 & 15 == REQUEST and handle >> 30 < 2:
            continue  # MPI_REQUEST_NULL, or one of the shared requests that are always complete
        if (address := pool.at(handle)) is None:
            raise Untrusted(f"{handle:#x} is not a live request")
        if memory.integer(address + 8) in _PERSISTENT:
            address = memory.pointer(address + layout.request_started)
        if address and memory.integer(memory.pointer(address + 16)):
            addresses.append(address)
    return addresses
