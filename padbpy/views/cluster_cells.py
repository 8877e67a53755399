"""--node-map: the character and colour of each node, and the figures of a set of nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from string import ascii_letters

from padbpy.model.cluster import Cluster, Node, PlacedJob

Cell = tuple[str, str]  # a character and its style

_PLAIN = ("green", "cyan", "magenta", "blue", "yellow")
_COLOURS = (*_PLAIN, *(f"bright_{colour}" for colour in _PLAIN))
STATES: dict[str, Cell] = {
    "idle": (".", "dim"),
    "busy": ("=", ""),
    "mixed": ("=", ""),
    "reserved": (":", "blue"),
    "starting": ("^", "cyan"),
    "off": ("~", "dim"),
    "draining": (">", "bold yellow"),
    "drained": ("-", "bold reverse yellow"),
    "down": ("!", "bold reverse red"),
    "unknown": ("?", "bold red"),
}
_OWN = "bold reverse"
MEANINGS = {
    "@": "{user}'s job with no letter",
    "&": "several jobs, {user}'s among them",
    "#": "a job with no letter",
    "+": "several jobs",
    "=": "in use, job unknown",
    ".": "idle",
    ":": "reserved",
    "^": "starting",
    "~": "powered off",
    ">": "draining",
    "-": "drained",
    "!": "down",
    "?": "not responding, or state unknown",
}


class Cells:
    def __init__(self, cluster: Cluster) -> None:
        self._user = cluster.user
        self._jobs = {job.id: job for job in cluster.jobs or ()}

    def jobs_on(self, node: Node) -> list[PlacedJob]:
        """One of each family."""
        jobs = (self._jobs.get(job) or _unknown(job) for job in node.jobs or ())
        return list({job.family: job for job in jobs}.values())

    def is_own(self, job: PlacedJob) -> bool:
        return job.owner is not None and job.owner == self._user

    def of_job(self, job: PlacedJob) -> Cell:
        own = self.is_own(job)
        if job.letter is None or len(job.letter) != 1 or job.letter not in ascii_letters:
            return ("@", _OWN) if own else ("#", "")
        colour = _COLOURS[ascii_letters.index(job.letter) % len(_COLOURS)]
        return job.letter, f"{_OWN} {colour}" if own else colour

    def of_node(self, node: Node) -> Cell:
        jobs = self.jobs_on(node)
        # A suspended job's node goes by the job that took its place.
        jobs = [job for job in jobs if job.state != "suspended"] or jobs
        if node.state not in ("busy", "mixed") or not jobs:
            return STATES[node.state]
        if len(jobs) + node.unlisted_jobs > 1:
            return ("&", _OWN) if any(map(self.is_own, jobs)) else ("+", "")
        return self.of_job(jobs[0])


def _unknown(job_id: str) -> PlacedJob:
    return PlacedJob(job_id, None, None, None, None, None)


def bounded(number: float) -> float:
    """Safe to divide and round, whatever a saved file holds."""
    return min(number, 1e30) if number > 0 else 0


def share(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """The sum of the parts over the sum of the wholes, where both are known."""
    known = [
        (bounded(a), bounded(b)) for a, b in pairs if a is not None and b is not None and b > 0
    ]
    return sum(a for a, _ in known) / sum(b for _, b in known) if known else None


def load(nodes: Iterable[Node]) -> float | None:
    return share((node.load, node.cpus) for node in nodes)


def memory_kind(nodes: Sequence[Node]) -> str:
    """Torque gives only what is used. Slurm's free memory counts the page cache as used."""
    return "allocated" if any(n.memory_allocated_bytes is not None for n in nodes) else "used"


def memory(nodes: Iterable[Node], kind: str) -> float | None:
    if kind == "allocated":
        return share((node.memory_allocated_bytes, node.memory_bytes) for node in nodes)
    free = share((node.memory_free_bytes, node.memory_bytes) for node in nodes)
    return None if free is None else max(0, 1 - free)


def percent(fraction: float | None) -> str:
    return "?" if fraction is None else f"{fraction:.0%}" if fraction < 9.99 else ">999%"


def total(numbers: Iterable[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


def figure(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"
