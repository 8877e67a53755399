"""Telling the process that starts a PyTorch job's ranks, by what any of its user's may see.

This is for padbpy itself, to name a job by a pid. Only the agents say who the ranks are.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Callable

import psutil

from padbpy.agent.linux import procfs
from padbpy.agent.ranks import python_commands
from padbpy.runtimes.torch import has_imported_torch

NAME = "pytorch"  # in place of the resource manager's, for such a job

Children = Callable[[psutil.Process], Iterable[psutil.Process]]


def by_parent(processes: Iterable[psutil.Process]) -> Children:
    """psutil reads the whole process table for each one's children."""
    found = defaultdict(list)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found[process.ppid()].append(process)
    return lambda parent: found.get(parent.pid, ())


def is_launcher(process: psutil.Process) -> bool:
    """torchrun or the like, which runs none of the user's code."""
    with contextlib.suppress(psutil.Error):
        argv = process.cmdline()
        return python_commands.is_launcher(process.name(), argv) or python_commands.is_front_end(
            argv
        )
    return False


def starts_ranks(process: psutil.Process, children: Children = psutil.Process.children) -> bool:
    """A launcher, or a script whose children have loaded torch and look like its ranks."""
    if is_launcher(process):
        return True
    with contextlib.suppress(psutil.Error, OSError):
        if is_python(process):
            return _is_parent(process, list(_workers(process, children))) or _is_orphan(process)
        return not _adopts(process) and _is_loop(process, list(_workers(process, children)))
    return False


def script_of(launcher: psutil.Process) -> str | None:
    """The user's script or module."""
    with contextlib.suppress(psutil.Error):
        for process in (launcher, *launcher.children(recursive=True)):
            argv = process.cmdline()
            if is_launcher(process):
                argv = ["python", *[word for word in argv[2:] if word.endswith(".py")][:1]]
            if is_python(process) and (script := python_commands.script_of(argv)):
                return script
    return None


def is_python(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return python_commands.is_python(process.exe())
    return False


def _is_parent(script: psutil.Process, workers: list[psutil.Process]) -> bool:
    if not workers or "TORCHELASTIC_RUN_ID" in script.environ():
        return False
    if len(workers) > 1 or _rank(workers[0]) not in (None, _rank(script)):
        return True
    # The last of its workers has gloo's or NCCL's threads.
    return _has_torch(script) and workers[0].num_threads() > 1


def _is_loop(shell: psutil.Process, workers: list[psutil.Process]) -> bool:
    """It has given them their ranks, or runs one script several times."""
    if any(_rank(worker) not in (None, _rank(shell)) for worker in workers):
        return True
    own = [worker for worker in workers if worker.ppid() == shell.pid]
    # A title takes the place of both the command line and the environment.
    scripts = {python_commands.script_of(w.cmdline()) if w.environ() else None for w in own}
    return len(own) > 1 and len(scripts) == 1


def _is_orphan(process: psutil.Process) -> bool:
    """Rank 0 stands for a job whose shell has exited."""
    parent = process.parent()
    orphan = bool(parent and _adopts(parent)) and process.environ().get("RANK") == "0"
    return orphan and _has_torch(process)


def _adopts(process: psutil.Process) -> bool:
    return bool(process.pid == 1 or process.name() == "systemd")


def _workers(parent: psutil.Process, children: Children) -> Iterator[psutil.Process]:
    """Its children that have loaded torch, or those of a fork server or of a wrapper for each."""
    own = list(children(parent))
    for child in own:
        with contextlib.suppress(psutil.Error, OSError):
            argv = child.cmdline()
            if python_commands.is_helper(child.name(), argv) or is_launcher(child):
                continue
            if not is_python(child):
                wrapped = list(_workers(child, children)) if len(own) > 1 else []
                yield from wrapped if len(wrapped) == 1 else ()
            elif _is_fork_server(child, argv):
                yield from _workers(child, children)
            elif _has_torch(child):
                yield child


def _is_fork_server(process: psutil.Process, argv: list[str]) -> bool:
    serves = python_commands.is_from_multiprocessing(argv, "forkserver")
    return serves and not procfs.stat(process.pid).forked


def _has_torch(process: psutil.Process) -> bool:
    return has_imported_torch(procfs.read(f"/proc/{process.pid}/maps"))


def _rank(process: psutil.Process) -> tuple[str | None, ...] | None:
    environ = process.environ()
    numbers = environ.get("RANK"), environ.get("LOCAL_RANK")
    return numbers if "WORLD_SIZE" in environ and any(numbers) else None
