"""elfutils' libdw, through ctypes."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from padbpy.agent.capture.elf import ElfFile
from padbpy.agent.capture.images import Image


class Die(ctypes.Structure):
    _fields_ = [(name, c_void_p) for name in ("address", "unit", "abbreviation", "padding")]


class Op(ctypes.Structure):
    _fields_ = [("atom", ctypes.c_uint8), *((n, c_uint64) for n in ("first", "second", "offset"))]


class _Callbacks(ctypes.Structure):
    _fields_ = [(name, c_void_p) for name in ("find_elf", "find_debuginfo", "section", "path")]


Attribute = c_void_p * 4
_SectionHeader = c_uint64 * 8
VisitDie = ctypes.CFUNCTYPE(c_int, POINTER(Die), c_void_p)
_P, _ADDRESS = c_void_p, c_uint64
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "dwfl_begin": (_P, _P),
    "dwfl_report_elf": (_P, _P, c_char_p, c_char_p, c_int, _ADDRESS, c_bool),
    "dwfl_report_end": (c_int, _P, _P, _P),
    "dwfl_module_getelf": (_P, _P, _P),
    "elf_getscn": (_P, _P, c_size_t),
    "gelf_getshdr": (_P, _P, _P),
    "gelf_update_shdr": (c_int, _P, _P),
    "dwfl_module_eh_cfi": (_P, _P, _P),
    "dwfl_module_dwarf_cfi": (_P, _P, _P),
    "dwfl_module_getdwarf": (_P, _P, _P),
    "dwfl_module_addrdie": (POINTER(Die), _P, _ADDRESS, _P),
    "dwfl_module_nextcu": (POINTER(Die), _P, _P, _P),
    "dwfl_module_addrinfo": (c_char_p, _P, _ADDRESS, _P, _P, _P, _P, _P),
    "dwarf_cfi_addrframe": (c_int, _P, _ADDRESS, _P),
    "dwarf_frame_info": (c_int, _P, _P, _P, _P),
    "dwarf_frame_cfa": (c_int, _P, _P, _P),
    "dwarf_frame_register": (c_int, _P, c_int, _P, _P, _P),
    "dwarf_getfuncs": (ctypes.c_ssize_t, _P, VisitDie, _P, ctypes.c_ssize_t),
    "dwarf_getscopes_die": (c_int, _P, _P),
    "dwarf_srclang": (c_int, _P),
    "dwarf_formref_die": (_P, _P, _P),
    "dwarf_haspc": (c_int, _P, _ADDRESS),
    "dwarf_child": (c_int, _P, _P),
    "dwarf_siblingof": (c_int, _P, _P),
    "dwarf_tag": (c_int, _P),
    "dwarf_attr_integrate": (_P, _P, ctypes.c_uint, _P),
    "dwarf_formstring": (c_char_p, _P),
    "dwarf_formudata": (c_int, _P, _P),
    "dwarf_getsrc_die": (_P, _P, _ADDRESS),
    "dwarf_linesrc": (c_char_p, _P, _P, _P),
    "dwarf_lineno": (c_int, _P, _P),
    "dwarf_getsrcfiles": (c_int, _P, _P, _P),
    "dwarf_filesrc": (c_char_p, _P, c_size_t, _P, _P),
}


@cache
def library() -> ctypes.CDLL | None:
    """None where libdw is absent or lacks a function that is needed."""
    try:
        loaded = ctypes.CDLL("libdw.so.1")
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError):
        return None
    return loaded


free = ctypes.CDLL(None).free
free.argtypes = [c_void_p]


class Handle:
    """One image in libdw. Addresses given to it are the image's own plus `base`."""

    def __init__(self, image: Image, *, debug_files: bool) -> None:
        lib = library()
        assert lib
        self.lib = lib
        self.lock = threading.Lock()  # a rank that was left behind may still be read
        self.base = image.bias
        # A build id or a CRC ties a debug file to its image, so a stale one is never used.
        self._image, self._sought = image, False
        self._roots = ("/usr/lib/debug", f"{image.root}/usr/lib/debug") if debug_files else ()
        folders = ":".join(("", ".debug", *self._roots)) if debug_files else ""
        self._folders = c_char_p(os.fsencode(folders))
        self._callbacks = _Callbacks(
            None,
            ctypes.cast(lib.dwfl_standard_find_debuginfo, c_void_p),
            None,
            ctypes.addressof(self._folders),
        )
        session = lib.dwfl_begin(byref(self._callbacks))
        name, path = os.fsencode(image.name), os.fsencode(image.path)
        self.module = lib.dwfl_report_elf(
            session, name, path, os.dup(image.elf.fd), self.base, True
        )
        lib.dwfl_report_end(session, None, None)
        self._put_index_first(image.elf)

    def _put_index_first(self, elf: ElfFile) -> None:
        """libdw misses the unwind tables' index if it follows them, as gold has it.

        It would then parse and keep every record: 40 MB for libtorch. So swap the two sections'
        headers in libelf's own copy.
        """
        lib, pair = self.lib, list(filter(None, map(elf.section, (".eh_frame", ".eh_frame_hdr"))))
        indexes = list(map(elf.sections.index, pair))
        if len(indexes) < 2 or indexes[0] > indexes[1] or not self.module:
            return
        opened = lib.dwfl_module_getelf(self.module, byref(c_uint64()))
        sections = [lib.elf_getscn(opened, index) for index in indexes]
        headers = [_SectionHeader(), _SectionHeader()]
        if all(map(lib.gelf_getshdr, sections, headers)):
            for section, header in zip(sections, reversed(headers)):
                lib.gelf_update_shdr(section, header)

    def seek_debug_file(self) -> None:
        """Where libdw's usual search fails it loads debuginfod's thirty libraries, even unasked.

        So if that search would be in vain, it is given one that does not.
        """
        if not self._sought:
            self._sought = True
            # Its own debug information may lead on to a file that dwz made.
            wanted = os.environ.get("DEBUGINFOD_URLS") or self._image.elf.section(".debug_info")
            if not (wanted or any(map(os.path.exists, _debug_files(self._image, self._roots)))):
                brief = ctypes.cast(self.lib.dwfl_build_id_find_debuginfo, c_void_p)
                self._callbacks.find_debuginfo = brief

    def symbol(self, address: int) -> str | None:
        """The name of the symbol that spans an address of the image."""
        offset, entry = c_uint64(), (c_uint64 * 3)()
        name = self.lib.dwfl_module_addrinfo(
            self.module, address + self.base, byref(offset), entry, None, None, None
        )
        # In a stripped file the nearest symbol before an address is some other function.
        if not name or offset.value >= max(entry[2], 1):
            return None
        return (text(name) or "").partition("@")[0]


