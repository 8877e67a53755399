"""What a processor's package provides: a record, and a module for each ability to decode."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Callable, Literal, NamedTuple, Protocol


class Architecture(NamedTuple):
    """A processor's registers and system calls, and what its package can decode."""

    name: str  # as uname gives it, and of its package
    elf_machine: int
    got_relocations: tuple[int, ...]  # the numbers of GLOB_DAT and JUMP_SLOT
    kernel_registers: tuple[str, ...]  # the order of NT_PRSTATUS
    dwarf_registers: tuple[str, ...]  # by DWARF number
    perf_registers: tuple[str | None, ...]  # by their bit in perf's mask
    perf_event_open: int  # its system call's number
    system_call: bytes  # the instruction
    preserved: tuple[str, ...]  # across a call
    sp: str
    pc: str
    fp: str
    code_mask: int  # the bits of a return address that are an address
    red_zone: int  # bytes below sp that a leaf function may use
    gdb_name: str
    gdb_registers: tuple[tuple[str, int], ...]  # names and sizes, in the remote protocol's order
    syscalls: dict[int, str]  # those that a thread may wait in
    # Where a stopped thread's system call can be made to restart: its number and its result.
    syscall_registers: tuple[str, str] | None
    # From a reader of integers and a signal frame's address, the signal of the fault behind it.
    fault: Callable[[Callable[[int], int], int], str | None] | None = None
    link_register: str | None = None  # where a call leaves the return address, if not on the stack
    gdb_features: str = ""  # XML, where gdb's own idea of the registers will not do
    gdb_constants: Mapping[int, int] = {}  # registers of those features, by number
    breakpoint_length: int | None = None  # perf's bp_len for an instruction, where it was tried
    mutex_size: int = 40  # of glibc's pthread_mutex_t
    abilities: tuple[str, ...] = ()  # those of `Decoder` for which its package has a module


def numbered(text: str) -> dict[int, str]:
    """A table of system calls from words such as `read=0`."""
    return {int(number): name for name, number in re.findall(r"(\w+)=(\d+)", text)}


class Code(Protocol):
    """An image's machine code. Here and in each ability, addresses are the image's own."""

    @property
    def stubs(self) -> list[range]:
        """The PLT's sections."""

    @property
    def segments(self) -> list[range]:
        """The executable ones."""

    def __hash__(self) -> int: ...

    def read(self, address: int, size: int) -> bytes: ...

    def bounds(self, address: int) -> range | None:
        """The function around an address."""

    def is_named(self, address: int) -> bool:
        """Whether a symbol says that a function begins here."""


class Linkage(Protocol):
    """Calls, PLT stubs and prologues, with no disassembler. None means that it cannot be told."""

    def call_before(self, code: Code, return_address: int) -> tuple[int, bool] | None:
        """The address that a call names, and whether that is a GOT slot to go through."""

    def stub_slot(self, code: Code, address: int) -> int | None:
        """The GOT slot that a stub jumps through."""

    def is_unbound(self, code: Code, address: int) -> bool:
        """Whether this is where a GOT slot points until its first use."""

    def first_arguments(self, code: Code, slot: int) -> frozenset[int] | None:
        """The first arguments of the calls through a GOT slot, if each is a small constant."""

    def returned_member(self, code: Code, start: int) -> int | None:
        """The offset of the word that a method loads and returns, if that is all that it does."""

    def far_members(self, code: Code, function: range) -> tuple[set[int], set[int]] | None:
        """The offsets above 64 kB of the ints that it loads, and of the arrays that it indexes.

        Data may be taken for code, so check what is found.
        """

    def frame_extent(
        self, code: Code, function: range, pc: int, saved: int
    ) -> tuple[int, bool] | None:
        """How far the frame pointer is above the stack pointer, and whether that is fixed.

        `saved` is the number of registers that the function has pushed after the frame pointer.
        """

    def before_clone(
        self, code: Code, address: int, registers: Mapping[str, int]
    ) -> tuple[int, bool] | None:
        """Just after clone's system call: an address before it, and whether this is the child."""

    def is_frameless(self, code: Code, address: int) -> bool:
        """Of code with no unwind information: whether sp and the link register are as on entry."""

    def signal_frame(self, code: Code, address: int) -> Mapping[str, int] | None:
        """In the code that ends a signal's handler: each saved register's offset from sp."""


# number: `what` itself.     image: an address in the image.    stack: an offset from the CFA.
# argument: the function's own, by position, as it was on entry.
# loaded: by an instruction, from an offset to a static address, an argument or what was loaded.
# made: whatever an instruction last copied. It serves only to tell that two places are equal.
ValueKind = Literal["number", "image", "stack", "argument", "loaded", "made"]


class Value(NamedTuple):
    """What a register or a slot of the stack is known to hold."""

    kind: ValueKind
    what: Any
    width: int = 8  # how many of its low bytes the place holds


class Site(NamedTuple):
    """A call. All that is here holds on every path to it."""

    callee: Value | None
    arguments: dict[int, Value]  # by position
    # The places that keep their values throughout the call: registers, and offsets from the CFA.
    preserved: dict[str | int, Value]
    sp: int | None  # its offset from the CFA


class Flow(NamedTuple):
    """The calls that follow from entering a function."""

    sites: dict[int, Site]  # by return address
    tail_calls: list[Site]  # through pointers, as to another image


class Dataflow(Protocol):
    """Following values through a function."""

    def flow_from(self, code: Code, start: int) -> Flow | None:
        """None if some path cannot be followed."""

    def getter_variable(self, code: Code, start: int) -> int | None:
        """The address of the int that a function stores through its argument, if that is all."""
