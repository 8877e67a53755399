"""Queues through the MPI Forum's message-queue DLL, which a library ships for debuggers.

The DLL may crash or hang, so it runs only in a child process. What it says is then corrected.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char, c_char_p, c_int, c_long, c_ulong, c_void_p
from typing import Any

from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import children
from padbpy.agent.mpi.common import MOST_LISTED, Findings, Untrusted
from padbpy.agent.stacks import libdw
from padbpy.model.queues import Communicator, Message, Queues
from padbpy.model.ranges import fold

_Layout = dict[str, int]  # each member's offset, and the whole size under the empty name
_MEMBER, _STRUCTURE, _TYPEDEF, _UNION = 0x0D, 0x13, 0x16, 0x17
_QUALIFIERS = {_TYPEDEF, 0x26, 0x35, 0x47}  # const, volatile and atomic
_NAME, _BYTE_SIZE, _MEMBER_LOCATION, _TYPE = 0x03, 0x0B, 0x38, 0x49


class _Structs:
    """Layouts by name, from debug information that is searched only as far as is needed."""

    def __init__(self, modules: Sequence[Module], known: dict[str, _Layout | None]) -> None:
        self.known = known
        self._lib: Any = libdw.library()
        self._entries = self._all(modules) if self._lib else iter(())
        self._seen: dict[str, libdw.Die] = {}

    def find(self, name: str) -> _Layout | None:
        if name not in self.known:
            for found, entry in () if name in self._seen else self._entries:
                self._seen.setdefault(found, entry)
                if found == name:
                    break
            self.known[name] = self._layout(self._seen[name]) if name in self._seen else None
        return self.known[name]

    def _all(self, modules: Sequence[Module]) -> Iterator[tuple[str, libdw.Die]]:
        lib = self._lib
        for module in modules:
            handle, unit = libdw.Handle(module.image, debug_files=True), None
            while unit := lib.dwfl_module_nextcu(handle.module, unit, byref(ctypes.c_uint64())):
                for entry in libdw.children(lib, unit.contents):
                    if lib.dwarf_tag(byref(entry)) in (_STRUCTURE, _TYPEDEF, _UNION):
                        name, plain = libdw.string(lib, entry, _NAME), self._plain(entry)
                        # With no size, it is only declared in this unit.
                        if name and plain and libdw.number(lib, plain, _BYTE_SIZE):
                            yield name, plain

    def _plain(self, entry: libdw.Die | None) -> libdw.Die | None:
        for _ in range(32):
            if not entry or self._lib.dwarf_tag(byref(entry)) not in _QUALIFIERS:
                return entry
            entry = libdw.referent(self._lib, entry, _TYPE)
        return None

    def _layout(self, entry: libdw.Die, nesting: int = 0) -> _Layout:
        lib = self._lib
        layout = {"": libdw.number(lib, entry, _BYTE_SIZE) or 0}
        for member in libdw.children(lib, entry):
            if lib.dwarf_tag(byref(member)) == _MEMBER:
                offset = libdw.number(lib, member, _MEMBER_LOCATION) or 0
                if name := libdw.string(lib, member, _NAME):
                    layout[name] = offset
                elif nesting < 8 and (inner := self._plain(libdw.referent(lib, member, _TYPE))):
                    nested = self._layout(inner, nesting + 1)
                    layout.update({key: offset + at for key, at in nested.items() if key})
        return layout


_QUEUES = ("sends", "receives", "unexpected")  # in the order of mqs_op_class
_OK, _END_OF_LIST, _FAILED = 0, 2, 100
_IMAGE, _PROCESS = c_void_p(1), c_void_p(2)  # the DLL only hands these back
_MOST_COMMUNICATORS, _MOST_OPERATIONS, _MOST_MEMBERS = 4096, 100_000, 1 << 24


class _Communicator(ctypes.Structure):
    _fields_ = [("id", c_ulong), ("rank", c_long), ("size", c_long), ("name", c_char * 64)]


class _Operation(ctypes.Structure):
    _fields_ = [
        ("status", c_int),
        ("local_peer", c_long),
        ("peer", c_long),
        ("any_tag", c_int),
        ("tag", c_long),
        ("length", c_long),
        ("rest", c_char * 1024),  # the buffer, what was matched, and lines of text
    ]


class _Driver:
    """The debugger's side of the interface: loads a DLL, and answers its callbacks."""

    def __init__(
        self, path: str, modules: Sequence[Module], memory: Memory, structs: _Structs, rank: int
    ) -> None:
        self._dll: Any = ctypes.CDLL(path)
        self._dll.mqs_dll_error_string.restype = c_char_p
        self._modules, self._memory, self._structs, self._rank = modules, memory, structs, rank
        self._info: dict[int, int] = {}
        self._layouts: list[_Layout] = []
        self._referenced: list[Any] = []  # the DLL goes on using the tables and their functions
        self._unreadable: str | None = None

    def read(self) -> list[dict[str, Any]]:
        """Each communicator with its operations, as the DLL gives them. Raises RuntimeError."""
        self._set_up()
        dll, found = self._dll, list[dict[str, Any]]()
        self._check(dll.mqs_update_communicator_list(_PROCESS))
        status = dll.mqs_setup_communicator_iterator(_PROCESS)
        while status == _OK:
            if len(found) >= _MOST_COMMUNICATORS:
                raise RuntimeError("its list of communicators does not end")
            comm = _Communicator()
            self._check(dll.mqs_get_communicator(_PROCESS, byref(comm)))
            found.append(
                {
                    "name": comm.name.decode(errors="replace"),
                    "id": comm.id,
                    "rank": comm.rank,
                    "size": comm.size,
                    "members": self._members(comm.size),
                    **{name: self._queue(kind) for kind, name in enumerate(_QUEUES)},
                }
            )
            status = dll.mqs_next_communicator(_PROCESS)
        self._check(_OK if status == _END_OF_LIST else status)
        if self._unreadable:  # DLLs commonly ignore a read that fails
            raise RuntimeError(self._unreadable)
        return found

    def _members(self, size: int) -> list[int] | None:
        if not 0 < size <= _MOST_MEMBERS:
            return None
        members = (c_int * size)(*[-1] * size)
        return list(members) if self._dll.mqs_get_comm_group(_PROCESS, members) == _OK else None

    def _queue(self, kind: int) -> list[list[int]] | None:
        if self._dll.mqs_setup_operation_iterator(_PROCESS, kind) != _OK:
            return None
        rows: list[list[int]] = []
        for _ in range(_MOST_OPERATIONS):
            op = _Operation()
            status = self._dll.mqs_next_operation(_PROCESS, byref(op))
            if status != _OK:
                return rows if status == _END_OF_LIST else None
            rows.append([op.status, op.local_peer, op.peer, op.any_tag, op.tag, op.length])
        return None

    def _set_up(self) -> None:
        dll, libc, pointer = self._dll, ctypes.CDLL(None), c_void_p
        if dll.mqs_dll_taddr_width() != 8:
            raise RuntimeError("it is not built for 64-bit processes")
        unknown = ctypes.create_string_buffer(b"padbpy could not supply what was asked for")
        put = CFUNCTYPE(None, pointer, pointer)(self._info.__setitem__)
        get = CFUNCTYPE(pointer, pointer)(self._info.get)
        basic = self._table(
            libc.malloc,
            libc.free,
            CFUNCTYPE(None, pointer)(lambda text: None),
            CFUNCTYPE(pointer, c_int)(lambda code: ctypes.addressof(unknown)),
            *(put, get, put, get),
        )
        address = POINTER(c_ulong)
        image = self._table(
            CFUNCTYPE(None, pointer, POINTER(c_int))(self._type_sizes),
            CFUNCTYPE(c_int, pointer, c_char_p, c_int, address)(
                lambda image, name, language, result: self._find_symbol(image, name, result)
            ),
            CFUNCTYPE(c_int, pointer, c_char_p, address)(self._find_symbol),
            CFUNCTYPE(pointer, pointer, c_char_p, c_int)(self._find_type),
            CFUNCTYPE(c_int, pointer, c_char_p)(self._field_offset),
            CFUNCTYPE(c_int, pointer)(lambda kind: self._field_offset(kind, b"")),
        )
        process = self._table(
            CFUNCTYPE(c_int, pointer)(lambda process: self._rank),
            CFUNCTYPE(pointer, pointer)(lambda process: _IMAGE.value),
            CFUNCTYPE(c_int, pointer, c_ulong, c_int, pointer)(self._fetch),
            CFUNCTYPE(None, pointer, pointer, pointer, c_int)(
                lambda process, source, result, size: ctypes.memmove(result, source, size)
            ),
        )
        message = c_char_p()
        dll.mqs_setup_basic_callbacks(basic)
        self._check(dll.mqs_setup_image(_IMAGE, image))
        self._check(dll.mqs_image_has_queues(_IMAGE, byref(message)))
        self._check(dll.mqs_setup_process(_PROCESS, process))
        self._check(dll.mqs_process_has_queues(_PROCESS, byref(message)))

    def _table(self, *functions: Any) -> Any:
        table = (c_void_p * len(functions))(*(ctypes.cast(entry, c_void_p) for entry in functions))
        self._referenced += [table, functions]
        return table

    def _check(self, status: int) -> None:
        if status != _OK:
            lacking = [name for name, layout in self._structs.known.items() if layout is None]
            if lacking:
                raise RuntimeError(f"the library has no debug information for {lacking[-1]}")
            said = (self._dll.mqs_dll_error_string(status) or b"").decode(errors="replace")
            raise RuntimeError(" ".join(said.split()) or f"error {status}")

    def _type_sizes(self, process: Any, sizes: Any) -> None:
        # short, int, long, long long and pointer. Open MPI's struct goes on with bool and size_t,
        # and writing those would overrun the standard one.
        open_mpi = any(module.symbol("ompi_mpi_comm_world") for module in self._modules)
        for index, size in enumerate((2, 4, 8, 8, 8, 1, 8)[: 7 if open_mpi else 5]):
            sizes[index] = size

    def _find_symbol(self, image: Any, name: bytes, result: Any) -> int:
        found = (module.symbol(os.fsdecode(name)) for module in self._modules)
        address = next(filter(None, found), None)
        if address and result:
            result[0] = address
        return _OK if address else _FAILED

    def _find_type(self, image: Any, name: bytes, language: int) -> int | None:
        layout = self._structs.find(os.fsdecode(name))
        if layout is None:
            return None
        self._layouts.append(layout)
        return len(self._layouts)

    def _field_offset(self, kind: int | None, name: bytes) -> int:
        return self._layouts[kind - 1].get(os.fsdecode(name), -1) if kind else -1

    def _fetch(self, process: Any, address: int, size: int, buffer: int) -> int:
        try:
            ctypes.memmove(buffer, self._memory.read(address, max(size, 0)), max(size, 0))
        except Unreadable as error:
            self._unreadable = str(error)
            ctypes.memset(buffer, 0, size)
            return _FAILED
        return _OK


