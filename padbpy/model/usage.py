"""What a running job uses, and what it was given. A figure that is None is unknown."""

from __future__ import annotations

from typing import Literal

from padbpy.lazy import dataclass
from padbpy.model.compact import compact
from padbpy.model.text import Label, Name

Source = Literal["cgroup v1", "cgroup v2", "/proc"]


@dataclass(frozen=True)
class Share:
    """What a job was given of one node."""

    cpus: int | None
    memory_bytes: int | None


@dataclass(frozen=True)
class Allotment:
    shares: dict[Label, Share]  # by host
    time_limit_seconds: int | None = None
    memory_bytes: int | None = None  # where the request is for the job as a whole


@compact
@dataclass(frozen=True)
class RankUsage:
    """Its CPU figures take in all that it started. Its memory is its own resident set."""

    rank: int
    host: Label
    pid: int
    cpus_busy: float | None  # CPU seconds a second, over the window
    cpu_seconds: float | None
    memory_bytes: int | None
    peak_memory_bytes: int | None
    cpu_ids: Label | None  # where its main thread may run, as `0-3,8`


@dataclass(frozen=True)
class LaunchUsage:
    id: Label
    launcher: Label  # "none" for a program that the job ran directly
    size: int | None
    mpi: bool
    ranks: tuple[RankUsage, ...]  # in rank order


@compact
@dataclass(frozen=True)
class ProcessUsage:
    """Its CPU figures take in those of its children that have ended."""

    pid: int
    name: Name
    cpus_busy: float | None
    cpu_seconds: float | None
    memory_bytes: int | None
    peak_memory_bytes: int | None
    cpu_ids: Label | None


@dataclass(frozen=True)
class Crowd:
    """Threads that must take turns, because they outnumber the CPUs on which they may run."""

    cpu_ids: Label
    cpus: int
    threads: int
    pids: tuple[int, ...]
    bound: bool  # the node has other CPUs


@dataclass(frozen=True)
class NodeUsage:
    host: Label
    cpus: int | None  # that the job was given here
    cpus_busy: float | None
    cpu_seconds: float | None
    cpu_source: Source
    memory_bytes: int | None  # without the page cache
    memory_source: Source
    peak_memory_bytes: int | None  # from a cgroup, with the page cache of that moment
    peak_source: Source
    requested_memory_bytes: int | None
    memory_limit_bytes: int | None = None  # that the job's cgroup enforces
    cache_bytes: int | None = None
    oom_kills: int | None = None
    rank_count: int = 0
    runnable_threads: int = 0  # running or waiting for a CPU, at both ends of the window
    threads_per_core: int = 1
    crowds: tuple[Crowd, ...] = ()
    processes: tuple[ProcessUsage, ...] = ()  # the busiest and largest, but for launchers' ranks
    # At each of the last few refreshes, ending with this one.
    cpus_busy_history: tuple[float, ...] = ()
    memory_bytes_history: tuple[int, ...] = ()


@dataclass(frozen=True)
class Usage:
    window_seconds: float | None
    time_limit_seconds: int | None
    requested_memory_bytes: int | None  # for the whole job, on nodes that answered or not
    nodes: tuple[NodeUsage, ...]
    launches: tuple[LaunchUsage, ...]
    ranks_chosen: bool = False  # only some were asked for

    def by_rank(self) -> dict[tuple[str, int], RankUsage]:
        """By launch id and rank."""
        return {(launch.id, one.rank): one for launch in self.launches for one in launch.ranks}
