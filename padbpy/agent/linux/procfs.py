"""Readers of /proc. They raise OSError when the process has gone or may not be read."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

_PF_FORKNOEXEC = 0x40
_LARGEST_PAGE = 64 << 10


class Stat(NamedTuple):
    name: str  # cut at 15 characters
    state: str
    parent: int
    forked: bool  # it has not called exec since it was forked
    threads: int
    started: int  # in clock ticks since boot; with the pid, it names one process for good
    ticks: int  # on a processor
    reaped: int  # the page faults of the children that it has collected
    reaped_ticks: int  # those children's time on a processor
    processor: int = 0  # that it last ran on
    kernel_ticks: int = 0  # of `ticks`

    @property
    def dead(self) -> bool:
        # A main thread that called pthread_exit is a zombie while the other threads run on.
        return self.state in "ZX" and self.threads <= 1


class Switches(NamedTuple):
    """A thread's state, and how often it has left a processor."""

    state: str
    voluntary: int
    involuntary: int

    @classmethod
    def parse(cls, status: bytes) -> Switches:
        state = status.index(b"\nState:\t") + 8
        voluntary, _, involuntary = status[status.rindex(b"\nvoluntary") :].split()[1:4]
        return cls(chr(status[state]), int(voluntary), int(involuntary))


def read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return read_all(fd)
    finally:
        os.close(fd)


def read_all(fd: int) -> bytes:
    chunks = []
    while chunk := os.read(fd, 65536):
        chunks.append(chunk)
    return b"".join(chunks)


def stat(pid: int, tid: int | None = None) -> Stat:
    text = read(f"/proc/{pid}/task/{tid}/stat" if tid else f"/proc/{pid}/stat")
    head, _, tail = text.rpartition(b") ")
    fields = tail.split()
    if len(fields) < 37:
        raise ProcessLookupError(pid)
    name = os.fsdecode(head.partition(b"(")[2])
    forked = bool(int(fields[6]) & _PF_FORKNOEXEC)
    parent, threads, started = int(fields[1]), int(fields[17]), int(fields[19])
    ticks, reaped_ticks = int(fields[11]) + int(fields[12]), int(fields[13]) + int(fields[14])
    state, faults, cpu = fields[0].decode(), int(fields[8]), int(fields[36])
    times = (started, ticks, faults, reaped_ticks)
    return Stat(name, state, parent, forked, threads, *times, cpu, int(fields[12]))


def every_stat() -> dict[int, Stat]:
    """By pid, for all the processes that can be seen."""
    stats = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            stats[int(entry)] = stat(int(entry))
    return stats


def status(pid: int, tid: int | None = None) -> dict[str, str]:
    text = read(f"/proc/{pid}/task/{tid}/status" if tid else f"/proc/{pid}/status")
    pairs = (line.partition(":") for line in os.fsdecode(text).split("\n"))
    return {key: value.strip() for key, _, value in pairs}


def ids(tid: int) -> list[int]:
    """A thread's or process's id in each pid namespace that holds it: ours first, its own last."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        return list(map(int, status(tid)["NSpid"].split())) or [tid]
    return [tid]


def switches(pid: int, tid: int) -> Switches:
    return Switches.parse(read(f"/proc/{pid}/task/{tid}/status"))


def runtime(pid: int, tid: int) -> float:
    """A thread's seconds on a processor, finer than ticks where the kernel keeps them so."""
    with contextlib.suppress(FileNotFoundError):
        if nanoseconds := int(read(f"/proc/{pid}/task/{tid}/schedstat").split()[0]):
            return nanoseconds / 1e9
    return stat(pid, tid).ticks / os.sysconf("SC_CLK_TCK")


def queued(pid: int, tid: int) -> float | None:
    """A thread's seconds in the queue for a processor, where the kernel counts them."""
    with contextlib.suppress(FileNotFoundError):
        return int(read(f"/proc/{pid}/task/{tid}/schedstat").split()[1]) / 1e9 or None
    return None


