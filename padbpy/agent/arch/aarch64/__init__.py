"""The 64-bit Arm processor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Callable

from padbpy.agent.arch.interface import Architecture, Dataflow, Linkage, numbered

if TYPE_CHECKING:
    from padbpy.agent.arch.aarch64 import dataflow, linkage

    # mypy checks each module against its protocol here.
    _: tuple[Linkage, Dataflow] = (linkage, dataflow)

_RECORDS, _RECORDS_BYTES = 592, 4096  # in a signal's frame, after the general registers
_SYNDROME = 0x45535201  # ESR_MAGIC


def _fault(integer: Callable[[int], int], context: int) -> str | None:
    classes = {0x20: "SIGSEGV", 0x24: "SIGSEGV", 0x22: "SIGBUS", 0x26: "SIGBUS"}
    at = context + _RECORDS
    while at < context + _RECORDS + _RECORDS_BYTES and (size := integer(at + 4)) > 0:
        if integer(at) == _SYNDROME:
            return classes.get(integer(at + 8) >> 26 & 0x3F)
        at += size
    return None


def _feature(name: str, *groups: tuple[Iterable[str], str]) -> str:
    """For gdb, registers that are numbered in turn. Each group has names, and their attributes."""
    registers = (f'<reg name="{one}" {form}/>' for names, form in groups for one in names)
    return f'<feature name="org.gnu.gdb.aarch64.{name}">{"".join(registers)}</feature>'


_X0_TO_X30 = tuple(f"x{number}" for number in range(31))
_SIGNATURE = 0x7F << 48  # the bits of a pointer that pointer authentication uses
_GDB_MASKS = 200  # a number that no other register has
# gdb strips a signed return address only if the target has registers that say how.
_GDB_FEATURES = (
    _feature(
        "core",
        (_X0_TO_X30, 'bitsize="64"'),
        (["sp"], 'bitsize="64" type="data_ptr"'),
        (["pc"], 'bitsize="64" type="code_ptr"'),
        (["cpsr"], 'bitsize="32"'),
    ),
    _feature(
        "fpu",
        ([f"v{number}" for number in range(32)], 'bitsize="128" type="uint128"'),
        (["fpsr", "fpcr"], 'bitsize="32"'),
    ),
    _feature(
        "pauth",
        (["pauth_dmask"], f'bitsize="64" regnum="{_GDB_MASKS}"'),
        (["pauth_cmask"], 'bitsize="64"'),
    ),
)
AARCH64 = Architecture(
    name="aarch64",
    elf_machine=183,
    got_relocations=(1025, 1026),
    kernel_registers=(*_X0_TO_X30, "sp", "pc", "pstate"),
    dwarf_registers=(*_X0_TO_X30, "sp", "pc"),
    perf_registers=(*_X0_TO_X30, "sp", "pc"),
    perf_event_open=241,
    system_call=b"\x01\x00\x00\xd4",
    preserved=_X0_TO_X30[19:30],
    sp="sp",
    pc="pc",
    fp="x29",
    code_mask=(1 << 48) - 1,  # pointer authentication signs the rest
    red_zone=0,
    gdb_name="aarch64",
    gdb_registers=(*((name, 8) for name in (*_X0_TO_X30, "sp", "pc")), ("pstate", 4)),
    syscalls=numbered(
        """io_getevents=4 epoll_pwait=22 fcntl=25 ioctl=29 flock=32 mkdirat=34 unlinkat=35
        renameat=38 statfs=43 ftruncate=46 fallocate=47 faccessat=48
        openat=56 close=57 getdents64=61 lseek=62 read=63
        write=64 readv=65 writev=66 pread64=67 pwrite64=68 preadv=69 pwritev=70 sendfile=71
        pselect6=72 ppoll=73 splice=76 newfstatat=79 fstat=80 sync=81 fsync=82 fdatasync=83
        waitid=95 futex=98 nanosleep=101 clock_nanosleep=115 sched_yield=124 restart_syscall=128
        rt_sigsuspend=133 rt_sigtimedwait=137 msgrcv=188 msgsnd=189 semtimedop=192 semop=193
        accept=202 connect=203 sendto=206 recvfrom=207 sendmsg=211 recvmsg=212 munmap=215
        clone=220 execve=221 mmap=222 msync=227 accept4=242 recvmmsg=243 wait4=260 sendmmsg=269
        copy_file_range=285 preadv2=286 pwritev2=287
        statx=291 io_pgetevents=292 io_uring_enter=426 clone3=435 epoll_pwait2=441"""
    ),
    # The kernel has overwritten the first argument with the result by the time of the stop.
    syscall_registers=None,
    fault=_fault,
    link_register="x30",
    gdb_features="".join(_GDB_FEATURES),
    gdb_constants={_GDB_MASKS: _SIGNATURE, _GDB_MASKS + 1: _SIGNATURE},
    breakpoint_length=4,
    mutex_size=48,
    abilities=("linkage", "dataflow"),
)
