"""Steps that were killed for memory, which only the scheduler remembers under cgroup v1."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from dataclasses import replace

from padbpy.errors import PadbError
from padbpy.model.snapshot import Note, Snapshot
from padbpy.rmgr import ResourceManager

_PERIOD = 60  # seconds between queries of the accounting database
_MOST_NAMED = 4


class Kills:
    def __init__(self, manager: ResourceManager) -> None:
        self._manager = manager
        self._steps: dict[str, tuple[str, ...]] = {}
        self._due = time.monotonic()

    def added_to(self, seen: Snapshot) -> Snapshot:
        job, usage = seen.job, seen.usage
        if not usage:
            return seen
        counted = all(node.memory_source == "cgroup v2" for node in usage.nodes)
        if not counted and time.monotonic() >= self._due:
            self._due = time.monotonic() + _PERIOD
            with contextlib.suppress(PadbError):
                self._steps = self._manager.killed_steps(job)
        if not (steps := list(self._steps)):
            return seen
        # Of a step on several nodes, the scheduler does not say where.
        placed = Counter(hosts[0] for hosts in self._steps.values() if len(hosts) == 1)
        nodes = tuple(
            replace(node, oom_kills=max(node.oom_kills or 0, placed[node.host]) or node.oom_kills)
            for node in usage.nodes
        )
        named = ", ".join(steps[:_MOST_NAMED]) + ", ..." * (len(steps) > _MOST_NAMED)
        note = Note(
            f"step{'s' * (len(steps) > 1)} {named} ran out of memory",
            "next time ask for more, for the job or for the step",
        )
        return replace(seen, usage=replace(usage, nodes=nodes), notes=(note, *seen.notes))
