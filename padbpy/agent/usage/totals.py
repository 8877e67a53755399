"""The job's figures on this node: from its cgroups where they have it all, less padbpy's part."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from padbpy.agent.limits import MB
from padbpy.agent.usage import counters
from padbpy.agent.usage.counters import Memory, Place
from padbpy.agent.usage.resident import Resident

_MOST_OUTSIDE = 0.1
_SLACK = 8 * MB  # one agent is not quite as large as the last, and the kernel counts in batches


class Clock(NamedTuple):
    """CPU seconds, by the cgroup's folder."""

    job: dict[str, float]
    own: dict[str, float]

    @classmethod
    def read(cls, place: Place) -> Clock:
        job, own = (
            {one.folder: used for one in some if (used := counters.cpu_seconds(one)) is not None}
            for some in (place.cgroups, place.own_steps)
        )
        return cls(job, own)

    @property
    def total(self) -> float:
        return sum(self.job.values()) - sum(self.own.values())

    def since(self, earlier: Clock) -> float | None:
        if not self.job or self.job.keys() != earlier.job.keys():
            return None
        own = sum(used - earlier.own.get(folder, 0) for folder, used in self.own.items())
        return sum(self.job.values()) - sum(earlier.job.values()) - own


def has_it_all(place: Place, amounts: Mapping[int, int]) -> bool:
    """Processes that were started over ssh are the job's, yet in none of its cgroups."""
    outside = sum(amounts.get(pid, 0) for pid in place.outside)
    return outside <= _MOST_OUTSIDE * sum(amounts.values())


def memory(place: Place, own: Mapping[int, Resident]) -> Memory | None:
    whole = counters.summed(map(counters.memory, place.cgroups))
    if whole is None:
        return None
    steps = [one for one in map(counters.memory, place.own_steps) if one]
    loose = sum(own[pid].anonymous for pid in place.own_pids if pid in own)
    needed = max(0, whole.needed - loose - sum(one.needed for one in steps))
    cache = max(0, whole.cache - sum(one.cache for one in steps))
    ours = loose + sum(one.peak or one.charged for one in steps)
    charged = max(0, whole.charged - loose - sum(one.charged for one in steps))
    peak = whole.peak
    # A job that is at its peak has had that raised by padbpy's arrival. An older peak stands.
    if peak is not None and peak <= charged + ours + _SLACK:
        peak = max(needed, peak - ours)
    return Memory(needed, cache, charged, peak, whole.limit, whole.oom_kills)
