"""Where a stripped MPICH keeps its thread level: the variable that MPI_Query_thread copies out."""

from __future__ import annotations

import re
from functools import cache

import capstone

from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.images import Image

_X86_64 = 62
_MOST_STEPS = 2000
_KEPT_BY_CALLS = frozenset({"bx", "bp", "r12", "r13", "r14", "r15"})
_PLACE = re.compile(r"(?:dword ptr )?\[(\w+)(?: ([-+]) (0x[0-9a-f]+|\d))?\]")
_REGISTER = re.compile(r"(r\d+)[dwb]?|[re]?([a-d])[xlh]|[re]?(si|di|bp|sp)l?")

# What a register holds: the function's argument, an address in the image, or the int there.
_Value = tuple[str, int]
_ARGUMENT = ("argument", 0)


@cache
def variable(image: Image) -> int | None:
    """Its address as linked, if all that the function stores through its argument is from there."""
    entry = image.elf.symbol("PMPI_Query_thread")
    if entry is None or image.elf.header.machine != _X86_64:
        return None
    stored = _stored(image, entry.address)
    only = stored.pop() if len(stored) == 1 else None
    return only[1] if only and only[0] == "int" else None


def _stored(image: Image, entry: int) -> set[_Value | None]:
    """Follow each branch, and each call that is handed the argument. None is an unknown value."""
    code = code_of(image)
    disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    disassembler.detail = True
    stored: set[_Value | None] = set()
    paths = [(entry, {"di": _ARGUMENT})]
    seen = set()
    while paths:
        address, held = paths.pop()
        key = (address, frozenset(held.items()))
        if key in seen or _ARGUMENT not in held.values():
            continue
        seen.add(key)
        one = next(disassembler.disasm(code.read(address, 15), address, 1), None)
        if one is None or len(seen) > _MOST_STEPS:
            return {None}
        name, end = one.mnemonic.split()[-1], address + one.size
        first, _, second = one.op_str.partition(", ")
        goal = int(first, 16) if first.startswith("0x") else None
        if name == "call":
            if goal is not None and held.get("di") == _ARGUMENT:
                paths.append((goal, {"di": _ARGUMENT}))
            after = {r: value for r, value in held.items() if r in _KEPT_BY_CALLS}
        else:
            if name.startswith("j") and goal is not None:
                paths.append((goal, held))
            if name == "mov" and _place(first, held, end) == _ARGUMENT:
                stored.add(held.get(_family(second)))
            written = {_family(one.reg_name(r)) for r in one.regs_access()[1]}
            after = {r: value for r, value in held.items() if r not in written}
            if _REGISTER.fullmatch(first) and (value := _result(name, first, second, held, end)):
                after[_family(first)] = value
        # A call that never returns may be the last instruction of its function.
        if name not in ("jmp", "ret", "ud2") and end in (code.bounds(address) or ()):
            paths.append((end, after))
    return stored


def _result(name: str, first: str, second: str, held: dict[str, _Value], end: int) -> _Value | None:
    place = _place(second, held, end)
    if name == "lea":
        return place
    if name != "mov":
        return None
    if place:
        return ("int", place[1]) if place[0] == "address" else None
    whole = first.startswith("r") and first[-1] not in "dwb"
    return held.get(_family(second)) if whole else None


def _place(operand: str, held: dict[str, _Value], end: int) -> _Value | None:
    """The address of an operand in memory."""
    match = _PLACE.fullmatch(operand)
    if match is None:
        return None
    base = ("address", end) if match[1] == "rip" else held.get(_family(match[1]))
    offset = int(match[2] + match[3], 16) if match[2] else 0
    return (base[0], base[1] + offset) if base and base[0] != "int" else None


def _family(register: str) -> str:
    """One name for all the widths of a register."""
    match = _REGISTER.fullmatch(register)
    return (match[1] or match[3] or f"{match[2]}x") if match else register
