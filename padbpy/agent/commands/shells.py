"""What /proc says of a job's shells, and which of its processes on a node runs its script."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import struct
import time
from collections.abc import Iterable
from typing import NamedTuple

from padbpy.agent.capture import syscalls
from padbpy.agent.linux import procfs
from padbpy.agent.ranks.node import learn_secrets
from padbpy.agent.ranks.processes import Process, is_agent, is_hang_command, job_membership
from padbpy.model.job import Marks
from padbpy.protocol.whole_job import ListCommands

_SHELL = re.compile(r"-?(r?ba|da|a|z|[mo]?k|pdk|t?c|bsd-c|ya)?sh[\d.]*(-static)?")
_LARGEST_SCRIPT = 1 << 20
# The copies of a script that Slurm, PBS, Grid Engine, LSF and Flux run.
_SPOOLED = re.compile(
    r"/(slurm_script|[^/]+\.SC|job_scripts/\d+|\.lsbatch/[\d.]+(\.shell)?|jobtmp-[^/]+/script)$"
)
# What a scheduler or a login puts among a job's processes.
_DAEMONS = re.compile(r"pbs_demux|pbs_mom|slurmstepd|res|sge_shepherd|qrsh_starter|sshd(-session)?")
# In Torque's task files: a record's size, and where it has the session id. The second is with
# --enable-maxint-jobids.
_LAYOUTS = ((1136, 1064), (1140, 1068))
_SCRIPT_TASK = 1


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


def _session_of(pid: int) -> int | None:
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


class LocalJob:
    """The job's processes on this node, less the scheduler's own."""

    def __init__(self, processes: list[Process], marks: Marks, request: ListCommands) -> None:
        self._marks = marks
        self._first = request.first_machine == procfs.machine_id()
        self._pid = marks.pid if request.asker_machine == procfs.machine_id() else None
        in_job = job_membership(processes, marks, self._pid)
        self._session = self._session_here(request)
        for process in processes if self._session else ():
            # An id may have been used again since, so another job's mark outweighs it.
            if process.owned and _session_of(process.pid) == self._session:
                in_job.setdefault(process, in_job.get(process.parent or process, True))
        members = [p for p in processes if in_job.get(p) and not (p.dead or is_daemon(p))]
        learn_secrets(members)
        self._members = sorted(members, key=by_age)
        inside = set(members)
        self.roots = [p for p in self._members if inside.isdisjoint(p.ancestors())]

    def top(self) -> Process | None:
        """What runs the script, or the program that has replaced it by exec."""
        if self._marks.pid is not None:
            return next((p for p in self._members if p.pid == self._pid), None)
        if self._marks.variable == "SLURM_JOB_ID":
            batch = (p for p in self.roots if _step(p) == "batch" or (not _step(p) and spooled(p)))
            return next(batch, None)
        led = [p for p in self.roots if p.pid == self._session]
        if not (led or self._first):
            return None
        family = [p for root in led for p in (root, *root.descendants())] or self._members
        top = min(filter(spooled, family), key=by_age, default=None)
        top = top or next(iter(led or self.roots), None)
        return top and _inner_shell(top)

    def strays(self, top: Process) -> list[Process]:
        """What the script started, and has lost its parent since."""
        session, above = _session_of(top.pid), set(top.ancestors())
        return [
            root
            for root in self.roots
            if root is not top and root not in above and by_age(root) > by_age(top)
            if _session_of(root.pid) == session
            or _step(root) == "batch"
            or (root.stat.parent == 1 and "SLURM_STEP_ID" not in (root.environ or ()))
        ]

    def _session_here(self, request: ListCommands) -> int | None:
        marks = self._marks
        if not self._first or marks.variable != "PBS_JOBID":
            return None
        saved = torque_session(marks.value or "(?!)", request.pbs_homes)
        return saved or (marks.session if marks.session_host == request.first_host else None)


def by_age(process: Process) -> tuple[int, int]:
    return process.stat.started, process.pid


def is_daemon(process: Process) -> bool:
    return bool(_DAEMONS.fullmatch(process.stat.name))


def is_ours(process: Process) -> bool:
    """An agent, the srun that carries some, or the hang-command of `--run`."""
    return is_agent(process) or is_hang_command(process) or "--job-name=padbpy" in process.argv[:4]


def spooled(process: Process) -> str | None:
    """The scheduler's copy of the script, if the process is interpreting that."""
    path = operand(process)
    if not path and is_shell(process) and (script := open_script(process)):
        path = script.path
    # The kernel names a process after its script, unless that starts with `#!/usr/bin/env`.
    named = path and os.path.basename(path)[:15] == process.stat.name
    interprets = named or process.interpreter or is_shell(process)
    return path if path and interprets and _SPOOLED.search(path) else None


def _step(process: Process) -> str | None:
    title = " ".join(process.parent.argv) if process.parent else ""
    steps: list[str] = re.findall(r"^slurmstepd: \[[^.]+\.(\w+)", title)
    steps += re.findall(r"/step_(\w+)", " ".join(process.cgroups))
    return steps[0] if steps else (process.environ or {}).get("SLURM_STEP_ID")


def _inner_shell(top: Process) -> Process:
    """The script's own shell, where a scheduler has put another around it."""
    children = [child for child in top.children if not is_daemon(child) and not child.dead]
    if not is_shell(top) or not children:
        return top
    child = max(children, key=by_age)
    if (spooled(child) or "").endswith(".shell") and not child.stat.forked:  # LSF's
        return child
    # PBS starts a login shell, and writes the script's name to its standard input.
    fed = len(top.argv) == 1 and (link(top.pid, "fd/0") or "").startswith("pipe:")
    fed = fed and not open_script(top)
    return child if fed and is_shell(child) and open_script(child) else top


def torque_session(job_id: str, homes: Iterable[str]) -> int | None:
    """`job_id` is a regular expression. A file's name may be cut short, so its contents decide."""
    for home in homes:
        folder = os.path.join(home, "mom_priv", "jobs")
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folder)):
                # PBS Pro's is a folder.
                wanted = entry.name.endswith(".TK") and entry.is_file()
                if wanted and (session := _session_in(entry.path, job_id)):
                    return session
    return None


def _session_in(path: str, job_id: str) -> int | None:
    with contextlib.suppress(OSError, struct.error), open(path, "rb") as file:
        data = file.read(4096)
        for size, place in _LAYOUTS:
            record = data[size * _SCRIPT_TASK :]
            if re.fullmatch(job_id, record.partition(b"\0")[0].decode("latin-1")):
                (session,) = struct.unpack_from("=i", record, place)
                return int(session) if session > 1 else None
    return None
