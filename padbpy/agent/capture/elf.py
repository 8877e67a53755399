"""The little of ELF that the agent needs before, or without, libdw.

pyelftools takes longer to import than a whole node takes to unwind, so this reads the few
structures directly.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.arch import ARCHITECTURES

PT_LOAD, PT_DYNAMIC, PT_NOTE = 1, 2, 4
_DT_STRTAB, _DT_SYMTAB = 5, 6
_SHT_SYMTAB, _SHT_RELA, _SHT_DYNSYM = 2, 4, 11
_NT_GNU_BUILD_ID = 3
_LARGEST_TABLE = 256 << 20


class BadElf(Exception):
    """Not a whole, little-endian, 64-bit ELF file."""


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    align: int


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int


class Symbol(NamedTuple):
    address: int  # as linked: add the module's bias
    size: int


class Header:
    """What the first page of an ELF file says. It is the same on disk and in a process."""

    def __init__(self, page: bytes) -> None:
        if page[:6] != b"\x7fELF\x02\x01":
            raise BadElf("not a little-endian 64-bit ELF file")
        try:
            self.machine, start, self.sections_at = struct.unpack_from("<H12xQQ", page, 18)
            count, self.section_count, self.names_section = struct.unpack_from("<H2xHH", page, 56)
            self.segments = [
                Segment(*struct.unpack_from("<IIQQQQQQ", page, start + 56 * index))
                for index in range(count)
            ]
        except (struct.error, OverflowError):
            raise BadElf("its program headers are not in its first page") from None
        self.loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        if not self.loads:
            raise BadElf("it has no loadable segment")
        self.start = self.loads[0].address - self.loads[0].offset
        self.end = max(segment.address + segment.memory_size for segment in self.loads)


def build_id(notes: bytes) -> str | None:
    """The build id among the contents of a note segment."""
    at = 0
    while at + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("<III", notes, at)
        body = at + 12 + (name_size + 3) // 4 * 4
        if kind == _NT_GNU_BUILD_ID and notes[at + 12 : body] == b"GNU\0":
            return notes[body : body + size].hex()
        at = body + (size + 3) // 4 * 4
    return None


class ElfFile:
    """An open ELF file. What is missing or corrupt in it reads as absent."""

    def __init__(self, fd: int, relocated_by: int = 0) -> None:
        self.fd = fd
        self._relocated_by = relocated_by  # in a copy of memory, the loader has moved pointers
        self.header = Header(os.pread(fd, 4096, 0))
        self._symbols: dict[str, Symbol | None] = {}

    def read(self, offset: int, size: int) -> bytes:
        try:
            return os.pread(self.fd, min(size, _LARGEST_TABLE), offset)
        except (OSError, OverflowError):
            return b""

    def read_loaded(self, address: int, size: int) -> bytes:
        """By the address as linked. Fewer bytes where the segment ends."""
        for segment in self.header.loads:
            if 0 <= (within := address - segment.address) < segment.file_size:
                return self.read(segment.offset + within, min(size, segment.file_size - within))
        return b""

    @cached_property
    def sections(self) -> list[Section]:
        table = self.read(self.header.sections_at, 64 * self.header.section_count)
        if len(table) % 64:
            return []
        return [Section(*fields) for fields in struct.iter_unpack("<IIQQQQIIQQ", table)]

    def section(self, name: str) -> Section | None:
        names, wanted = self._contents(self.header.names_section), name.encode() + b"\0"
        return next((s for s in self.sections if names.startswith(wanted, s.name)), None)

    def symbol(self, name: str) -> Symbol | None:
        """A symbol that this file defines, exported or not."""
        if name not in self._symbols:
            self._symbols[name] = next(self._definitions(name.encode() + b"\0"), None)
        return self._symbols[name]

    def names(self, address: int) -> list[str]:
        """Every alias. libdw gives one only, and may block while it looks for a debug file."""
        return [
            _text(strings, name_at)
            for table, strings in self._symbol_tables
            for name_at, _ in _defined(table, 8, struct.pack("<Q", address))
        ]

    def _definitions(self, name: bytes) -> Iterator[Symbol]:
        # Two byte searches beat building a dict of every symbol for the few that are wanted.
        for table, strings in self._symbol_tables:
            for name_at in _occurrences(strings, name):
                yield from (symbol for _, symbol in _defined(table, 0, struct.pack("<I", name_at)))

    @cached_property
    def _symbol_tables(self) -> list[tuple[bytes, bytes]]:
        return [
            (self.read(section.offset, section.size), self._contents(section.link))
            for kind in (_SHT_DYNSYM, _SHT_SYMTAB)
            for section in self.sections
            if section.type == kind
        ] or self._dynamic_symbols()

    @cached_property
    def imports(self) -> dict[int, tuple[str, int]]:
        """By GOT slot: the symbol's name, and its address if this file defines it."""
        imports = {}
        architecture = ARCHITECTURES.get(self.header.machine)
        got_slots = architecture.got_relocations if architecture else ()
        for section in self.sections:
            if section.type != _SHT_RELA or not self._symbol_tables:
                continue
            symbols, strings = self._symbol_tables[0]
            table = self.read(section.offset, section.size)
            for slot, kind, index in struct.iter_unpack("<QII8x", table[: len(table) // 24 * 24]):
                if kind in got_slots and 24 * index + 24 <= len(symbols):
                    at, defined, address = struct.unpack_from("<I2xHQ", symbols, 24 * index)
                    imports[slot] = _text(strings, at), address if defined else 0
        return imports

    def _dynamic_symbols(self) -> list[tuple[bytes, bytes]]:
        """The exported symbols of a file with no section headers."""
        for segment in self.header.segments:
            if segment.type == PT_DYNAMIC:
                data = self.read(segment.offset, segment.file_size)
                tags = dict(struct.iter_unpack("<QQ", data[: len(data) // 16 * 16]))
                table, strings = (tags.get(tag, 0) for tag in (_DT_SYMTAB, _DT_STRTAB))
                size = strings - table if strings > table else None
                return [(self._from_address(table)[:size], self._from_address(strings))]
        return []

    def _from_address(self, address: int) -> bytes:
        """The rest of the segment that holds an address."""
        address -= self._relocated_by if address >= self._relocated_by else 0
        return self.read_loaded(address, _LARGEST_TABLE)

    def _contents(self, index: int) -> bytes:
        if index >= len(self.sections):
            return b""
        return self.read(self.sections[index].offset, self.sections[index].size)


def _defined(table: bytes, field_at: int, value: bytes) -> Iterator[tuple[int, Symbol]]:
    """The defined symbols that have a value in one field, each with the offset of its name."""
    for at in _occurrences(table, value):
        if at % 24 == field_at and at - field_at + 24 <= len(table):
            name_at, section, address, size = struct.unpack_from("<I2xHQQ", table, at - field_at)
            if section:
                yield name_at, Symbol(address, size)


def _text(strings: bytes, at: int) -> str:
    return strings[at : strings.find(b"\0", at)].decode(errors="replace")


def _occurrences(data: bytes, wanted: bytes) -> Iterator[int]:
    at = data.find(wanted)
    while at >= 0:
        yield at
        at = data.find(wanted, at + 1)
