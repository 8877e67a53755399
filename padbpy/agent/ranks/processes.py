"""The node's processes, as far as choosing ranks needs them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from padbpy.agent import bounded, procfs
from padbpy.model.snapshot import Sighting

# libmpi, libmpich, libmpi_cray, libmpifort, libmpi_ibm and the like, but not libmpir (bignums).
_MPI_LIBRARY = re.compile(rb"/lib(?:p?mpi|mpich|mvapich|mpifort|mpicxx)(?:[-_][\w-]*)?\.so\b")
# What MPI_Init maps: a transport's plugin, or the shared memory of a library (static ones too).
_MPI_STARTED = re.compile(
    rb"/(?:mca_pml_|vader_segment|sm_segment|mpich_sh|ucx_shm|Intel_MPI|psm[23]_shm|pmix_dstor"
    rb"|pmix-gds-shmem)"
)
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|julia|R|Rscript|node|java)[\d.]*")


@dataclass(eq=False)
class Process:
    pid: int
    stat: procfs.Stat
    owned: bool = False  # by the job's owner; nothing below is read for others
    argv: list[str] = field(default_factory=list)
    environ: dict[str, str] | None = None  # None where it could not be read
    exe: str | None = None
    cgroups: list[str] = field(default_factory=list)
    maps: bytes | None = None
    mpi_library: bool = False
    mpi_started: bool = False
    stalled: bool = False  # reading it blocked
    parent: Process | None = None
    children: list[Process] = field(default_factory=list)

    @property
    def name(self) -> str:
        short = self.stat.name
        if len(short) < 15:
            return short
        whole = (os.path.basename(path) for path in (self.exe, *self.argv[:2]) if path)
        return next((name for name in whole if name.startswith(short)), short)

    @property
    def names(self) -> set[str]:
        """A script's name is in `name` and its interpreter's in `exe`; symlinks differ too."""
        return {self.name, *(os.path.basename(path) for path in (self.exe, *self.argv[:1]) if path)}

    @property
    def mpi(self) -> bool:
        return self.mpi_library or self.mpi_started

    @property
    def dead(self) -> bool:
        # A main thread that called pthread_exit is a zombie while the other threads run on.
        return self.stat.state in "ZX" and self.stat.threads <= 1

    @property
    def interpreter(self) -> bool:
        return bool(_INTERPRETER.fullmatch(os.path.basename(self.exe or self.name)))

    @property
    def script(self) -> str | None:
        """What an interpreter runs: its first argument that is neither an option nor code."""
        words = takewhile(
            lambda w: w not in ("-c", "-e"), self.argv[1:] if self.interpreter else ()
        )
        return next((os.path.basename(word) for word in words if word[:1] != "-"), None)

    def sighting(self) -> Sighting:
        return Sighting(self.pid, self.name, self.stat.state)

    def ancestors(self) -> Iterator[Process]:
        process = self.parent
        while process:
            yield process
            process = process.parent

    def descendants(self) -> Iterator[Process]:
        pending = self.children[::-1]
        while pending:
            process = pending.pop()
            yield process
            pending += process.children[::-1]


def scan(uid: int, deadline: float) -> list[Process]:
    """Every process, each after its parent."""
    table = {pid: Process(pid, stat) for pid, stat in procfs.every_stat().items()}
    roots = []
    for process in table.values():
        parent = table.get(process.stat.parent)
        if parent and parent.stat.started <= process.stat.started:
            process.parent = parent
            parent.children.append(process)
        else:
            roots.append(process)
    roots = [root for root in roots if root.name != "kthreadd"]
    processes = [process for root in roots for process in (root, *root.descendants())]

    # Reading a process's memory map waits for a lock that it may hold while its I/O is stuck.
    results = bounded.each(lambda p: _read(p, uid), processes, patience=2, deadline=deadline)
    for process, result in zip(processes, results):
        process.stalled = isinstance(result, bounded.Overdue)
    gone = {p for p, result in zip(processes, results) if isinstance(result, OSError)}
    return [process for process in processes if process not in gone]


def _read(process: Process, uid: int) -> None:
    folder = f"/proc/{process.pid}"
    if b"\nUid:\t%d\t" % uid not in procfs.read(f"{folder}/status"):
        if process.name == "slurmstepd":  # its title names the step
            process.argv = procfs.words(f"{folder}/cmdline")
        return
    process.owned = True
    with contextlib.suppress(FileNotFoundError):
        process.cgroups = [path for _, path in procfs.cgroups(process.pid)]
    if process.dead:
        return
    tid = procfs.living_thread(process.pid)
    folder = f"/proc/{tid}"
    process.argv = procfs.words(f"{folder}/cmdline")
    with contextlib.suppress(PermissionError):
        pairs = (word.partition("=") for word in procfs.words(f"{folder}/environ"))
        process.environ = {name: value for name, _, value in pairs}
        process.exe = procfs.executable(tid)
        process.maps = maps = procfs.read(f"{folder}/maps")
        process.mpi_library = bool(_MPI_LIBRARY.search(maps))
        process.mpi_started = bool(_MPI_STARTED.search(maps))
