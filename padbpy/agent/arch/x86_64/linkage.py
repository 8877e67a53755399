"""x86-64's calls and PLT stubs. They have so few forms that no disassembler is needed."""

from __future__ import annotations

import re

from padbpy.agent.arch.values import Value
from padbpy.agent.capture.code import Code, code_of
from padbpy.agent.capture.images import Module
from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target

ELF_MACHINE = 62
# [endbr64]; [mov r11d, index]; [bnd] jmp [rip + distance]
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?\xff\x25(....)", re.DOTALL)
# Where a GOT slot points until its first use: [endbr64]; push index; [bnd] jmp
_UNBOUND = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\x68....\xf2?\xe9", re.DOTALL)
_MOST_STUBS = 3


def callee(target: Target, module: Module, return_address: int) -> int | None:
    """The function called just before an address of the process, unless through a register."""
    before = code_of(module.image).read(return_address - module.bias - 6, 6)
    there = return_address + int.from_bytes(before[2:], "little", signed=True)
    if before[1:2] == b"\xe8":
        return past_stubs(target, there)
    if before[:2] == b"\xff\x15":  # -fno-plt calls through the GOT
        return past_stubs(target, pointer(target, there))
    return None


def past_stubs(target: Target, address: int | None) -> int | None:
    """Where a call to an address arrives. The loader has bound any call that is under way."""
    for _ in range(_MOST_STUBS):
        module = target.module_at(address) if address else None
        if not (address and module):
            return None
        code = code_of(module.image)
        stub = _STUB.match(code.read(address - module.bias, 20))
        # A function that only passes its arguments on looks like a stub.
        if not stub or code.mpi_function(address - module.bias):
            return address
        slot = address + stub.end() + int.from_bytes(stub[1], "little", signed=True)
        address = pointer(target, slot)
    return None


def slot_of(code: Code, address: int) -> int | None:
    """The GOT slot that the stub at an address of an image jumps through."""
    stub = _STUB.match(code.read(address, 20))
    return address + stub.end() + int.from_bytes(stub[1], "little", signed=True) if stub else None


def through_got(target: Target, module: Module, callee: Value | None) -> int | None:
    """Where a jump goes, if it is through a pointer at a fixed place in its module."""
    if not (callee and callee.kind == "loaded" and callee.what[1].kind == "image"):
        return None
    return pointer(target, callee.what[1].what + module.bias)


def is_unbound(target: Target, address: int) -> bool:
    """Whether a GOT slot's contents show that no call has ever gone through it."""
    module = target.module_at(address)
    return bool(module and _UNBOUND.match(code_of(module.image).read(address - module.bias, 12)))


def pointer(target: Target, address: int) -> int | None:
    try:
        return int.from_bytes(read_now(target.memory_fd, address, 8), "little")
    except Unreadable:
        return None