def children(pid: int, tid: int) -> list[int]:
    """Those that one thread forked; all the process's, if the kernel does not tell them apart."""
    with contextlib.suppress(FileNotFoundError):
        return list(map(int, read(f"/proc/{pid}/task/{tid}/children").split()))
    return [child for child, found in every_stat().items() if found.parent == pid]


def threads(pid: int) -> list[int]:
    """The main thread first."""
    return _main_first(pid, map(int, os.listdir(f"/proc/{pid}/task")))


def threads_among(pid: int, tids: Iterable[int]) -> list[int]:
    """Those that the process has, the main thread first."""
    return _main_first(pid, {tid for tid in tids if os.path.exists(f"/proc/{pid}/task/{tid}")})


def _main_first(pid: int, tids: Iterable[int]) -> list[int]:
    return sorted(tids, key=lambda tid: (tid != pid, tid))


def living_thread(pid: int) -> int:
    """The id under which /proc shows a process's memory: the main thread may have exited."""
    return pid if stat(pid).state != "Z" else threads(pid)[-1]


def executable(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")
    except OSError:
        return None


def descriptors(pid: int) -> dict[int, str]:
    """What each open descriptor leads to."""
    files = {}
    for number in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            files[int(number)] = os.readlink(f"/proc/{pid}/fd/{number}")
    return files


def words(path: str) -> list[str]:
    """A file of NUL-terminated strings, such as cmdline or environ."""
    text = os.fsdecode(read(path)).rstrip("\0")
    return text.split("\0") if text else []


def cgroups(pid: int | str, proc: str = "/proc") -> list[tuple[str, str]]:
    """(controllers, path) pairs. Under cgroup v2 the controllers are the empty string."""
    lines = os.fsdecode(read(f"{proc}/{pid}/cgroup")).splitlines()
    return [(parts[1], parts[2]) for line in lines if len(parts := line.split(":", 2)) == 3]


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    file: tuple[str, int]  # device and inode
    path: str  # as the process sees it, or a label such as [stack], or empty
    deleted: bool


class Maps:
    """/proc/PID/maps, of which only the lines that are asked for are parsed."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self._lines = text.split(b"\n")
        if not self._lines[-1]:
            self._lines.pop()
        self._parsed: dict[int, Mapping] = {}  # by line
        self._matching: dict[str, list[Mapping]] = {}  # by pattern
        self._shorter: dict[int, int] = {}  # how many addresses have fewer than so many digits

    def __iter__(self) -> Iterator[Mapping]:
        return map(self._line, range(len(self._lines)))

    def at(self, address: int) -> Mapping | None:
        index = self._index(address)
        if index < 0:
            return None
        mapping = self._line(index)
        return mapping if address < mapping.end else None

    def permissions(self, address: int) -> str:
        mapping = self.at(address)
        return mapping.permissions if mapping else ""

    def file_start(self, mapping: Mapping) -> Mapping | None:
        """The mapping of the first page of the file that `mapping` is a part of.

        That page is mapped again for each segment that begins in it, as all of a small file's do
        where pages are of 64 kB. The earlier segments are then one page long, and close below.
        """
        first = None
        for index in range(self._index(mapping.start), -1, -1):
            if b" 00000000 " not in self._lines[index]:  # its offset, which is quicker unparsed
                continue
            candidate = self._line(index)
            if first and first.start - candidate.start > _LARGEST_PAGE:
                break
            fits = not first or candidate.end - candidate.start == mmap.PAGESIZE
            if fits and candidate.file == mapping.file and candidate.offset == 0:
                first = candidate
        return first

    def matching(self, pattern: str) -> Iterator[Mapping]:
        """The mappings in whose line a regular expression is found, lowest first."""
        if pattern not in self._matching:
            text = self.text
            self._matching[pattern] = [
                _parse(text[text.rfind(b"\n", 0, match.start()) + 1 : match.end()])
                for match in re.finditer(f"(?:{pattern}).*".encode(), text, re.MULTILINE)
            ]
        return iter(self._matching[pattern])

    def _line(self, index: int) -> Mapping:
        if index not in self._parsed:
            self._parsed[index] = _parse(self._lines[index])
        return self._parsed[index]

    def _index(self, address: int) -> int:
        """Lines whose addresses have as many digits are in order as text, and `.` follows `-`."""
        digits = b"%08x" % address
        low, high = self._first_with(len(digits)), self._first_with(len(digits) + 1)
        return bisect_right(self._lines, digits + b".", low, high) - 1

    def _first_with(self, digits: int) -> int:
        if digits not in self._shorter:
            low, high = 0, len(self._lines)
            while low < high:
                middle = (low + high) // 2
                if self._lines[middle].index(b"-") < digits:
                    low = middle + 1
                else:
                    high = middle
            self._shorter[digits] = low
        return self._shorter[digits]


def _parse(line: bytes) -> Mapping:
    span, _, rest = line.partition(b" ")
    start, _, end = span.partition(b"-")
    return Mapping._make((int(start, 16), int(end, 16), *_mapped(rest)))


@lru_cache(4096)
def _mapped(text: bytes) -> tuple[str, int, tuple[str, int], str, bool]:
    """All but the addresses, which is the same in the ranks of a job."""
    permissions, offset, device, inode, *rest = os.fsdecode(text).split(None, 4)
    label = rest[0] if rest else ""
    path = label.removesuffix(" (deleted)")
    return permissions, int(offset, 16), (device, int(inode)), path, path != label


def lives(pid: int, started: int) -> bool:
    """Whether the pid is still that of the process that was chosen."""
    try:
        now = stat(pid)
    except (FileNotFoundError, ProcessLookupError):
        return False
    return now.started == started and not now.dead


def machine_id() -> str:
    """The same for two processes just when a pid means the same to both."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return f"{file.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return os.uname().nodename


class Cgroup(NamedTuple):
    mount: str
    root: str  # the cgroup that is mounted there
    path: str  # as /proc/PID/cgroup has it
    v1: bool

    @property
    def folder(self) -> str:
        return os.path.join(self.mount, *filter(None, self.path[len(self.root) :].split("/")))

    def holds(self, other: Cgroup) -> bool:
        return self.mount == other.mount and _under(other.path, self.path)

    def lineage(self) -> list[Cgroup]:
        """From the top of the mount down to this one."""
        parts = [part for part in self.path[len(self.root) :].split("/") if part]
        paths = (os.path.join(self.root, *parts[:count]) for count in range(len(parts) + 1))
        return [self._replace(path=path) for path in paths]


class Hierarchies:
    """Where a process's cgroups are in the file system."""

    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._mounts: list[list[str]] = []
        with contextlib.suppress(OSError):
            lines = os.fsdecode(read(f"{proc}/self/mountinfo")).splitlines()
            self._mounts = [line.split() for line in lines if " - cgroup" in line]

    def of(self, pid: int | str, controller: str) -> list[Cgroup]:
        """Under v1's hierarchy for the controller, and under v2's, as far as they are mounted."""
        try:
            own = cgroups(pid, self._proc)
        except OSError:
            return []
        found = []
        for fields in self._mounts:
            root, point, v1 = fields[3], fields[4], fields[-3] == "cgroup"
            if v1 and controller not in fields[-1].split(","):
                continue
            for controllers, path in own:
                fits = controller in controllers.split(",") if v1 else not controllers
                if fits and _under(path, root):
                    found.append(Cgroup(point, root, path, v1))
        return found


def is_frozen(pid: int, hierarchies: Hierarchies) -> bool:
    """By cgroup v2, under which its threads only seem to sleep. Under v1 they are in state D."""
    for cgroup in (above for own in hierarchies.of(pid, "freezer") for above in own.lineage()):
        with contextlib.suppress(OSError):
            if read(f"{cgroup.folder}/cgroup.freeze").startswith(b"1"):
                return True
    return False


def _under(path: str, above: str) -> bool:
    return f"{path}/".startswith(f"{above.rstrip('/')}/")
