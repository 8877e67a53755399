"""All that depends on the processor. On any other, only gdb can read a stack."""

from __future__ import annotations

import os
import re
from typing import Callable, NamedTuple


class Architecture(NamedTuple):
    elf_machine: int
    kernel_registers: tuple[str, ...]  # the order of NT_PRSTATUS
    dwarf_registers: tuple[str, ...]  # by DWARF number
    perf_registers: tuple[str | None, ...]  # by their bit in perf's mask
    perf_event_open: int  # its system call's number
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


def _numbered(text: str) -> dict[int, str]:
    return {int(number): name for name, number in re.findall(r"(\w+)=(\d+)", text)}


def _x86_fault(integer: Callable[[int], int], context: int) -> str | None:
    traps = {6: "SIGILL", 13: "SIGSEGV", 14: "SIGSEGV", 16: "SIGFPE", 17: "SIGBUS", 19: "SIGFPE"}
    return traps.get(integer(context + 200))  # uc_mcontext's trapno


_R8_TO_R15 = tuple(f"r{number}" for number in range(8, 16))
X86_64 = Architecture(
    elf_machine=62,
    kernel_registers=(
        *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx"),
        *("rsi", "rdi", "orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base"),
        *("ds", "es", "fs", "gs"),
    ),
    dwarf_registers=("rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *_R8_TO_R15, "rip"),
    perf_registers=(
        *("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "rip", "eflags"),
        *[None] * 6,
        *_R8_TO_R15,
    ),
    perf_event_open=298,
    preserved=("rbx", "rbp", "r12", "r13", "r14", "r15"),
    sp="rsp",
    pc="rip",
    fp="rbp",
    code_mask=(1 << 64) - 1,
    red_zone=128,
    gdb_name="i386:x86-64",
    gdb_registers=(
        *((name, 8) for name in ("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp")),
        *((name, 8) for name in (*_R8_TO_R15, "rip")),
        *((name, 4) for name in ("eflags", "cs", "ss", "ds", "es", "fs", "gs")),
    ),
    syscalls=_numbered(
        """read=0 write=1 open=2 close=3 stat=4 fstat=5 lstat=6 poll=7 lseek=8 mmap=9 munmap=11
        ioctl=16 pread64=17 pwrite64=18 readv=19 writev=20 access=21 select=23 sched_yield=24
        msync=26 pause=34 nanosleep=35 sendfile=40 connect=42 accept=43 sendto=44 recvfrom=45
        sendmsg=46 recvmsg=47 clone=56 fork=57 vfork=58 execve=59 wait4=61 semop=65 msgsnd=69
        msgrcv=70 fcntl=72 flock=73 fsync=74 fdatasync=75 ftruncate=77 rename=82 mkdir=83
        unlink=87 rt_sigtimedwait=128 rt_sigsuspend=130 statfs=137 sync=162 futex=202
        io_getevents=208 getdents64=217 restart_syscall=219 semtimedop=220 clock_nanosleep=230
        epoll_wait=232 waitid=247 openat=257 mkdirat=258 newfstatat=262 unlinkat=263 pselect6=270
        ppoll=271 splice=275 epoll_pwait=281 fallocate=285 accept4=288 preadv=295 pwritev=296
        recvmmsg=299 sendmmsg=307 copy_file_range=326 preadv2=327
        pwritev2=328 statx=332 io_pgetevents=333 io_uring_enter=426 clone3=435
        epoll_pwait2=441"""
    ),
    syscall_registers=("orig_rax", "rax"),
    fault=_x86_fault,
)

_X0_TO_X30 = tuple(f"x{number}" for number in range(31))
AARCH64 = Architecture(
    elf_machine=183,
    kernel_registers=(*_X0_TO_X30, "sp", "pc", "pstate"),
    dwarf_registers=(*_X0_TO_X30, "sp", "pc"),
    perf_registers=(*_X0_TO_X30, "sp", "pc"),
    perf_event_open=241,
    preserved=_X0_TO_X30[19:30],
    sp="sp",
    pc="pc",
    fp="x29",
    code_mask=(1 << 48) - 1,  # pointer authentication signs the rest
    red_zone=0,
    gdb_name="aarch64",
    gdb_registers=(*((name, 8) for name in (*_X0_TO_X30, "sp", "pc")), ("pstate", 4)),
    syscalls=_numbered(
        """io_getevents=4 epoll_pwait=22 fcntl=25 ioctl=29 flock=32 mkdirat=34 unlinkat=35
        statfs=43 ftruncate=46 fallocate=47 openat=56 close=57 getdents64=61 lseek=62 read=63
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
)

NATIVE = {"x86_64": X86_64, "aarch64": AARCH64}.get(os.uname().machine)
