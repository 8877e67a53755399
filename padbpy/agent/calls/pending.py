"""Filling in a blocked call from the one pending request or probe that can be its own."""

from __future__ import annotations

from dataclasses import replace

from padbpy.model.calls import MpiCall
from padbpy.model.queues import Queues

# While one of these blocks, it has an entry in this queue.
_QUEUES = {
    "MPI_Recv": "receives",
    "MPI_Probe": "probes",
    "MPI_Mprobe": "probes",
    "MPI_Send": "sends",
    "MPI_Ssend": "sends",
    "MPI_Rsend": "sends",
}
_FIELDS = ("communicator", "communicator_id", "peer", "tag", "bytes")


def completed(call: MpiCall, queues: Queues) -> MpiCall:
    """Only for a call that is blocked: just before or after that, the entry may be another's."""
    name = _QUEUES.get(call.name)
    if name is None or name in (queues.totals or ()):
        return call
    known = {field: value for field in _FIELDS if (value := getattr(call, field)) is not None}
    # A large message that has begun to arrive has put its own source and tag for the wildcards.
    firm = {field: value for field, value in known.items() if value != "any"}
    candidates = {
        message
        for message in getattr(queues, name) or ()
        if all(getattr(message, field) in (value, None) for field, value in firm.items())
    }
    if len(candidates) != 1:
        return call
    (message,) = candidates
    found = {field: getattr(message, field) for field in _FIELDS if field not in known}
    return replace(call, direction="send" if name == "sends" else "receive", **found)
