"""What a process is for, going by its name. A loaded MPI library outweighs any name."""

from __future__ import annotations

import re
from collections.abc import Iterable

from padbpy.agent.ranks.processes import Process
from padbpy.model.protocol import AGENT_VARIABLE

_LAUNCHERS = re.compile(
    r"(mpirun|mpiexec)(\..*|_rsh)?|orterun|prterun|prun|prte|srun|aprun|jsrun|pbsdsh|blaunch"
    r"|orted|prted|(hydra_)?pmi_proxy|hydra_bstrap_proxy|mpispawn|slurmstepd|palsd|flux-shell"
    r"|jsmd|apinit|apshepherd|qrsh|qrsh_starter|flux-job"
)
_PYTHON_LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch"}
_FLUX_BROKER = re.compile(r"flux-broker(-\d*)?")
# Programs that start another and wait for it.
_WRAPPERS = re.compile(
    r"time|timeout|strace|ltrace|perf|gdb|gdbserver|nsys|ncu|flock|xargs|script|unshare|sg|sudo"
    r"|bwrap|starter(-suid)?|(z|k|c|tc|fi)sh|sshd(-session)?|slurm_script"
)
# Programs that scripts run on the side.
_HELPERS = re.compile(
    r"sleep|tee|cat|tail|head|[ef]?grep|sed|[gm]?awk|cut|sort|tr|ts|date|logger|gzip|xz|zstd|watch"
    r"|ps|top|vmstat|iostat|sar|nvidia-smi|ssh|rsh|ssh-agent|pbs_demux|squeue|sstat|qstat"
)


class Roles:
    def __init__(self, scripts: Iterable[str], launchers: Iterable[str]) -> None:
        self._scripts = set(scripts)
        self._launchers = set(launchers)

    def script(self, process: Process) -> bool:
        names = process.names | {process.script}
        return not self._scripts.isdisjoint(names)

    def launcher(self, process: Process) -> bool:
        if process.script in _PYTHON_LAUNCHERS:
            return True
        named = _named(process, _LAUNCHERS) or not self._launchers.isdisjoint(process.names)
        return named and not process.mpi_library

    def wrapper(self, process: Process) -> bool:
        return self.script(process) or _named(process, _WRAPPERS) or is_flux_broker(process)

    def helper(self, process: Process) -> bool:
        return _named(process, _HELPERS) or _is_flux_command(process)


def is_flux_broker(process: Process) -> bool:
    return _named(process, _FLUX_BROKER)


def is_python_worker(process: Process) -> bool:
    """A child that `multiprocessing` started afresh, such as a data loader."""
    return process.interpreter and any(
        word.startswith("from multiprocessing.") for word in process.argv[1:6]
    )


def _is_flux_command(process: Process) -> bool:
    return process.interpreter and any("/flux/cmd/" in word for word in process.argv[1:3])


def is_agent(process: Process) -> bool:
    return AGENT_VARIABLE in (process.environ or ())


def is_padbpy(process: Process) -> bool:
    return is_agent(process) or (process.interpreter and process.script in ("padbpy", "padb"))


def _named(process: Process, pattern: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(name) for name in process.names)
