"""Reading `qstat -Qf`, and telling which nodes a queue may use."""

from __future__ import annotations

import re

from padbpy.model.cluster import Limits, Partition, PartitionState

from .pbs_nodes import Attributes, read_blocks
from .pbs_values import integer, seconds, size

# By whether it is enabled, and whether it is started.
_STATES: dict[tuple[bool, bool], PartitionState] = {
    (True, True): "up",
    (False, True): "closed",
    (True, False): "stopped",
    (False, False): "inactive",
}


def read_queues(text: str) -> dict[str, Attributes]:
    blocks = read_blocks(text).items()
    return {name[6:].strip(): queue for name, queue in blocks if name.startswith("Queue:")}


def partition(name: str, queue: Attributes) -> Partition:
    get = queue.get
    counts = {k: int(n) for k, n in re.findall(r"(\w+):([0-9]{1,18})", get("state_count", ""))}
    state = _STATES[_is(queue, "enabled"), _is(queue, "started")]
    fewest = integer(get("resources_min.nodect"))
    limits = Limits(
        time_seconds=seconds(get("resources_max.walltime")),
        default_time_seconds=seconds(get("resources_default.walltime")),
        min_nodes=fewest if fewest and fewest > 1 else None,
        nodes=integer(get("resources_max.nodect") or get("resources_max.nodes", "").split(":")[0]),
        cpus=integer(
            get("resources_max.ncpus") or get("resources_max.procct") or get("resources_max.procs")
        ),
        memory_bytes=size(get("resources_max.mem")),
        memory_per_cpu_bytes=size(get("resources_max.pmem")),
        running_jobs=integer(get("max_running") or _for(queue, "o:PBS_ALL")),
        running_jobs_per_user=integer(get("max_user_run") or _for(queue, "u:PBS_GENERIC")),
        users=_allowed(queue, "user"),
        groups=_allowed(queue, "group"),
    )
    waiting = sum(counts.get(word, 0) for word in ("Queued", "Held", "Waiting", "Transit"))
    return Partition(
        name=name,
        state="routing" if state == "up" and _routes(queue) else state,
        limits=limits,
        running_jobs=counts.get("Running"),
        waiting_jobs=waiting if counts else None,
        node_states={},
    )


class Ties:
    """What PBS itself has to tie queues to nodes. A site's scheduler or hooks can add more."""

    def __init__(self, queues: dict[str, Attributes], vnodes: list[Attributes]) -> None:
        self._dedicated = {vnode.get("queue") for vnode in vnodes}
        offered = {key for vnode in vnodes for key in vnode}
        self._needs = {
            name: _needs(queue, offered) for name, queue in queues.items() if not _routes(queue)
        }
        self._keys = ["queue", "resv", *{key for n in self._needs.values() for key, _ in n}]
        self._known: dict[tuple[str | None, ...], list[str]] = {}

    def queues_of(self, vnodes: list[Attributes]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for vnode in vnodes for name in self._of(vnode)))

    def _of(self, vnode: Attributes) -> list[str]:
        kind = tuple(map(vnode.get, self._keys))
        if kind not in self._known:
            self._known[kind] = [name for name in self._needs if self._serves(vnode, name)]
        return self._known[kind]

    def _serves(self, vnode: Attributes, name: str) -> bool:
        if re.fullmatch(r"[RSM][0-9]+", name):  # a reservation's own queue
            return name in (resv.partition(".")[0] for resv in _items(vnode.get("resv", "")))
        if vnode.get("queue") or name in self._dedicated:
            return vnode.get("queue") == name
        return all(value in _items(vnode.get(key, "")) for key, value in self._needs[name])


def _needs(queue: Attributes, offered: set[str]) -> list[tuple[str, str]]:
    """Torque's node properties, and PBS Pro's string or boolean resources such as Qlist."""
    words = queue.get("resources_default.neednodes", "").split(":")
    needs = [("properties", word) for word in words if re.fullmatch(r"[A-Za-z][\w.-]*", word)]
    for key, value in queue.items():
        resource = key.replace("default_chunk.", "resources_available.")
        if resource != key and resource in offered and size(value) is None and value != "False":
            needs.append((resource, value))
    return needs


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _is(queue: Attributes, key: str) -> bool:
    return queue.get(key, "").lower() == "true"


def _routes(queue: Attributes) -> bool:
    return queue.get("queue_type", "").lower().startswith("r")


def _for(queue: Attributes, whom: str) -> str | None:
    """From PBS Pro's `max_run = [o:PBS_ALL=40],[u:PBS_GENERIC=4]`."""
    match = re.search(rf"\[{whom} *= *([0-9]+)\]", queue.get("max_run", ""))
    return match[1] if match else None


def _allowed(queue: Attributes, kind: str) -> tuple[str, ...]:
    entries = _items(queue.get(f"acl_{kind}s", "")) if _is(queue, f"acl_{kind}_enable") else []
    if {"+", "*", "+*"} & set(entries):  # everyone but those with a minus
        return ()
    return tuple(entry.lstrip("+") for entry in entries if not entry.startswith("-"))
