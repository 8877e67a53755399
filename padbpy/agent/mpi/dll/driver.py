"""The debugger's side of the MPI Forum's message-queue interface. Runs only in a child process."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    byref,
    c_char,
    c_char_p,
    c_int,
    c_long,
    c_uint64,
    c_ulong,
    c_void_p,
)
from typing import Any

from padbpy.agent.capture.images import Module
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.stacks import libdw
from padbpy.agent.stacks.libdw import children, number, referent, string

Layout = dict[str, int]  # each member's offset, and the whole size under the empty name
_MEMBER, _STRUCTURE, _TYPEDEF, _UNION = 0x0D, 0x13, 0x16, 0x17
_QUALIFIERS = {_TYPEDEF, 0x26, 0x35, 0x47}  # const, volatile and atomic
_NAME, _BYTE_SIZE, _MEMBER_LOCATION, _TYPE = 0x03, 0x0B, 0x38, 0x49


class Structs:
    """Layouts by name, from debug information that is searched only as far as is needed."""

    def __init__(self, modules: Sequence[Module], known: dict[str, Layout | None]) -> None:
        self.known = known
        self._lib: Any = libdw.library()
        self._entries = self._all(modules) if self._lib else iter(())
        self._seen: dict[str, libdw.Die] = {}

    def find(self, name: str) -> Layout | None:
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
            while unit := lib.dwfl_module_nextcu(handle.module, unit, byref(c_uint64())):
                for entry in children(lib, unit.contents):
                    if lib.dwarf_tag(byref(entry)) in (_STRUCTURE, _TYPEDEF, _UNION):
                        name, plain = string(lib, entry, _NAME), self._plain(entry)
                        # With no size, it is only declared in this unit.
                        if name and plain and number(lib, plain, _BYTE_SIZE):
                            yield name, plain

    def _plain(self, entry: libdw.Die | None) -> libdw.Die | None:
        for _ in range(32):
            if not entry or self._lib.dwarf_tag(byref(entry)) not in _QUALIFIERS:
                return entry
            entry = referent(self._lib, entry, _TYPE)
        return None

    def _layout(self, entry: libdw.Die, nesting: int = 0) -> Layout:
        lib = self._lib
        layout = {"": number(lib, entry, _BYTE_SIZE) or 0}
        for member in children(lib, entry):
            if lib.dwarf_tag(byref(member)) == _MEMBER:
                offset = number(lib, member, _MEMBER_LOCATION) or 0
                if name := string(lib, member, _NAME):
                    layout[name] = offset
                elif nesting < 8 and (inner := self._plain(referent(lib, member, _TYPE))):
                    nested = self._layout(inner, nesting + 1)
                    layout.update({key: offset + at for key, at in nested.items() if key})
        return layout


QUEUES = ("sends", "receives", "unexpected")  # in the order of mqs_op_class
_OK, _NO_INFORMATION, _END_OF_LIST, _FAILED = 0, 1, 2, 100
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


class Driver:
    """Loads a DLL, and answers its callbacks for one process."""

    def __init__(
        self, path: str, modules: Sequence[Module], memory: Memory, structs: Structs, rank: int
    ) -> None:
        self._dll: Any = ctypes.CDLL(path)
        self._dll.mqs_dll_error_string.restype = c_char_p
        self._modules, self._memory, self._structs, self._rank = modules, memory, structs, rank
        self._info: dict[int, int] = {}
        self._layouts: list[Layout] = []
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
                    **{name: self._queue(kind) for kind, name in enumerate(QUEUES)},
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
        for status, op in self._operations():
            if status != _OK:
                return rows if status == _END_OF_LIST else None
            rows.append([op.status, op.local_peer, op.peer, op.any_tag, op.tag, op.length])
        return None

    def _operations(self) -> Iterator[tuple[int, _Operation]]:
        for _ in range(_MOST_OPERATIONS):
            op = _Operation()
            yield self._dll.mqs_next_operation(_PROCESS, byref(op)), op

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
