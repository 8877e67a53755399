"""Finding a library's DLL, running it out of harm's way, and correcting what it says."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import children
from padbpy.agent.mpi.common import MOST_LISTED, Findings, Queue, Untrusted
from padbpy.agent.mpi.dll.driver import QUEUES, Driver, Layout, Structs
from padbpy.model.queues import Communicator, Message, Queues
from padbpy.model.ranges import fold

_SECONDS = 3
_COMPLETE = 2


class DllReader:
    def __init__(self, path: str | None) -> None:
        """`path` is the `mpi-dll` setting."""
        self._path = path
        self._layouts: dict[tuple[Image, ...], dict[str, Layout | None]] = {}
        self._failures: dict[str, int] = {}

    def read(
        self, target: Target, modules: Sequence[Module], memory: Memory, library: str | None
    ) -> Queues | None:
        """None if there is no DLL. The executable comes first in `modules`."""
        path = self._path or _advertised(target, modules)
        if not path:
            return None
        name = os.path.basename(path)
        known = self._layouts.setdefault(tuple(module.image for module in modules), {})

        def run() -> Any:
            structs = Structs(modules[::-1], known)
            try:
                answer: Any = Driver(path, modules, memory, structs, target.rank).read()
            except (RuntimeError, OSError, AttributeError) as error:
                answer = str(error)
            return answer, structs.known, *map(list, (memory.used, memory.live, memory.changed))

        try:
            if self._failures.get(path, 0) >= 2:
                raise children.Failed("it crashed or hung on other ranks")
            answer, layouts, used, live, changed = children.call(run, _SECONDS)
        except children.Failed as error:
            self._failures[path] = self._failures.get(path, 0) + 1
            return Queues.unknown(f"its message-queue DLL {name} failed: {error}", library)
        known.update(layouts)
        memory.used.update(used)
        memory.live.update(live)
        memory.changed.update(changed)
        if isinstance(answer, str) or not answer:
            why = answer or "it found no communicators"
            return Queues.unknown(f"its message-queue DLL {name} cannot read them: {why}", library)
        return _corrected(answer, Findings(library or name), name, _open_mpi_layer(modules, memory))


def _advertised(target: Target, modules: Sequence[Module]) -> str | None:
    for module in modules:
        if address := module.symbol("MPIR_dll_name"):
            try:
                path = target.memory().string(address, 4096)
            except Unreadable:
                return None
            # The name dates from the build, and the installation may have been moved since.
            folder, name = os.path.dirname(module.image.path), os.path.basename(path)
            places = (module.image.root + path, f"{folder}/{name}", f"{folder}/openmpi/{name}")
            return next(filter(os.path.isfile, places), None)
    return None


def _open_mpi_layer(modules: Sequence[Module], memory: Memory) -> str | None:
    """For Open MPI and its derivatives, whether messages go through `ob1` or some `other` layer."""
    for module in modules:
        if address := module.symbol("mca_pml_base_selected_component"):
            try:
                return "ob1" if b"\0ob1\0" in memory.read(address, 160) else "other"
            except Unreadable:
                return "other"
    return None


def _corrected(
    answer: list[dict[str, Any]], findings: Findings, name: str, layer: str | None
) -> Queues:
    listed = [comm for comm in answer if comm["name"] != "MPI_COMM_NULL" and comm["size"] > 0]
    communicators = [_communicator(comm) for comm in listed]
    findings.add_communicators(communicators, len(communicators))
    findings.explain(f"read through {name}, which may leave out probes and collectives")
    for kind in QUEUES:
        with findings.attempt("unexpected messages" if kind == "unexpected" else kind):
            operations = [comm[kind] for comm in listed]
            _check_believable(kind, operations, layer)
            findings.add(kind, _queue(kind, communicators, operations))
    return findings.queues()


def _check_believable(kind: str, operations: list[Any], layer: str | None) -> None:
    """`operations` has one queue's rows for each communicator, or None where the DLL gave none."""
    if layer == "other":  # it then reports nothing, or garbage
        raise Untrusted("Open MPI's DLL knows only the ob1 messaging layer")
    if None in operations or (layer and kind == "unexpected"):
        raise Untrusted("the DLL does not report them")
    if layer and any(row[0] == _COMPLETE for rows in operations for row in rows):
        raise Untrusted("Open MPI's DLL also calls one complete that a thread waits for")


def _queue(kind: str, communicators: list[Communicator], operations: list[Any]) -> Queue:
    pending = [
        (comm, row)
        for comm, rows in zip(communicators, operations)
        for row in rows
        if row[0] != _COMPLETE or kind == "unexpected"
    ]
    messages = [_message(comm, *row[1:]) for comm, row in pending[:MOST_LISTED]]
    return Queue(messages, len(pending) - len(messages))


def _communicator(comm: dict[str, Any]) -> Communicator:
    members, rank = comm["members"], _int(comm["rank"])
    sound = members and min(members) >= 0 and len(set(members)) == len(members)
    return Communicator(
        comm["name"] or f"comm#{comm['id']}",
        comm["id"],
        comm["size"],
        rank if 0 <= rank < comm["size"] else None,
        fold(members) if sound else None,
    )


def _message(
    communicator: Communicator, local_peer: int, peer: int, any_tag: int, tag: int, length: int
) -> Message:
    world = _int(peer) if _int(peer) >= 0 else None
    return Message(
        communicator.name,
        "any" if _int(local_peer) == -1 else world,
        "any" if any_tag or _int(tag) == -1 else _int(tag),
        length if length >= 0 else None,
        communicator.id,
    )


def _int(word: int) -> int:
    """DLLs widen a C int without its sign, so that a wildcard reads 4294967295."""
    return (word + (1 << 31)) % (1 << 32) - (1 << 31)
