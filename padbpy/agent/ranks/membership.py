"""Whether a process is the job's."""

from __future__ import annotations

import re

from padbpy.agent.ranks.processes import Process
from padbpy.agent.ranks.roles import is_agent, is_flux_broker
from padbpy.model.job import Marks


def sort_out(processes: list[Process], marks: Marks, root: int | None) -> dict[Process, bool]:
    """True for the job's processes, False for another job's; those with no sign are left out.

    Parents must come before their children. `root` is `marks.pid`, if that is on this node.
    `marks.variable` may hold several names. Their values are then matched with spaces between.
    """
    cgroup = re.compile("|".join(f"(?:{pattern})" for pattern in marks.cgroups) or "(?!)")
    value = re.compile(marks.value or "(?!)")
    names = (marks.variable or "").split()
    verdicts: dict[Process, bool] = {}
    # Under a Flux instance that the job started, jobs have that instance's ids.
    nested: set[Process] = set()
    for process in processes:
        if not process.owned:
            continue
        environ = process.environ or _from_parent(process)
        named = " ".join(environ.get(name, "") for name in names)
        parent = process.parent
        if parent and (parent in nested or (verdicts.get(parent) and is_flux_broker(parent))):
            nested.add(process)
        if is_agent(process):
            verdicts[process] = False
        elif process.pid == root or process in nested or any(map(cgroup.search, process.cgroups)):
            verdicts[process] = True
        elif named.strip():
            verdicts[process] = bool(value.fullmatch(named))
        elif parent and parent in verdicts:
            verdicts[process] = verdicts[parent]
    return verdicts


def _from_parent(process: Process) -> dict[str, str]:
    """Where its environment cannot be read, slurmstepd's title still names the job."""
    title = " ".join(process.parent.argv) if process.parent else ""
    step = re.match(r"slurmstepd: \[(\d+)\.", title)
    return {"SLURM_JOB_ID": step[1]} if step else {}
