"""The 64-bit Arm processor."""

from padbpy.agent.arch.interface import Architecture, numbered

_X0_TO_X30 = tuple(f"x{number}" for number in range(31))
AARCH64 = Architecture(
    name="aarch64",
    elf_machine=183,
    got_relocations=(1025, 1026),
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
    syscalls=numbered(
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
