"""Reading DWARF entries through libdw."""

from __future__ import annotations

from collections.abc import Iterator
from ctypes import byref, c_uint64
from typing import Any

from padbpy.agent.stacks.libdw import Attribute, Die


def children(lib: Any, parent: Die) -> Iterator[Die]:
    child = Die()
    status = lib.dwarf_child(byref(parent), byref(child))
    while status == 0:
        yield child
        previous, child = child, Die()
        status = lib.dwarf_siblingof(byref(previous), byref(child))


def string(lib: Any, die: Die, name: int) -> str | None:
    space = Attribute()
    return text(lib.dwarf_formstring(lib.dwarf_attr_integrate(byref(die), name, space)))


def number(lib: Any, die: Die, name: int) -> int | None:
    space, value = Attribute(), c_uint64()
    attribute = lib.dwarf_attr_integrate(byref(die), name, space)
    return value.value if lib.dwarf_formudata(attribute, byref(value)) == 0 else None


def referent(lib: Any, die: Die, name: int) -> Die | None:
    space, other = Attribute(), Die()
    attribute = lib.dwarf_attr_integrate(byref(die), name, space)
    return other if lib.dwarf_formref_die(attribute, byref(other)) else None


def text(data: bytes | None) -> str | None:
    return data.decode(errors="replace") if data else None
