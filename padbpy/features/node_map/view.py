"""--node-map: the cluster, a cell for each node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import get_args

from padbpy.features.node_map import grid
from padbpy.features.node_map.grid import (
    MEANINGS,
    STATES,
    Cells,
    Column,
    bounded,
    duration,
    figure,
    fitted_table,
    flowed,
    hosts,
    load,
    memory,
    memory_kind,
    painted,
    percent,
    plain,
    size,
    total,
    wrapped,
)
from padbpy.model.cluster import Cluster, Limits, Node, NodeState, Partition, PlacedJob
from padbpy.text import words
from padbpy.text.layout import cut
from padbpy.text.terminal import Styled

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


def partition_lines(cluster: Cluster, width: int) -> Iterator[str]:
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
    yield from fitted_table(columns, rows, width)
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


_MOST_NODE_LINES = 16
_MOST_REASONS = 10
_TROUBLE = ("down", "unknown", "drained", "draining")
_WORDS = {"mixed": "partly busy", "off": "powered off"}
_JOB_STATES = {"suspended": "suspended", "finished": "ending", "pending": "starting"}


def lines(answer: Cluster, width: int) -> Iterator[str]:
    cells, width = Cells(answer), max(width, 20)
    yield from _headline(answer, width)
    for section in (
        _map(answer, cells, width),
        _legend(answer, cells, width),
        _trouble(answer.nodes, width),
        partition_lines(answer, width),
        _missing(answer, width),
    ):
        if found := list(section):
            yield from ("", *found)


def _headline(cluster: Cluster, width: int) -> Iterator[str]:
    counts = Counter(node.state for node in cluster.nodes)
    states = [f"{counts[s]:,} {_WORDS.get(s, s)}" for s in get_args(NodeState) if counts[s]]
    title = f"{words.count(len(cluster.nodes), 'node')} ({cluster.rmgr})"
    yield from wrapped(f"{title}: {', '.join(states)}" if states else title, width)
    if cpus := total(node.cpus for node in cluster.nodes):
        used = figure(total(node.cpus_allocated for node in cluster.nodes))
        free = figure(total(node.cpus_free for node in cluster.nodes))
        yield from wrapped(f"{words.count(cpus, 'CPU')}: {used} allocated, {free} free", width)


def _map(cluster: Cluster, cells: Cells, width: int) -> Iterator[str]:
    if len(cluster.nodes) > _MOST_NODE_LINES:
        yield from grid.lines(cluster.nodes, cells, width)
    elif cluster.nodes:
        yield from _node_lines(cluster, cells, width)
    used = dict(map(cells.of_node, cluster.nodes))
    if len(cluster.nodes) <= _MOST_NODE_LINES:  # where the states are spelt out
        used = {symbol: style for symbol, style in used.items() if symbol in "@&#+="}
    key = (
        Styled(
            (symbol, used[symbol]),
            " ",
            cut(plain(text.format(user=cluster.user)), width - 2, fit=True),
        )
        for symbol, text in MEANINGS.items()
        if symbol in used
    )
    yield from flowed(key, width)


def _node_lines(cluster: Cluster, cells: Cells, width: int) -> Iterator[str]:
    columns = (
        Column("Node", 10, most=width // 2),
        Column("State", 9),
        Column("CPUs", 6, right=True),
        Column("Load", 5, right=True),
        Column("Memory", 3, right=True),
        Column("Mem alloc", 2, right=True),
        Column("Mem free", 1, right=True),
        Column("Jobs", 7),
    )
    rows = []
    for node in cluster.nodes:
        jobs = [
            Styled(cells.of_job(j), f":{plain(_short(j.family))} ") for j in cells.jobs_on(node)
        ]
        if sum(map(len, jobs)) > width // 4:
            jobs = [painted(sorted(map(cells.of_job, cells.jobs_on(node)))), Styled(" ")]
        listed = Styled(*jobs, "(unknown)" * node.unlisted_jobs).parts
        listed = [part for part in listed if part[0]]
        if listed:
            listed[-1] = listed[-1][0].rstrip(), listed[-1][1]
        rows.append(
            [
                Styled(cells.of_node(node), " ", plain(node.name)),
                _WORDS.get(node.state, node.state),
                f"{figure(node.cpus_allocated)}/{figure(node.cpus)}",
                "?" if node.load is None else f"{bounded(node.load):.2f}",
                size(node.memory_bytes),
                size(node.memory_allocated_bytes),
                size(node.memory_free_bytes),
                Styled(*listed),
            ]
        )
    yield from fitted_table(columns, rows, width)


def _short(job_id: str) -> str:
    return job_id.partition(".")[0]


def _legend(cluster: Cluster, cells: Cells, width: int) -> Iterator[str]:
    families: dict[str, list[PlacedJob]] = defaultdict(list)
    for job in cluster.jobs or ():
        families[job.family].append(job)
    places: dict[str, list[str]] = defaultdict(list)
    for node in cluster.nodes:
        for job in cells.jobs_on(node):
            places[job.family].append(node.name)
    lettered = [jobs for jobs in families.values() if cells.of_job(jobs[0])[0].isalpha()]
    lettered.sort(key=lambda jobs: jobs[0].letter or "")
    columns = (
        Column("Job", 10),
        Column("User", 8, most=12),
        Column("Name", 6, most=max(14, width // 6)),
        Column("Queue" if cluster.rmgr == "pbs" else "Partition", 1, most=12),
        Column("Time", 4, right=True),
        Column("Limit", 2, right=True),
        Column("Nodes", 7, right=True),
        Column("Hosts", 5),
    )
    rows = [_job_row(jobs, places[jobs[0].family], cells, width) for jobs in lettered]
    if rows:
        yield from fitted_table(columns, rows, width)
    if any(cells.is_own(jobs[0]) for jobs in lettered):
        yield from wrapped(f"* {cluster.user}'s jobs, in capitals", width)
    rest = [job for job in cluster.jobs or () if not cells.of_job(job)[0].isalpha()]
    if rest:
        own = sum(map(cells.is_own, rest))
        whose = f", {own:,} of them {cluster.user}'s" if own else ""
        yield from wrapped(f"No letter is left for {words.count(len(rest), 'job')}{whose}", width)


def _job_row(jobs: list[PlacedJob], names: list[str], cells: Cells, width: int) -> list[str]:
    job = max(jobs, key=lambda job: job.elapsed_seconds or 0)
    name = _short(job.id) if len(jobs) == 1 else f"{_short(job.family)} x{len(jobs)}"
    states = {_JOB_STATES.get(one.state or "") for one in jobs}
    return [
        Styled(cells.of_job(job), "* " if cells.is_own(job) else "  ", plain(name)),
        job.owner or "?",
        "?" if job.name is None else job.name,
        ",".join(dict.fromkeys(one.partition or "?" for one in jobs)),
        (len(states) == 1 and states.pop()) or duration(job.elapsed_seconds),
        "" if job.time_limit_seconds is None else duration(job.time_limit_seconds),
        figure(len(names)),
        hosts(names, max(12, width - 64)),
    ]


def _trouble(nodes: tuple[Node, ...], width: int) -> Iterator[str]:
    groups: dict[tuple[str, str | None], list[Node]] = defaultdict(list)
    for node in nodes:
        if node.state in _TROUBLE or node.reason:
            groups[node.state, node.reason].append(node)
    ordered = sorted(groups.values(), key=len, reverse=True)
    for group in ordered[:_MOST_REASONS]:
        first = group[0]
        silent = f"the scheduler says {first.scheduler_state}"
        reason = first.reason or (silent if first.state == "unknown" else "no reason given")
        signatures = {(node.reason_by, (node.reason_time or "")[:16]) for node in group}
        signed = " ".join(filter(None, signatures.pop())) if len(signatures) == 1 else ""
        where = hosts([node.name for node in group], max(20, width // 3))
        where += f" ({len(group):,})" * (len(group) > 2)
        text = f"{where} {_WORDS.get(first.state, first.state)}: {cut(reason, 160, fit=True)}"
        start, *more = wrapped(text + f" ({signed})" * bool(signed), width - 2) or [""]
        yield Styled(STATES[first.state], " ", start)
        yield from more
    if rest := sum(map(len, ordered[_MOST_REASONS:])):
        yield from wrapped(f"and {words.count(rest, 'more node')}: see --json for each", width)
    heavy = [n.name for n in nodes if n.load and n.cpus and n.load > 2 + bounded(n.cpus) * 1.5]
    if heavy:
        where = hosts(heavy, max(20, width // 2))
        yield from wrapped(
            f"Load far above the CPUs on {words.count(len(heavy), 'node')}: {where}", width
        )


def _missing(cluster: Cluster, width: int) -> Iterator[str]:
    for gap in cluster.missing:
        yield from wrapped(f"Missing: {gap.reason}", width)
        yield from wrapped(words.sentence(gap.remedy or ""), width, "  ")
