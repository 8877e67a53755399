"""Whether a process is the job's."""

from __future__ import annotations

import re

from padbpy.agent.ranks.processes import Process
from padbpy.agent.ranks.roles import is_agent
from padbpy.model.job import Marks


def sort_out(processes: list[Process], marks: Marks, root: int | None) -> dict[Process, bool]:
    """True for the job's processes, False for another job's; those with no sign are left out.

    Parents must come before their children. `root` is `marks.pid`, if that is on this node.
    """
    cgroup = re.compile("|".join(f"(?:{pattern})" for pattern in marks.cgroups) or "(?!)")
    value = re.compile(marks.value or "(?!)")
    verdicts: dict[Process, bool] = {}
    for process in processes:
        if not process.owned:
            continue
        named = (process.environ or _from_parent(process)).get(marks.variable or "")
        if is_agent(process):
            verdicts[process] = False
        elif process.pid == root or any(map(cgroup.search, process.cgroups)):
            verdicts[process] = True
        elif named:
            verdicts[process] = bool(value.fullmatch(named))
        elif process.parent and process.parent in verdicts:
            verdicts[process] = verdicts[process.parent]
    return verdicts


def _from_parent(process: Process) -> dict[str, str]:
    """Where its environment cannot be read, slurmstepd's title still names the job."""
    title = " ".join(process.parent.argv) if process.parent else ""
    step = re.match(r"slurmstepd: \[(\d+)\.", title)
    return {"SLURM_JOB_ID": step[1]} if step else {}
