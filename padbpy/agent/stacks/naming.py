"""From an address in an image to functions, files and lines: once for each on a node."""

from __future__ import annotations

import ctypes
import os
import re
from ctypes import POINTER, byref, c_int, c_uint64, c_void_p
from functools import cache
from typing import Any

from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.images import Image
from padbpy.agent.stacks import libdw
from padbpy.agent.stacks.libdw import Die, Handle, Handles
from padbpy.agent.stacks.unwind import Step
from padbpy.model.stack import Frame
from padbpy.runtimes import is_c_library

_CLONE = re.compile(r"(\.(cold|isra|constprop|part|lto_priv|llvm)(\.\d+)?)+$")
_FORTRAN_MODULE = (
    re.compile(r"__(\w+?)_MOD_(\w+)"),  # GNU
    re.compile(r"([a-z]\w*?)_mp_(\w+)_"),  # Intel
    re.compile(r"_QM([a-z0-9_]+)P([a-z0-9_]+)"),  # flang
)
_OPERATOR = re.compile(r"\boperator(\(\)|[-<>=!+*/%^&|~,\[\]]+| [^(]+)( (?=<))?")
SIGNAL_FRAME = "<signal handler called>"
_INLINED_SUBROUTINE, _MODULE, _SUBPROGRAM = 0x1D, 0x1E, 0x2E
_ABSTRACT_ORIGIN = 0x31
_FORTRAN = {0x07, 0x08, 0x0E, 0x22, 0x23, 0x2D}
_NAME, _CALL_FILE, _CALL_LINE, _LINKAGE_NAME, _OLD_LINKAGE_NAME = 0x03, 0x58, 0x59, 0x6E, 0x2007
_DEEPEST_SCOPE = 256
_MANY_SYMBOLS = 20_000


class Namer:
    """Turns steps into frames. Each must be learnt first, or it has only an offset."""

    def __init__(self, handles: Handles) -> None:
        self._handles = handles
        self._frames: dict[tuple[Image | None, int], tuple[Frame, ...]] = {}

    def learn(self, steps: list[Step]) -> None:
        """Look up steps of one image. This reads its debug information, which may block."""
        for step in steps:
            if step.image and (step.image, step.address) not in self._frames:
                with (handle := self._handles[step.image]).lock:
                    frames = _describe(handle, step.image, step)
                self._frames[step.image, step.address] = frames

    def frames(self, step: Step) -> tuple[Frame, ...]:
        """Innermost first: any inlined functions, then the one that they were inlined into."""
        if frames := self._frames.get((step.image, step.address)):
            return frames
        library = step.image.name if step.image else None
        return (Frame(None, None, None, library, offset=step.address),)


def _describe(handle: Handle, image: Image, step: Step) -> tuple[Frame, ...]:
    library = image.name
    if step.signal:
        return (Frame(SIGNAL_FRAME, None, None, library, signal=True),)
    lib, bias = handle.lib, c_uint64()
    handle.seek_debug_file()
    # Inflating the C library's debug information takes as long as unwinding 64 ranks.
    unit = None if is_c_library(library) else _unit(handle, step.address + handle.base, bias)
    pc = step.address + handle.base - bias.value
    path, line = _source_line(lib, unit, pc) if unit else (None, None)
    scopes = _scopes(lib, unit, pc) if unit else []

    def frame(function: str | None, *, inlined: bool) -> Frame:
        file = path and os.path.basename(path)
        offset = None if function else step.address
        return Frame(function, file, line, library, path, offset, inlined)

    frames = []
    for inlined in reversed(scopes[1:]):
        frames.append(frame(_name(lib, unit, inlined, None), inlined=True))
        path, line = _call_site(lib, unit, inlined)
    name = _in_large_table(image, step.address) or handle.symbol(step.address)
    function = _name(lib, unit, scopes[0], name) if scopes else None
    return (*frames, frame(function or (name and demangle(name)), inlined=False))


def _in_large_table(image: Image, address: int) -> str | None:
    """libdw goes through every symbol for each address. The unwind tables say which is meant."""
    table = max(image.elf.symbol_tables, key=lambda table: table.count, default=None)
    if not (table and table.count > _MANY_SYMBOLS and (bounds := code_of(image).bounds(address))):
        return None
    aliases = [entry for entry in table.at(bounds.start) if address < entry.address + entry.size]
    best = max(aliases, key=lambda entry: entry.visibility, default=None)
    return table.name(best).partition("@")[0] if best else None


