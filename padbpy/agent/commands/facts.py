"""What /proc says of one process. Each reader gives None or nothing where it may not read."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from typing import NamedTuple

from padbpy.agent.capture import syscalls
from padbpy.agent.linux import procfs
from padbpy.agent.ranks.processes import Process

_SHELL = re.compile(r"-?(r?ba|da|a|z|[mo]?k|pdk|t?c|bsd-c|ya)?sh[\d.]*(-static)?")
_LARGEST_SCRIPT = 1 << 20


class OpenScript(NamedTuple):
    path: str
    fd: int


def text_of(data: bytes) -> str:
    """The same under any locale."""
    return data.decode("utf-8", "surrogateescape")


def argv(pid: int) -> tuple[str, ...] | None:
    with contextlib.suppress(OSError):
        text = text_of(procfs.read(f"/proc/{procfs.living_thread(pid)}/cmdline"))
        first, *rest = text.removesuffix("\0").split("\0")
        # A program that sets its title fills the rest of its old arguments with NULs.
        titled = " " in first and not any(rest)
        return (first, *(() if titled else rest)) if text else None
    return None


def link(pid: int, name: str) -> str | None:
    with contextlib.suppress(OSError):
        return text_of(os.readlink(f"/proc/{procfs.living_thread(pid)}/{name}".encode()))
    return None


def session(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        return os.getsid(pid)
    return None


def age(process: Process) -> float:
    started = process.stat.started / os.sysconf("SC_CLK_TCK")
    return max(0, time.clock_gettime(time.CLOCK_BOOTTIME) - started)


def is_shell_name(path: str) -> bool:
    return bool(_SHELL.fullmatch(os.path.basename(path)))


def is_shell(process: Process) -> bool:
    return any(map(is_shell_name, filter(None, (process.exe, *process.argv[:1]))))


def operand(process: Process) -> str | None:
    """The file that a shell or an interpreter was told to run."""
    words = iter(process.argv[1:])
    for word in words:
        if re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word):
            return None
        if re.fullmatch(r"[-+][a-z]*[oO]", word) and is_shell(process):
            next(words, None)
        elif not word.startswith(("-", "+")):
            return word
    return None


def open_script(shell: Process) -> OpenScript | None:
    """Where a shell reads its commands from, if that is a file."""
    try:
        files = {fd: text_of(os.fsencode(to)) for fd, to in procfs.descriptors(shell.pid).items()}
    except OSError:
        return None
    named = operand(shell)
    # Shells move the script above the descriptors that scripts use: bash to 255, dash to 10.
    own = [fd for fd in sorted(files, reverse=True) if fd >= 10 and files[fd].startswith("/")]
    if named:
        wanted = (os.path.basename(named), os.path.basename(os.path.realpath(named)))
        own = [fd for fd in own if os.path.basename(files[fd].removesuffix(" (deleted)")) in wanted]
    elif shell.stat.forked:  # bash runs a script with no #! in a copy of itself
        own = [fd for fd in own if fd == 255]
    else:
        own = [0] if len(shell.argv) == 1 and 0 in files else []
    for fd in own:
        with contextlib.suppress(OSError):
            if stat.S_ISREG(os.stat(f"/proc/{shell.pid}/fd/{fd}").st_mode):
                return OpenScript(files[fd], fd)
    return None


def contents(shell: Process, script: OpenScript) -> bytes | None:
    """None if the file has changed under the shell. Opening it anew leaves the shell's offset."""
    path = f"/proc/{shell.pid}/fd/{script.fd}"
    with contextlib.suppress(OSError):
        if os.stat(path).st_mtime <= time.time() - age(shell) + 1:
            return small_file(path)
    return None


def small_file(path: str, most: int = _LARGEST_SCRIPT, *, whole: bool = True) -> bytes | None:
    with contextlib.suppress(OSError, ValueError):
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode) and (found.st_size <= most or not whole):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(most)
    return None


def offset(pid: int, fd: int) -> int | None:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return int(procfs.read(f"/proc/{pid}/fdinfo/{fd}").split()[1])
    return None


def call(pid: int) -> str | None:
    """The system call that a process sleeps in."""
    if sleep := syscalls.sleep_of(pid, pid):
        return sleep.syscall
    # Yama hides the call, but not the kernel's function.
    with contextlib.suppress(OSError):
        return "wait4" if procfs.read(f"/proc/{pid}/wchan") == b"do_wait" else None
    return None
