"""An image's machine code: its bytes, where its functions begin and end, and their names."""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, cached_property

from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.capture.images import Image
from padbpy.runtimes.mpi_calls import Function, function_of

_PT_GNU_EH_FRAME = 0x6474E550
_USUAL_INDEX = b"\x01\x1b\x03\x3b"  # version 1, with 32-bit offsets: what every linker writes
_SYMBOL_SIZE, _VALUE_AT = 24, 8


class Code:
    """Addresses are the image's own. Bytes come from the file, which has no breakpoints in it."""

    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        self._functions: dict[int, Function | None] = {}
        self._bounds: dict[int, range | None] = {}

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes where the segment ends."""
        for segment in self._elf.header.loads:
            if 0 <= (within := address - segment.address) < segment.file_size:
                size = min(size, segment.file_size - within)
                return self._elf.read(segment.offset + within, size)
        return b""

    def bounds(self, address: int) -> range | None:
        """The function around an address, by the unwind tables, which stripping leaves."""
        if address not in self._bounds:
            self._bounds[address] = self._find_bounds(address)
        return self._bounds[address]

    def mpi_function(self, start: int) -> Function | None:
        """The MPI function that begins at an address, by any of its aliases."""
        if start not in self._functions:
            found = {function_of(name) for name in self.names(start)}
            functions = sorted(filter(None, found), key=lambda one: one.binding != "fortran")
            # A linker may fold functions whose code is the same.
            agreed = len({function.name for function in functions}) == 1
            self._functions[start] = functions[0] if agreed else None
        return self._functions[start]

    def names(self, address: int) -> list[str]:
        # libdw gives one alias only, and may block while it looks for a debug file.
        names, wanted = [], struct.pack("<Q", address)
        for table, strings in self._elf.symbol_tables:
            at = table.find(wanted)
            while at >= 0:
                if at % _SYMBOL_SIZE == _VALUE_AT:
                    name, section = struct.unpack_from("<I2xH", table, at - _VALUE_AT)
                    if section:
                        text = strings[name : strings.find(b"\0", name)]
                        names.append(text.decode(errors="replace"))
                at = table.find(wanted, at + 1)
        return names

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
