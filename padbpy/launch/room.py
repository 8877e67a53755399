"""Starting no agent where the job has no memory for one."""

from __future__ import annotations

import os

from padbpy.agent import limits
from padbpy.model.memory import MemoryRules
from padbpy.rmgr import ResourceManager, Settings

LEFT_ALONE = "left alone: memory is too near its limit for an agent to run without risk to the job"
REMEDY = (
    "use -Olaunch-mode=ssh if logins are not counted against the job, or have root run padbpy; "
    "next time ask for 100 MB more on each node"
)


def is_charged(mode: str, rules: MemoryRules, manager: ResourceManager, settings: Settings) -> bool:
    """Whether an agent that is started this way may count against the job's memory."""
    if mode == "local":
        return bool(manager.job_variable and os.environ.get(manager.job_variable))
    if mode == "rmgr":
        return True
    # Root is never adopted, and whoever names a launch mode may know better.
    chosen = settings.launch_mode != Settings().launch_mode
    return rules.adopts_logins and os.geteuid() != 0 and not chosen


def gate(host_variable: str | None) -> str:
    """Commands for sh that say `full` and exit if its cgroups have no room for an agent.

    Python takes megabytes before it can look. This starts no program, and exits 0 because a step's
    status becomes the job's derived one. It has no `!` for csh, and no `%` for pdsh.
    """
    host = f"${host_variable}" if host_variable and host_variable.isidentifier() else ""
    least = limits.ROOM_TO_START

    def climb(top: str, files: tuple[str, str, str]) -> str:
        return (
            f"d={top}$p; while test -e $d/cgroup.procs; do "
            f"if read r <$d/{files[0]} && read u <$d/{files[1]} && test $r -gt 0 && "
            f"r=$((r-u)) && test $r -lt {least}; then "
            f"while read k v; do case $k in {files[2]}) r=$((r+v));; esac; done <$d/memory.stat; "
            f"test $r -ge {least} || full; fi; d=$d/..; done"
        )

    return (
        "full() { read u </proc/sys/kernel/random/uuid; echo; "
        f'echo "@padbpy ${{u##*-}} full {host} @"; exit 0; }}; '
        "{ echo 1000 >/proc/self/oom_score_adj; while IFS=: read -r k v p; do case ,$v, in "
        f"*,memory,*) {climb('/sys/fs/cgroup/memory', limits.V1)};; "
        f",,) {climb('/sys/fs/cgroup', limits.V2)};; "
        "esac; done </proc/self/cgroup; } 2>/dev/null"
    )