def _debug_files(image: Image, roots: Sequence[str]) -> Iterator[str]:
    """Every place where libdw looks. Under a root, that is by each tail of the image's folder."""
    if image.build_id:
        stem = f"{image.build_id[:2]}/{image.build_id[2:]}"
        yield from (f"{root}/.build-id/{stem}.debug" for root in roots)
    link = image.elf.section(".gnu_debuglink")
    named = link and os.fsdecode(image.elf.read(link.offset, link.size).partition(b"\0")[0])
    for path in dict.fromkeys((image.path, os.path.realpath(image.path))):
        folder, name = os.path.split(path)
        parts = folder.removeprefix(image.root).split("/")
        tails = ("/".join(parts[start:]) for start in range(1, len(parts) + 1))
        below = [f"{root}/{tail}" for tail in tails for root in roots]
        for place in (folder, f"{folder}/.debug", *below):
            files = (f"{place}/{one}" for one in ([named] if named else [f"{name}.debug", name]))
            yield from (file for file in files if file != path)


class Handles:
    """A Handle for each image, opened on first use."""

    def __init__(self, *, debug_files: bool) -> None:
        self._debug_files = debug_files
        self._handles: dict[Image, Handle] = {}

    def __getitem__(self, image: Image) -> Handle:
        if image not in self._handles:
            self._handles[image] = Handle(image, debug_files=self._debug_files)
        return self._handles[image]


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
