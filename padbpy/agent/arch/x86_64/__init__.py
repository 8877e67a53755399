"""The x86-64 processor, under the System V calling convention."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable

from padbpy.agent.arch.interface import Architecture, Dataflow, Linkage, numbered

if TYPE_CHECKING:
    from padbpy.agent.arch.symbolic import Interpreter
    from padbpy.agent.arch.x86_64 import dataflow, interpreter, linkage

    # mypy checks each module against its protocol here.
    _: tuple[Linkage, Dataflow, Interpreter] = (linkage, dataflow, interpreter)

ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")


def _fault(integer: Callable[[int], int], context: int) -> str | None:
    traps = {6: "SIGILL", 13: "SIGSEGV", 14: "SIGSEGV", 16: "SIGFPE", 17: "SIGBUS", 19: "SIGFPE"}
    return traps.get(integer(context + 200))  # uc_mcontext's trapno


_R8_TO_R15 = tuple(f"r{number}" for number in range(8, 16))
X86_64 = Architecture(
    name="x86_64",
    elf_machine=62,
    got_relocations=(6, 7),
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
    system_call=b"\x0f\x05",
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
    syscalls=numbered(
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
    fault=_fault,
    breakpoint_length=8,
    abilities=("linkage", "dataflow", "interpreter"),
)