def _unit(handle: Handle, address: int, bias: c_uint64) -> Any:
    lib = handle.lib
    if not handle.module or not lib.dwfl_module_getdwarf(handle.module, byref(bias)):
        return None
    unit = lib.dwfl_module_addrdie(handle.module, address, byref(bias))
    if unit and lib.dwarf_haspc(unit, address - bias.value) == 1:
        return unit
    # clang writes no .debug_aranges, which is all that libdw before 0.191 looks at.
    unit = None
    while unit := lib.dwfl_module_nextcu(handle.module, unit, byref(bias)):
        if lib.dwarf_haspc(unit, address - bias.value) == 1:
            return unit
    return None


def _source_line(lib: Any, unit: Any, pc: int) -> tuple[str | None, int | None]:
    row, line = lib.dwarf_getsrc_die(unit, pc), c_int()
    if not row or lib.dwarf_lineno(row, byref(line)) != 0:
        return None, None
    return libdw.text(lib.dwarf_linesrc(row, None, None)), line.value or None


def _scopes(lib: Any, unit: Any, pc: int) -> list[Die]:
    """The function at `pc`, then what is inlined there, outermost first."""
    # dwarf_getscopes misses functions within Fortran modules, namespaces and other functions.
    scopes: list[Die] = []

    def visit(function: Any, _: Any) -> bool:
        if lib.dwarf_haspc(function, pc) == 1:
            scopes.append(Die.from_buffer_copy(function.contents))
        return bool(scopes)

    lib.dwarf_getfuncs(unit, libdw.VisitDie(visit), None, 0)
    scope = scopes[0] if scopes else None
    for _ in range(_DEEPEST_SCOPE):
        if scope is None:
            break
        inner = libdw.children(lib, scope)
        scope = next((die for die in inner if lib.dwarf_haspc(byref(die), pc) == 1), None)
        if scope and lib.dwarf_tag(byref(scope)) == _INLINED_SUBROUTINE:
            scopes.append(scope)
    return scopes


def _name(lib: Any, unit: Any, function: Die, symbol: str | None) -> str | None:
    # Only a mangled name holds the class, namespace or module.
    linkage = libdw.string(lib, function, _LINKAGE_NAME)
    linkage = linkage or libdw.string(lib, function, _OLD_LINKAGE_NAME)
    for mangled in filter(None, (linkage, symbol)):
        plain = demangle(mangled)
        if plain != mangled and (mangled.startswith("_Z") or "::" in plain):
            return plain
    name = libdw.string(lib, function, _NAME)
    host = _host(lib, function) if name and lib.dwarf_srclang(unit) in _FORTRAN else None
    return f"{host}::{name}" if host else name


def _host(lib: Any, function: Die) -> str | None:
    """The module or procedure that contains a Fortran procedure."""
    declared, scopes = libdw.referent(lib, function, _ABSTRACT_ORIGIN) or function, POINTER(Die)()
    count = lib.dwarf_getscopes_die(byref(declared), byref(scopes))
    outer = Die.from_buffer_copy(scopes[1]) if count > 1 else None
    libdw.free(scopes)
    if outer and lib.dwarf_tag(byref(outer)) in (_MODULE, _SUBPROGRAM):
        return libdw.string(lib, outer, _NAME)
    return None


def _call_site(lib: Any, unit: Any, inlined: Die) -> tuple[str | None, int | None]:
    index, files = libdw.number(lib, inlined, _CALL_FILE), c_void_p()
    if index is None or lib.dwarf_getsrcfiles(unit, byref(files), None) != 0:
        return None, None
    path = libdw.text(lib.dwarf_filesrc(files, index, None, None))
    return path, libdw.number(lib, inlined, _CALL_LINE)


def demangle(symbol: str) -> str:
    """A C++ or Fortran symbol as the source has it, without parameters."""
    symbol = _CLONE.sub("", symbol)
    if symbol.startswith("_Z") and (text := _itanium(symbol)):
        return _bare(text)
    for pattern in _FORTRAN_MODULE:
        if match := pattern.fullmatch(symbol):
            return f"{match[1]}::{match[2]}"
    return symbol


@cache
def _demangler() -> Any:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return None
    function.restype = ctypes.c_void_p
    return function


def _itanium(symbol: str) -> str | None:
    buffer = _demangler() and _demangler()(symbol.encode(), None, None, None)
    if not buffer:
        return None
    text = ctypes.string_at(buffer).decode(errors="replace")
    libdw.free(buffer)
    return text


def _bare(signature: str) -> str:
    """Drop the parameters, and the return type that a template function's name carries."""
    masked = _OPERATOR.sub(lambda match: "_" * len(match[0]), signature)
    depth, end = 0, len(masked)
    spaces = []
    for index, character in enumerate(masked):
        if character in "(<{[":
            if depth == 0 and character == "(":
                end = index
            depth += 1
        elif character in ")>}]":
            depth -= 1
        elif character == " " and depth == 0 and not masked.startswith(" const::", index):
            spaces.append(index)
    start = max((index + 1 for index in spaces if index < end), default=0)
    return signature[start:end] or signature
