"""The node's processes: what each is for, and whether it is the job's."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import field
from functools import lru_cache, partial
from itertools import takewhile
from typing import NamedTuple

from padbpy import lazy
from padbpy.agent import AGENT_VARIABLE
from padbpy.agent.capture.images import Images
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.ranks import environment, python_commands
from padbpy.lazy import dataclass
from padbpy.model.job import Marks, Sighting
from padbpy.runtimes.mpi import MAPPED_BY_INIT, MPI
from padbpy.runtimes.torch import has_imported_torch

# Set for the hang-command of `--run`, to the `hang_command_mark` of that padbpy.
HANG_COMMAND_VARIABLE = "PADBPY_UNDER"
_MPI_LIBRARY = lazy.pattern(f"/(?:{MPI.libraries})".encode())
_MPI_STARTED = lazy.pattern(f"/(?:{MAPPED_BY_INIT})".encode())
_INTERPRETER = lazy.pattern(
    rf"{python_commands.PYTHON}|(perl|ruby|julia|R|Rscript|node|java)[\d.]*"
)
_LAUNCHERS = lazy.pattern(
    r"(mpirun|mpiexec)(\..*|_rsh)?|orterun|prterun|prun|prte|srun|aprun|jsrun|pbsdsh|blaunch"
    r"|orted|prted|(hydra_)?pmi_proxy|hydra_bstrap_proxy|mpispawn|slurmstepd|palsd|flux-shell"
    r"|jsmd|apinit|apshepherd|qrsh|qrsh_starter|flux-job"
)
_FLUX_BROKER = lazy.pattern(r"flux-broker(-\d*)?")
# Programs that start another and wait for it.
_WRAPPERS = lazy.pattern(
    r"time|timeout|strace|ltrace|perf|gdb|gdbserver|nsys|ncu|flock|xargs|script|unshare|sg|sudo"
    r"|bwrap|starter(-suid)?|(z|k|c|tc|fi)sh|sshd(-session)?|slurm_script"
)
# The titles of what Apptainer and Singularity put above a container's program, and beside it.
_CONTAINER_RUNTIME = lazy.pattern(r"(Apptainer|Singularity) runtime parent.*|(app|s)init *")
_MOUNTERS = lazy.pattern(r"squashfuse(_ll)?|fuse-overlayfs|fuse2fs|gocryptfs")
# Programs that scripts run on the side.
_HELPERS = lazy.pattern(
    r"sleep|tee|cat|tail|head|[ef]?grep|sed|[gm]?awk|cut|sort|tr|ts|date|logger|gzip|xz|zstd|watch"
    r"|ps|top|vmstat|iostat|sar|nvidia-smi|ssh|rsh|ssh-agent|pbs_demux|squeue|sstat|qstat"
)


class TorchState(NamedTuple):
    """What PyTorch knows in one process, as far as it bears on who is which rank."""

    world: tuple[int, int] | None = None  # its rank and the size, once it is joining one
    master: str | None = None  # the host at which that world met
    workers: tuple[int, ...] = ()  # the pids of those that it has started by mp.spawn, by index
    nodes_wanted: int | None = None  # by a torchrun that waits at the rendezvous
    unread: tuple[str, str] | None = None  # why not, and the remedy


@dataclass(eq=False)
class Process:
    """What /proc showed of a process, in the tree of them all."""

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
    overwritten: bool = False  # its title has replaced its environment, which is lost
    torch: TorchState = field(default_factory=TorchState)
    parent: Process | None = None
    children: list[Process] = field(default_factory=list)

    @property
    def name(self) -> str:
        return _names(self.stat.name, self.exe, *self.argv[:2])[0]

    @property
    def names(self) -> frozenset[str]:
        """A script's name is in `name` and its interpreter's in `exe`; symlinks differ too."""
        return _names(self.stat.name, self.exe, *self.argv[:2])[1]

    @property
    def mpi(self) -> bool:
        return self.mpi_library or self.mpi_started

    @property
    def dead(self) -> bool:
        return self.stat.dead

    @property
    def interpreter(self) -> bool:
        return bool(_INTERPRETER.fullmatch(os.path.basename(self.exe or self.name)))

    @property
    def python(self) -> bool:
        return python_commands.is_python(self.exe or self.name)

    @property
    def has_torch(self) -> bool:
        return has_imported_torch(self.maps or b"")

    @property
    def script(self) -> str | None:
        """What an interpreter runs: its first argument that is neither an option nor code."""
        if self.python:
            return python_commands.script_of(self.argv)
        arguments = self.argv[1:] if self.interpreter else ()
        words = takewhile(lambda word: word not in ("-c", "-e"), arguments)
        return next((os.path.basename(word) for word in words if word[:1] != "-"), None)

    @property
    def python_worker(self) -> bool:
        """A child that `multiprocessing` started afresh, such as a data loader."""
        return self.python and python_commands.is_from_multiprocessing(self.argv)

    @property
    def fork_server(self) -> bool:
        serves = python_commands.is_from_multiprocessing(self.argv, "forkserver")
        return serves and not self.stat.forked

    @property
    def python_helper(self) -> bool:
        return python_commands.is_helper(self.stat.name, self.argv)

    @property
    def torch_launcher(self) -> bool:
        return python_commands.is_launcher(self.stat.name, self.argv) and not self.stat.forked

    @property
    def slurm_step(self) -> tuple[str, str] | None:
        """The job and step of a child of slurmstepd, whose title names them."""
        title = " ".join(self.parent.argv) if self.parent else ""
        step = re.match(r"slurmstepd: \[(\d+)\.(\w+)", title)
        return (step[1], step[2]) if step else None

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


@lru_cache(maxsize=1024)  # a node's ranks are alike, and each is asked many times
def _names(short: str, *paths: str | None) -> tuple[str, frozenset[str]]:
    """Its name, and all that it goes by. `paths` are its executable and first two arguments."""
    whole = [os.path.basename(path or "") for path in paths]
    name = short if len(short) < 15 else next((n for n in whole if n.startswith(short)), short)
    return name, frozenset((name, *filter(None, whole[:2])))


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
    with contextlib.closing(Images()) as images:
        read = partial(_read, uid=uid, images=images)
        results = timeout.each(read, processes, patience=2, deadline=deadline)
    for process, result in zip(processes, results):
        process.stalled = isinstance(result, timeout.Overdue)
    gone = {p for p, result in zip(processes, results) if isinstance(result, OSError)}
    processes = [process for process in processes if process not in gone]
    _see_through_containers(processes)
    return processes


def _see_through_containers(processes: list[Process]) -> None:
    """A runtime's own processes hold only its settings, so they take those of their program."""
    for process in filter(is_container_runtime, processes):
        inside = (p for p in process.descendants() if not (is_container_runtime(p) or p.dead))
        if program := next((p for p in inside if not _named(p, _MOUNTERS)), None):
            process.environ = None if program.environ is None else dict(program.environ)