_SECONDS = 3
_COMPLETE = 2


class DllReader:
    def __init__(self, path: str | None) -> None:
        """`path` is the `mpi-dll` setting."""
        self._path = path
        self._layouts: dict[tuple[Image, ...], dict[str, _Layout | None]] = {}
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
            structs = _Structs(modules[::-1], known)
            try:
                answer: Any = _Driver(path, modules, memory, structs, target.rank).read()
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
    for kind in _QUEUES:
        with findings.attempt("unexpected messages" if kind == "unexpected" else kind):
            operations = [comm[kind] for comm in listed]
            _check_believable(kind, operations, layer)
            pending = [
                (comm, row)
                for comm, rows in zip(communicators, operations)
                for row in rows
                if row[0] != _COMPLETE or kind == "unexpected"
            ]
            messages = [_message(comm, *row[1:]) for comm, row in pending[:MOST_LISTED]]
            findings.add(kind, messages, len(pending) - len(messages))
    return findings.queues()


def _check_believable(kind: str, operations: list[Any], layer: str | None) -> None:
    """`operations` has one queue's rows for each communicator, or None where the DLL gave none."""
    if layer == "other":  # it then reports nothing, or garbage
        raise Untrusted("Open MPI's DLL knows only the ob1 messaging layer")
    if None in operations or (layer and kind == "unexpected"):
        raise Untrusted("the DLL does not report them")
    if layer and any(row[0] == _COMPLETE for rows in operations for row in rows):
        raise Untrusted("Open MPI's DLL also calls one complete that a thread waits for")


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
