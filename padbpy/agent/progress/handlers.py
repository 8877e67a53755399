"""The signals for which a program has handlers of its own.

/proc says which signals are caught, but not by whom. Libraries catch a few in every program, and
those count only if the program's own code may have taken them over.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Iterable, Iterator
from functools import cache

from padbpy.agent import procfs
from padbpy.agent.calls import x86_linkage
from padbpy.agent.calls.code import code_of
from padbpy.agent.calls.entry import is_decodable
from padbpy.agent.images import Image
from padbpy.agent.target import Target


def _numbers(names: str) -> frozenset[int]:
    return frozenset(signal.Signals[f"SIG{name}"] for name in names.split())


OF_TIMERS = _numbers("ALRM VTALRM PROF")
_EVERY = frozenset(range(1, 65))
# A process brings the first kind on itself, which one that waits cannot. The second only tell of
# a child or the terminal, and two are the C library's own.
_NO_WAKING = _numbers("ILL TRAP ABRT BUS FPE SEGV SYS XFSZ PIPE")
_NO_WAKING |= _numbers("CHLD CONT TSTP TTIN TTOU WINCH") | {32, 33}
_OF_LIBRARIES = {
    r"/(lib)?python[\d.]*\w?(\.so[.\d]*)?$": _numbers("INT"),
    r"/lib(gfortran|ifcore)": _numbers("QUIT XCPU"),
    r"/libucs[-.]": _numbers("HUP"),
    r"/lib(mpich|mpi\.so\.12|mpi_(cray|gnu|intel|nvidia|aocc))": _numbers("USR1"),
    r"/lib(fabric|infinipath|psm|ifcore)": _numbers("INT TERM"),
}
_SETTERS = ("signal", "sigaction", "sigset", "bsd_signal", "sysv_signal", "__sysv_signal")
_FORTRAN_SETTERS = tuple(f"_gfortran_signal_{kind}" for kind in ("sub", "func"))
_LARGEST_CODE = 16 << 20
_PF_X = 1
# mov edi, NUMBER; [mov eax, 0 or xor eax, eax]; and then the call
_FIRST_ARGUMENT = re.compile(rb"\xbf(.)\0\0\0(?:\xb8\0\0\0\0|\x31\xc0)?$", re.DOTALL)
_CALL = re.compile(rb"(?=([\xe8\xe9]|\xff[\x15\x25])(....))", re.DOTALL)


def caught(target: Target) -> tuple[frozenset[int], frozenset[int]]:
    """Those that no library accounts for, and those that one does."""
    numbers = in_mask(int(procfs.status(target.pid)["SigCgt"], 16))
    shared = {
        number
        for pattern, usual in _OF_LIBRARIES.items()
        if usual & numbers and any(target.maps.matching(pattern))
        for number in usual & numbers
    }
    return numbers - shared, frozenset(shared)


def in_mask(mask: int) -> frozenset[int]:
    """The signals of a kernel's set that could wake a program."""
    return frozenset(number for number in _EVERY if mask >> number - 1 & 1) - _NO_WAKING


def name(number: int) -> str:
    real_time = number >= signal.SIGRTMIN
    return f"SIGRTMIN+{number - signal.SIGRTMIN}" if real_time else signal.Signals(number).name


def may_be_set(target: Target, images: Iterable[tuple[Image, int]]) -> set[int]:
    """The signals whose handlers these images, each with its bias, may have set."""
    found: set[int] = set()
    for image, bias in images:
        if any(map(image.elf.symbol, _SETTERS)):
            return set(_EVERY)  # it is linked statically
        for slot, (function, _) in image.elf.imports.items():
            if function in _SETTERS + _FORTRAN_SETTERS and not _never_called(target, slot + bias):
                known = function in _SETTERS and is_decodable(image)
                found |= _first_arguments(image, slot) if known else _EVERY
    return found


def _never_called(target: Target, slot: int) -> bool:
    address = x86_linkage.pointer(target, slot)
    return bool(address and x86_linkage.is_unbound(target, address))


@cache
def _first_arguments(image: Image, slot: int) -> frozenset[int]:
    """Of the calls through a GOT slot. Every signal, unless each call plainly names one."""
    numbers = set()
    for before in _calls_through(image, slot):
        if not (given := _FIRST_ARGUMENT.search(before)):
            return _EVERY
        numbers.add(given[1][0])
    return frozenset(numbers) or _EVERY


def _calls_through(image: Image, slot: int) -> Iterator[bytes]:
    """The bytes before each."""
    code, sections = code_of(image), map(image.elf.section, (".plt", ".plt.sec", ".plt.got"))
    tables = [range(one.address, one.address + one.size) for one in sections if one]
    stubs = {at for table in tables for at in table[::8] if x86_linkage.slot_of(code, at) == slot}
    for segment in image.elf.header.loads:
        if segment.flags & _PF_X and segment.file_size <= _LARGEST_CODE:
            text = code.read(segment.address, segment.file_size)
            for call in _CALL.finditer(text):
                end = segment.address + call.end(2)
                there = end + int.from_bytes(call[2], "little", signed=True)
                reaches = there in stubs if len(call[1]) == 1 else there == slot
                if reaches and not any(end - 1 in table for table in tables):
                    yield text[max(0, call.start() - 10) : call.start()]