def _read(process: Process, uid: int, images: Images) -> None:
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
    tid = procfs.living_thread(process.pid) if process.stat.state == "Z" else process.pid
    folder = f"/proc/{tid}"
    process.argv = procfs.words(f"{folder}/cmdline")
    with contextlib.suppress(PermissionError):
        process.exe = procfs.executable(tid)
        process.maps = maps = procfs.read(f"{folder}/maps")
        process.mpi_library = bool(_MPI_LIBRARY.search(maps))
        process.mpi_started = bool(_MPI_STARTED.search(maps))
        try:
            process.environ = environment.recovered(tid, images)
        except environment.Overwritten:
            process.environ, process.overwritten = {}, True


class Roles:
    """Tells the processes that are no rank's program, given the settings that name more."""

    def __init__(self, scripts: Iterable[str], launchers: Iterable[str]) -> None:
        self._scripts = set(scripts)
        self._launchers = set(launchers)

    def script(self, process: Process) -> bool:
        names = process.names | {process.script}
        return not self._scripts.isdisjoint(names)

    def launcher(self, process: Process) -> bool:
        if process.torch_launcher:
            return True
        named = _named(process, _LAUNCHERS) or not self._launchers.isdisjoint(process.names)
        return named and not process.mpi_library

    def wrapper(self, process: Process) -> bool:
        named = self.script(process) or _named(process, _WRAPPERS)
        named = named or python_commands.is_front_end(process.argv)
        return named or is_flux_broker(process) or is_container_runtime(process)

    def helper(self, process: Process) -> bool:
        named = _named(process, _HELPERS) or _named(process, _MOUNTERS)
        return named or _is_flux_command(process) or process.python_helper or process.fork_server


def is_container_runtime(process: Process) -> bool:
    return bool(process.argv and _CONTAINER_RUNTIME.fullmatch(process.argv[0]))


def is_flux_broker(process: Process) -> bool:
    return _named(process, _FLUX_BROKER)


def _is_flux_command(process: Process) -> bool:
    return process.interpreter and any("/flux/cmd/" in word for word in process.argv[1:3])


def is_agent(process: Process) -> bool:
    return AGENT_VARIABLE in (process.environ or ())


def is_padbpy(process: Process) -> bool:
    return is_agent(process) or (process.interpreter and process.script in ("padbpy", "padb"))


def hang_command_mark(pid: int, stat: procfs.Stat) -> str:
    return f"{pid}@{stat.started}"


def is_hang_command(process: Process, root: int | None = None) -> bool:
    """Or what that started, unless it is the very job that was asked for.

    A job that the command submits inherits the mark too, but is not beneath the padbpy it names.
    """
    if mark := (process.environ or {}).get(HANG_COMMAND_VARIABLE):
        for above in (process, *process.ancestors()):
            if mark == hang_command_mark(above.pid, above.stat):
                return True
            if above.pid == root:
                break
    return False


def _named(process: Process, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, process.names))


def job_membership(processes: list[Process], marks: Marks, root: int | None) -> dict[Process, bool]:
    """True for the job's processes, False for another job's; those with no sign are left out.

    Parents must come before their children. `root` is `marks.pid`, if that is on this node.
    `marks.variable` may hold several names. Their values are then matched with spaces between.
    """
    cgroup = re.compile("|".join(f"(?:{pattern})" for pattern in marks.cgroups) or "(?!)")
    value = re.compile(marks.value or "(?!)")
    names = (marks.variable or "").split()
    in_job: dict[Process, bool] = {}
    # Under a Flux instance that the job started, jobs have that instance's ids.
    nested: set[Process] = set()
    for process in processes:
        if not process.owned:
            continue
        step = process.slurm_step  # which is known even where its variables are not
        environ = {**({"SLURM_JOB_ID": step[0]} if step else {}), **(process.environ or {})}
        named = " ".join(environ.get(name, "") for name in names)
        parent = process.parent
        if parent and (parent in nested or (in_job.get(parent) and is_flux_broker(parent))):
            nested.add(process)
        if is_agent(process) or is_hang_command(process, root):
            in_job[process] = False
        elif process.pid == root or process in nested or any(map(cgroup.search, process.cgroups)):
            in_job[process] = True
        elif named.strip():
            in_job[process] = bool(value.fullmatch(named))
        elif parent and parent in in_job:
            in_job[process] = in_job[parent]
    return in_job
