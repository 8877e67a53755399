"""Struct layouts from a library's debug information, which a DLL asks its debugger for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from ctypes import byref, c_uint64
from typing import Any

from padbpy.agent.images import Module
from padbpy.agent.stacks import libdw
from padbpy.agent.stacks.dies import children, number, referent, string

Layout = dict[str, int]  # each member's offset, and the whole size under the empty name
_MEMBER, _STRUCTURE, _TYPEDEF, _UNION = 0x0D, 0x13, 0x16, 0x17
_QUALIFIERS = {_TYPEDEF, 0x26, 0x35, 0x47}  # const, volatile and atomic
_NAME, _BYTE_SIZE, _MEMBER_LOCATION, _TYPE = 0x03, 0x0B, 0x38, 0x49


class Structs:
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

    def _layout(self, entry: libdw.Die, depth: int = 0) -> Layout:
        lib = self._lib
        layout = {"": number(lib, entry, _BYTE_SIZE) or 0}
        for member in children(lib, entry):
            if lib.dwarf_tag(byref(member)) == _MEMBER:
                offset = number(lib, member, _MEMBER_LOCATION) or 0
                if name := string(lib, member, _NAME):
                    layout[name] = offset
                elif depth < 8 and (inner := self._plain(referent(lib, member, _TYPE))):
                    nested = self._layout(inner, depth + 1)
                    layout.update({key: offset + at for key, at in nested.items() if key})
        return layout
