"""--node-map: the summary of each partition or queue, and its limits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from padbpy.model.cluster import Cluster, Limits, Node, Partition
from padbpy.views import words
from padbpy.views.cluster_cells import figure, load, memory, memory_kind, percent, total
from padbpy.views.cluster_text import Column, duration, size, table, wrapped

_GROUPS = (
    ("busy", "mixed", "draining"),
    ("idle",),
    ("reserved", "starting", "off"),
    ("drained", "down", "unknown"),
)
_STATES = {
    "closed": "accepts no new jobs",
    "stopped": "starts no jobs",
    "inactive": "accepts and starts no jobs",
    "routing": "passes jobs to other queues",
}


def lines(cluster: Cluster, width: int) -> Iterator[str]:
    if not cluster.partitions:
        return
    members: dict[str, list[Node]] = defaultdict(list)
    for node in cluster.nodes:
        for name in node.partitions or ():
            members[name].append(node)
    columns = (
        Column("Queue" if cluster.rmgr == "pbs" else "Partition", 20, most=max(9, width // 4)),
        Column("Nodes", 10, right=True),
        Column("Used", 7, right=True),
        Column("Idle", 9, right=True),
        Column("Other", 1, right=True),
        Column("Out", 8, right=True),
        Column("Free CPUs", 6, right=True),
        Column("Load", 4, right=True),
        Column("Mem", 3, right=True),
        Column("Jobs", 2, right=True),
        Column("Waiting", 5, right=True),
    )
    kind = memory_kind(cluster.nodes)
    rows = [_row(one, members[one.name], kind) for one in cluster.partitions]
    if all(row[4] == "0" for row in rows):
        rows = [[*row[:4], "", *row[5:]] for row in rows]
    yield from table(columns, rows, width)
    yield "Limits"
    for one in cluster.partitions:
        facts = [_STATES[one.state]] if one.state in _STATES else []
        facts += ["unknown"] if one.limits is None else list(_limits(one.limits))
        name = one.name + " (default)" * one.default
        yield from wrapped(f"{name}: {', '.join(facts) or 'none of its own'}", width, "  ")


def _row(partition: Partition, nodes: list[Node], kind: str) -> list[str]:
    counts = [sum(node.state in group for node in nodes) for group in _GROUPS]
    return [
        partition.name,
        *map(figure, (len(nodes), *counts)),
        figure(total(node.cpus_free for node in nodes)) if nodes else "",
        percent(load(nodes)) if nodes else "",
        percent(memory(nodes, kind)) if nodes else "",
        figure(partition.running_jobs),
        figure(partition.waiting_jobs),
    ]


def _limits(limits: Limits) -> Iterator[str]:
    for value, show, form in (
        (limits.time_seconds, duration, "up to {}"),
        (limits.default_time_seconds, duration, "{} by default"),
        (limits.min_nodes, _nodes, "at least {}"),
        (limits.nodes, _nodes, "{} a job"),
        (limits.cpus, _cpus, "{} a job"),
        (limits.cpus_per_node, _cpus, "{} a node"),
        (limits.memory_bytes, size, "{} a job"),
        (limits.memory_per_node_bytes, size, "{} a node"),
        (limits.memory_per_cpu_bytes, size, "{} a CPU"),
        (limits.running_jobs, _jobs, "{} at once"),
        (limits.running_jobs_per_user, _jobs, "{} at once a user"),
    ):
        if value is not None:
            yield form.format(show(value))
    if limits.qos:
        yield f"those of QOS {limits.qos}"
    for noun, names in (
        ("user", limits.users),
        ("group", limits.groups),
        ("account", limits.accounts),
    ):
        if names:
            listed = (
                words.count(len(names), noun) if len(names) > 4 else f"{noun} {'/'.join(names)}"
            )
            yield f"only for {listed}"


def _nodes(number: int) -> str:
    return words.count(number, "node")


def _cpus(number: int) -> str:
    return words.count(number, "CPU")


def _jobs(number: int) -> str:
    return words.count(number, "job")
