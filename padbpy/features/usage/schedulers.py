"""What --usage must know of each scheduler, such as how to write a request for it."""

from __future__ import annotations

import math
import re
from typing import Callable, NamedTuple

from padbpy.lazy import dataclass
from padbpy.model.accounting import Account, Step
from padbpy.text import words

MB = 1 << 20
_CHUNKS = re.compile(r"(?:([1-9][0-9]{0,5}):)?(\w+=[\w.-]+(?::\w+=[\w.-]+)*)", re.ASCII)
_NODES = re.compile(r"1:ppn=[0-9]+((?::[\w=.-]+)*)", re.ASCII)


@dataclass
class Needs:
    """Totals for the job. None leaves that part of the request as it was."""

    cpus: int | None = None
    memory_bytes: float | None = None
    seconds: float | None = None


class Dialect(NamedTuple):
    """Goes by the scheduler's name, since a saved snapshot is shown with no scheduler to ask."""

    # The flags that ask for what a finished job needed.
    submit_flags: Callable[[Account, Needs], list[str]] = lambda account, needs: []
    # How to ask for this many bytes on each of this many nodes.
    node_memory: Callable[[int, int], str] = lambda size, nodes: f"{words.size(size)} a node"
    # A running job's wall time is good enough to divide by only after this long.
    settled_seconds: int = 10
    killed_step_caveat: str | None = None


def dialect(rmgr: str) -> Dialect:
    return _DIALECTS.get(rmgr, Dialect())


def is_launched(step: Step) -> bool:
    """Whether the job's srun started it, unlike the batch script and the extern step."""
    return step.id.rpartition(".")[2][:1].isdigit() and not step.is_padbpy


def _sbatch(account: Account, needs: Needs) -> list[str]:
    found = _slurm_cores(account, needs.cpus) if needs.cpus else []
    # Memory that was given by the core would shrink along with the cores.
    memory = needs.memory_bytes or (account.memory_limit_bytes if found else None)
    if memory and account.nodes:
        found.append(f"--mem={_rounded_size(memory / account.nodes)}")
    if needs.seconds:
        hours, minutes = divmod(_minutes(needs.seconds), 60)
        days = f"{hours // 24}-" if hours >= 24 else ""
        found.append(f"--time={days}{hours % 24:02}:{minutes:02}:00")
    return found


def _slurm_cores(account: Account, cpus: int) -> list[str]:
    """Fewer cores for each task. How many tasks there are is the program's own business."""
    launched = list(filter(is_launched, account.steps))
    nodes, tasks = account.nodes or 1, max((step.tasks or 1 for step in launched), default=1)
    if not launched:
        # Several busy cores may be threads or mpirun's ranks, which are asked for differently.
        return ["--ntasks=1", "--cpus-per-task=1"] if cpus == 1 < (account.cpus or 0) else []
    in_steps = sum(step.elapsed_seconds or 0 for step in launched)
    side_by_side = in_steps > (account.elapsed_seconds or 0) + len(launched)
    # mpirun starts one daemon a node as a step, and its ranks are not tasks.
    daemons = any(re.match(r"[op]rted|hydra_", step.name or "") for step in launched)
    each = -(-cpus // tasks)
    if side_by_side or daemons or tasks < nodes or tasks * each >= (account.cpus or 0):
        return []
    return [f"--ntasks={tasks}", f"--cpus-per-task={each}"]


def _qsub(account: Account, needs: Needs) -> list[str]:
    request, memory, cpus = account.request, needs.memory_bytes, needs.cpus
    if cpus and cpus >= (account.cpus or 0):
        cpus = None
    if "select" in request:
        found = _select(request["select"], cpus, memory)
    else:
        found = _nodes_and_memory(account, cpus, memory)
    if needs.seconds:
        found.append("walltime={:02}:{:02}:00".format(*divmod(_minutes(needs.seconds), 60)))
    return [f"-l {resource}" for resource in found]


def _nodes_and_memory(account: Account, cpus: int | None, memory: float | None) -> list[str]:
    """Torque's resources, with memory for the job or for each process, as it was asked for."""
    request, found = account.request, []
    if cpus and (node := _NODES.fullmatch(request.get("nodes", ""))):
        found.append(f"nodes=1:ppn={cpus}{node[1]}")
    if "pmem" in request and "mem" not in request and account.cpus:
        if found:
            memory = memory or account.memory_limit_bytes
        each = cpus if found and cpus else account.cpus
        found += [f"pmem={_rounded_size(memory / each).lower()}b"] if memory else []
    elif memory:
        found.append(f"mem={_rounded_size(memory).lower()}b")
    return found


def _select(select: str, cpus: int | None, memory: float | None) -> list[str]:
    """Only chunks that are all alike can be given a share of the totals."""
    match = _CHUNKS.fullmatch(select)
    if not match:
        return []
    chunks = int(match[1] or 1)
    before = {key: value for key, _, value in (t.partition("=") for t in match[2].split(":"))}
    after = dict(before)
    if cpus and "ncpus" in before and not before.keys() & {"mpiprocs", "ompthreads"}:
        after["ncpus"] = str(-(-cpus // chunks))
    if memory:
        after["mem"] = f"{_rounded_size(memory / chunks).lower()}b"
    terms = ":".join(f"{key}={value}" for key, value in after.items())
    return [f"select={chunks}:{terms}"] if after != before else []


def _pbs_node_memory(size: int, nodes: int) -> str:
    # PBS's mem is for a chunk or for the whole job, which are the same only on one node.
    return f"mem={_exact_size(size).lower()}b" if nodes == 1 else Dialect().node_memory(size, nodes)


def _exact_size(size: int) -> str:
    return f"{size // MB}M" if size % (1024 * MB) else f"{size // (1024 * MB)}G"


def _rounded_size(number: float) -> str:
    megabytes = number / MB
    if megabytes > 4000 or (megabytes and megabytes % 1024 == 0):
        return f"{math.ceil(megabytes / 1024)}G"
    return f"{max(1, math.ceil(megabytes / 50)) * 50}M"


def _minutes(seconds: float) -> int:
    step = 5 if seconds <= 3600 else 30
    return max(1, math.ceil(seconds / 60 / step)) * step


_DIALECTS = {
    "slurm": Dialect(
        _sbatch,
        lambda size, nodes: f"--mem={_exact_size(size)}",
        killed_step_caveat="Slurm can miss the CPU time of a step that is killed.",
    ),
    # PBS brings the wall time up to date only every minute or two.
    "pbs": Dialect(_qsub, _pbs_node_memory, settled_seconds=600),
}
