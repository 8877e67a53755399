"""Where a process's cgroups are in the file system."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from padbpy.agent.linux import procfs


class Cgroup(NamedTuple):
    mount: str
    root: str  # the cgroup that is mounted there
    path: str  # as /proc/PID/cgroup has it
    v1: bool

    @property
    def folder(self) -> str:
        return os.path.join(self.mount, *filter(None, self.path[len(self.root) :].split("/")))

    def holds(self, other: Cgroup) -> bool:
        return self.mount == other.mount and _under(other.path, self.path)

    def lineage(self) -> list[Cgroup]:
        """From the top of the mount down to this one."""
        parts = [part for part in self.path[len(self.root) :].split("/") if part]
        paths = (os.path.join(self.root, *parts[:depth]) for depth in range(len(parts) + 1))
        return [self._replace(path=path) for path in paths]


class Hierarchies:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._mounts: list[list[str]] = []
        with contextlib.suppress(OSError):
            lines = os.fsdecode(procfs.read(f"{proc}/self/mountinfo")).splitlines()
            self._mounts = [line.split() for line in lines if " - cgroup" in line]

    def of(self, pid: int | str, controller: str) -> list[Cgroup]:
        """Under v1's hierarchy for the controller, and under v2's, as far as they are mounted."""
        try:
            own = procfs.cgroups(pid, self._proc)
        except OSError:
            return []
        found = []
        for fields in self._mounts:
            root, point, v1 = fields[3], fields[4], fields[-3] == "cgroup"
            if v1 and controller not in fields[-1].split(","):
                continue
            for controllers, path in own:
                fits = controller in controllers.split(",") if v1 else not controllers
                if fits and _under(path, root):
                    found.append(Cgroup(point, root, path, v1))
        return found


def _under(path: str, above: str) -> bool:
    return f"{path}/".startswith(f"{above.rstrip('/')}/")
