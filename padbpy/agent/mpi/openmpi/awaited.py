"""The requests that a program has passed to a Wait or a Test."""

from __future__ import annotations

from collections.abc import Iterable

from padbpy.agent.mpi.openmpi.communicators import Communicators
from padbpy.agent.mpi.openmpi.objects import Objects
from padbpy.agent.mpi.openmpi.pools import REQUEST, is_pending
from padbpy.agent.mpi.openmpi.requests import RECEIVE_CLASS, SEND_CLASS
from padbpy.model.calls import Awaited
from padbpy.model.queues import Message

_COLLECTIVE_CLASS = "ompi_coll_libnbc_request_t"
_INACTIVE, _COMPLETE = 1, 1


def only_pending(
    objects: Objects, communicators: Communicators, handles: Iterable[int]
) -> Awaited | None:
    """Raises `Untrusted` or `Unreadable`."""
    requests = ((at, objects.fields(REQUEST, at)) for at in handles)
    waiting = [(at, r) for at, r in requests if r.state != _INACTIVE and r.complete != _COMPLETE]
    if len(waiting) != 1:
        return None
    ((address, request),) = waiting
    kind = objects.expect(address, RECEIVE_CLASS, SEND_CLASS, _COLLECTIVE_CLASS).name
    comm = communicators.at(request.owner)
    if kind == _COLLECTIVE_CLASS:
        return Awaited(None, Message(comm.name, None, None, None, comm.id))
    if request.comm != request.owner or not is_pending(request):
        return None
    if kind == SEND_CLASS:
        size_at = objects.layout.offset("mca_pml_base_send_request_t.bytes")
        size = objects.memory.pointer(address + size_at)
    else:
        objects.expect(request.datatype, "ompi_datatype_t", "opal_datatype_t")
        size = request.elements * objects.fields("opal_datatype_t", request.datatype).size
    message = communicators.message(comm, request.peer, request.tag, size)
    return Awaited("send" if kind == SEND_CLASS else "receive", message)
