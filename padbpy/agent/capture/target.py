"""A rank's process, opened for reading."""

from __future__ import annotations

import contextlib
import math
import os
import stat
import time
from collections.abc import Iterator

from padbpy.agent.capture.images import Images, Module
from padbpy.agent.capture.memory import Memory, Unreadable, read_now
from padbpy.agent.linux import attach, procfs
from padbpy.agent.linux.procfs import Maps

_MOST_LINKS = 40


class Target:
    """Raises OSError if the process has gone or may not be read."""

    def __init__(self, pid: int, images: Images, maps: bytes | None = None) -> None:
        """`maps` is the text of its maps, if that was read a moment ago."""
        self.pid = pid
        self.rank = -1  # in MPI_COMM_WORLD, once whoever chose the process has said
        self._images = images
        self.started = procfs.stat(pid).started
        self.status = procfs.status(pid)
        self._tid = procfs.living_thread(pid)
        self.exe = procfs.executable(self._tid)
        # The descriptors stay bound to this process, even if another later takes its pid.
        self.memory_fd = attach.open_memory(pid)
        self._maps_fd = os.open(f"/proc/{self._tid}/maps", os.O_RDONLY)
        self.maps = Maps(maps or procfs.read_all(self._maps_fd))
        # By each address that was asked about, and by the start of its mapping.
        self._modules: dict[int, Module | None] = {}

    def refresh(self) -> bool:
        """Read the maps again, and say whether they changed, as when a library is loaded."""
        os.lseek(self._maps_fd, 0, os.SEEK_SET)
        text = procfs.read_all(self._maps_fd)
        if text == self.maps.text:
            return False
        self.maps, self._modules = Maps(text), {}
        return True

    def close(self) -> None:
        os.close(self.memory_fd)
        os.close(self._maps_fd)

    def has_own(self, namespace: str) -> bool:
        """Whether its namespace of a kind, such as `mnt` or `pid`, is not the agent's."""
        try:
            ours = os.readlink(f"/proc/self/ns/{namespace}")
            return os.readlink(f"/proc/{self._tid}/ns/{namespace}") != ours
        except OSError:
            return False

    def thread_ids(self) -> dict[int, int]:
        """Each thread's id on the host, by the id that the process has for it in its memory."""
        tids = procfs.threads(self.pid)
        nested = len(self.status.get("NSpid", "").split()) > 1
        return {procfs.ids(tid)[-1] if nested else tid: tid for tid in tids}

    def memory(self) -> Memory:
        """A fresh view of the running process."""
        return Memory(self.memory_fd)

    def module_at(self, address: int) -> Module | None:
        modules = self._modules
        if address in modules:
            return modules[address]
        mapping = self.maps.at(address)
        if mapping is None or not mapping.path:
            return None
        if mapping.start not in modules:
            first = mapping if mapping.path == "[vdso]" else self.maps.file_start(mapping)
            modules[mapping.start] = first and self._images.module(self._tid, self.memory_fd, first)
        return modules.setdefault(address, modules[mapping.start])

    def modules(self, pattern: str) -> Iterator[Module]:
        """The loaded modules in whose path a regular expression is found."""
        for mapping in self.maps.matching(pattern):
            module = self.module_at(mapping.start) if "x" in mapping.permissions else None
            if module:
                yield module

    def elf_machine(self) -> int | None:
        """What the process's code is for; 0 if it is not 64-bit and little-endian."""
        files = (m for m in self.maps if m.path.startswith("/") and not m.offset)
        for mapping in (m for m in files if m.permissions[::3] == "rp"):
            with contextlib.suppress(Unreadable):
                header = read_now(self.memory_fd, mapping.start, 20)
                if header.startswith(b"\x7fELF"):
                    return int.from_bytes(header[18:], "little") if header[4:6] == b"\2\1" else 0
        return None

    def executable(self) -> Module | None:
        first = next((mapping for mapping in self.maps if mapping.path == self.exe), None)
        return first and self.module_at(first.start)

    def read_file(self, path: str, most_bytes: int, built: float = math.inf) -> bytes | None:
        """A regular file as the process sees it, if unchanged since its start and since `built`."""
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        started = booted + (self.started + 1) / os.sysconf("SC_CLK_TCK")  # the end of that tick
        try:
            whole = _resolved(f"/proc/{self.pid}", path, started)
            if not (whole and stat.S_ISREG(os.stat(whole).st_mode)):
                return None
            with open(os.open(whole, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or status.st_size > most_bytes:
                    return None
                data = file.read(status.st_size)  # which is 0 for those of /proc
                status = os.fstat(file.fileno())
        except (OSError, ValueError):
            return None
        # A copy or a rename can keep the time of modification, but not that of change.
        return data if max(status.st_mtime, status.st_ctime) <= min(started, built) else None


def _resolved(process: str, path: str, since: float) -> str | None:
    """The way to a process's file from here, where the kernel would follow a link from our root.

    None if a link on the way is new, as when `current` names another release.
    """
    here = f"{process}/{'root' if path.startswith('/') else 'cwd'}"
    left, links = path.split("/")[::-1], 0
    while left:
        if not (part := left.pop()):
            continue
        status = os.lstat(f"{here}/{part}")
        if not stat.S_ISLNK(status.st_mode):
            here += f"/{part}"
            continue
        if status.st_ctime > since or (links := links + 1) > _MOST_LINKS:
            return None
        link = os.readlink(f"{here}/{part}")
        left += link.split("/")[::-1]
        here = f"{process}/root" if link.startswith("/") else here
    return here
