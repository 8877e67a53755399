"""An image's machine code: its bytes, its functions and their names, and where its calls lead."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache

from padbpy.agent.arch import decoder_for
from padbpy.agent.arch.interface import Flow, Value
from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.capture.images import Image, Module
from padbpy.agent.capture.memory import Unreadable, read_now
from padbpy.agent.capture.target import Target
from padbpy.runtimes.mpi import Function, function_by_aliases

_PT_GNU_EH_FRAME = 0x6474E550
_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # version 1, with 32-bit offsets: what every linker writes
_PF_X = 1
_MOST_STUBS = 3
_MOST_PLACES = 4096  # that are remembered


class Code:
    """Addresses are the image's own. Bytes come from the file, which has no breakpoints in it."""

    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        self.decoder = decoder_for(elf.header.machine)
        self._functions: dict[int, Function | None] = {}
        self._bounds: dict[int, range | None] = {}

    @cached_property
    def stubs(self) -> list[range]:
        """The PLT's sections."""
        sections = filter(None, map(self._elf.section, (".plt", ".plt.sec", ".plt.got")))
        return [range(section.address, section.address + section.size) for section in sections]

    @property
    def segments(self) -> list[range]:
        """The executable ones."""
        loads = (load for load in self._elf.header.loads if load.flags & _PF_X)
        return [range(load.address, load.address + load.file_size) for load in loads]

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes where the segment ends."""
        return self._elf.read_loaded(address, size)

    def bounds(self, address: int) -> range | None:
        """The function around an address, by the unwind tables, which stripping leaves."""
        if address not in self._bounds:
            self._bounds[address] = self._find_bounds(address)
        return self._bounds[address]

    def is_named(self, address: int) -> bool:
        """A label within a function has no size."""
        symbols = map(self._elf.symbol, self._elf.names(address))
        return any(symbol and symbol.size and symbol.address == address for symbol in symbols)

    def mpi_function(self, start: int) -> Function | None:
        """The MPI function that begins at an address, by any of its aliases."""
        if start not in self._functions:
            self._functions[start] = function_by_aliases(self._elf.names(start))
        return self._functions[start]

    def _find_bounds(self, address: int) -> range | None:
        base, starts, records = self._index
        index = bisect_right(starts, address - base) - 1
        if index < 0:
            return None
        start, record = base + starts[index], base + records[index]
        fields = self.read(record + 8, 8)
        if len(fields) < 8:
            return None
        distance, size = struct.unpack("<iI", fields)
        usual = record + 8 + distance == start  # the record, too, has 32-bit offsets
        return range(start, start + size) if usual and address < start + size else None

    @cached_property
    def _index(self) -> tuple[int, Sequence[int], Sequence[int]]:
        """.eh_frame_hdr's address, and from there each function's start and unwind record."""
        for segment in self._elf.header.segments:
            if segment.type == _PT_GNU_EH_FRAME:
                data = self._elf.read(segment.offset, segment.file_size)
                size = 8 * int.from_bytes(data[8:12], "little")
                if data.startswith(_USUAL_INDEX) and len(data) >= 12 + size:
                    table = memoryview(data[12 : 12 + size]).cast("i")
                    return segment.address, table[::2], table[1::2]
        return 0, (), ()


@cache
def code_of(image: Image) -> Code:
    return Code(image.elf)


@lru_cache(_MOST_PLACES)
def _call_before(code: Code, return_address: int) -> tuple[int, bool] | None:
    linkage = code.decoder.linkage
    return linkage.call_before(code, return_address) if linkage else None


@lru_cache(_MOST_PLACES)
def _stub_slot(code: Code, address: int) -> int | None:
    """A function that only passes its arguments on looks like a stub."""
    slot = code.decoder.linkage.stub_slot(code, address) if code.decoder.linkage else None
    return None if slot is None or code.mpi_function(address) else slot


# From here on, addresses are the process's.


def callee_before(target: Target, module: Module, return_address: int) -> int | None:
    """The function called just before an address, unless through a register."""
    if not (call := _call_before(code_of(module.image), return_address - module.bias)):
        return None
    named, is_slot = call[0] + module.bias, call[1]
    return past_stubs(target, read_pointer(target, named) if is_slot else named)


def past_stubs(target: Target, address: int | None) -> int | None:
    """Where a call to an address arrives. The loader has bound any call that is under way."""
    for _ in range(_MOST_STUBS):
        module = target.module_at(address) if address else None
        if not (address and module):
            return None
        if (slot := _stub_slot(code_of(module.image), address - module.bias)) is None:
            return address
        address = read_pointer(target, slot + module.bias)
    return None


def flow_from(module: Module, start: int) -> Flow | None:
    """The calls that follow from entering a function, if every path can be followed."""
    code = code_of(module.image)
    dataflow = code.decoder.dataflow
    return dataflow.flow_from(code, start - module.bias) if dataflow else None


def through_got(target: Target, module: Module, callee: Value | None) -> int | None:
    """Where a jump goes, if it is through a pointer at a fixed place in its module."""
    if not (callee and callee.kind == "loaded" and callee.what[1].kind == "image"):
        return None
    return read_pointer(target, callee.what[1].what + module.bias)


def is_unbound(target: Target, address: int) -> bool:
    """Whether a GOT slot's contents show that no call has ever gone through it."""
    if not (module := target.module_at(address)):
        return False
    code = code_of(module.image)
    linkage = code.decoder.linkage
    return bool(linkage and linkage.is_unbound(code, address - module.bias))


def read_pointer(target: Target, address: int) -> int | None:
    try:
        return int.from_bytes(read_now(target.memory_fd, address, 8), "little")
    except Unreadable:
        return None
