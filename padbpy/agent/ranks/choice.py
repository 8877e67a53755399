"""Which of the processes that carry a rank's variables is the rank itself."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from padbpy.agent.linux import procfs
from padbpy.agent.ranks.processes import Process, Roles, is_padbpy, is_python_worker


class Choice(NamedTuple):
    process: Process
    because: str


def choose(group: list[Process], roles: Roles) -> Choice | None:
    """`group` has parents before their children. None if only wrappers and helpers are left."""
    members = set(group)
    living = [process for process in group if not _excluded(process, members, roles)]
    candidates = [process for process in living if process.environ is not None]
    unreadable = [
        p for p in living if p.environ is None and not (roles.wrapper(p) or roles.helper(p))
    ]
    process = _mpi_program(candidates, roles)
    if process:
        evidence = "has started MPI" if process.mpi_started else "has an MPI library loaded"
    elif any(roles.launcher(member) for member in group):
        return None
    elif unreadable:
        process, evidence = unreadable[0], "cannot be read, but is no wrapper or helper"
    else:
        process = next((p for p in candidates if _may_be_program(p, members, roles)), None)
        evidence = "is no wrapper or helper"
    if not process:
        return None
    skipped = [
        f"{other.name} ({_why_not(other, process, roles)})" for other in group if other != process
    ]
    passed_over = f"; passed over {', '.join(dict.fromkeys(skipped))}" if skipped else ""
    return Choice(process, f"{process.name} {evidence}{passed_over}")


def _excluded(process: Process, members: set[Process], roles: Roles) -> bool:
    if process.dead or is_padbpy(process) or roles.launcher(process):
        return True
    if any(roles.launcher(above) for above in process.ancestors() if above in members):
        return True
    # A child forked by the program maps all that the program does, and may outlive it.
    parent = process.parent
    return process.mpi and process.stat.forked and (parent not in members or parent.mpi_started)


def _mpi_program(candidates: list[Process], roles: Roles) -> Process | None:
    # LD_PRELOAD, or an import, loads the library into wrappers too. They never start MPI.
    started = [process for process in candidates if process.mpi_started]
    if started:
        return next((process for process in started if not roles.script(process)), started[0])
    linked = [p for p in candidates if p.mpi and not (roles.wrapper(p) or roles.helper(p))]
    for process in linked:
        if not (_waits_for_child(process) and any(p in linked for p in process.descendants())):
            return process
    return None


def _may_be_program(process: Process, members: set[Process], roles: Roles) -> bool:
    if roles.wrapper(process):
        return False
    if roles.helper(process):
        return process.parent not in members and len(members) == 1  # `srun sleep 60`
    # PyTorch's ranks have children of their own, and wait on sockets and pipes.
    if b"/libtorch" in (process.maps or b"") and "TORCHELASTIC_RUN_ID" in (process.environ or ()):
        return True
    inner = [
        below
        for below in process.descendants()
        if below in members and not (below.dead or below.stat.forked)
        if not (roles.wrapper(below) or roles.helper(below) or is_python_worker(below))
    ]
    return not (inner and _waits_for_child(process))


def _waits_for_child(process: Process) -> bool:
    with contextlib.suppress(OSError):
        return b"wait" in (channel := procfs.read(f"/proc/{process.pid}/wchan")) and (
            b"futex" not in channel
        )
    return False


def _why_not(other: Process, chosen: Process, roles: Roles) -> str:
    if roles.script(other):
        return "listed in scripts"
    if other in chosen.ancestors():
        return "a wrapper"
    return "its child" if chosen in other.ancestors() else "a helper"
