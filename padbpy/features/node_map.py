"""--node-map: asking the scheduler; then the map, its legend, trouble and the partitions."""

from __future__ import annotations

import pwd
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, get_args
from weakref import WeakKeyDictionary

from padbpy import hostlist
from padbpy.errors import PadbError, SchedulerError, UsageError
from padbpy.features import node_grid
from padbpy.features.metrics.node_map import of_node_map
from padbpy.features.mode import Question
from padbpy.features.node_grid import Cells, arranged, clamped, plain, wrapped
from padbpy.features.request import Request
from padbpy.managers import Managers, own_name
from padbpy.model.cluster import Cluster, Limits, Node, NodeState, Partition, PlacedJob
from padbpy.rmgr import ResourceManager
from padbpy.text import words
from padbpy.text.layout import cut, table
from padbpy.text.terminal import Styled

# For --watch: the manager that answered last, with all that it has cached, and the letters given.
_LAST: WeakKeyDictionary[Managers, tuple[ResourceManager, dict[str, str]]] = WeakKeyDictionary()
# The states that are counted as Used, Idle, Other and Out.
_GROUPS = (
    ("busy", "mixed", "draining"),
    ("idle",),
    ("reserved", "starting", "off"),
    ("drained", "down", "unknown"),
)
_PARTITION_STATES = {
    "closed": "accepts no new jobs",
    "stopped": "starts no jobs",
    "inactive": "accepts and starts no jobs",
    "routing": "passes jobs to other queues",
}
_MOST_NODE_LINES = 16
_MOST_REASONS = 10
_TROUBLE = ("down", "unknown", "drained", "draining")
_WORDS = {"mixed": "partly busy", "off": "powered off"}
_JOB_STATES = {"suspended": "suspended", "finished": "ending", "pending": "starting"}


class _Column(NamedTuple):
    title: str
    priority: int  # where room is short, the columns with the lowest go first
    right: bool = False
    most: int = 30


def ask(managers: Managers, request: Request) -> Cluster:
    last = _LAST.get(managers)
    asked = [last[0]] if last else managers.in_use()
    errors = []
    for manager in asked:
        try:
            found = manager.cluster()
        except SchedulerError as error:
            errors.append(error)
            continue
        if found is not None:
            if request.user and not last:
                _require_user(request.user, found)
            cluster = arranged(found, request.user or own_name(), last[1] if last else {})
            letters = {job.family: job.letter for job in cluster.jobs or () if job.letter}
            _LAST[managers] = manager, letters
            return replace(cluster, time=datetime.now().astimezone().isoformat(timespec="seconds"))
    if errors:
        raise errors[0]
    names = [m.name for m in asked if request.settings.rmgr or m.order <= ResourceManager.order]
    raise PadbError(
        f"padbpy cannot list the nodes under {names[0]}" if names else "no scheduler was detected",
        remedy="--node-map needs Slurm or PBS: put its commands on PATH, or set -Ormgr=",
    )


def _require_user(user: str, cluster: Cluster) -> None:
    """A PBS server may have users that this host lacks."""
    try:
        pwd.getpwnam(user)
    except (KeyError, ValueError):
        if all(job.owner != user for job in cluster.jobs or ()):
            raise UsageError(
                f"there is no user {user!r} on this host, and no job on the map is theirs",
                remedy="give -u one login name",
            ) from None


def lines(answer: Cluster, width: int) -> Iterator[str]:
    cells, width = Cells(answer), max(width, 20)
    yield from _headline(answer, width)
    for section in (
        _map(answer, cells, width),
        _legend(answer, cells, width),
        _trouble(answer.nodes, width),
        _partition_lines(answer, width),
        _missing(answer, width),
    ):
        if found := list(section):
            yield from ("", *found)


def _headline(cluster: Cluster, width: int) -> Iterator[str]:
    counts = Counter(node.state for node in cluster.nodes)
    states = [f"{counts[s]:,} {_WORDS.get(s, s)}" for s in get_args(NodeState) if counts[s]]
    title = f"{words.count(len(cluster.nodes), 'node')} ({cluster.rmgr})"
    yield from wrapped(f"{title}: {', '.join(states)}" if states else title, width)
    if cpus := _total(node.cpus for node in cluster.nodes):
        used = _figure(_total(node.cpus_allocated for node in cluster.nodes))
        free = _figure(_total(node.cpus_free for node in cluster.nodes))
        yield from wrapped(f"{words.count(cpus, 'CPU')}: {used} allocated, {free} free", width)


def _map(cluster: Cluster, cells: Cells, width: int) -> Iterator[str]:
    if len(cluster.nodes) > _MOST_NODE_LINES:
        yield from node_grid.lines(cluster.nodes, cells, width)
    elif cluster.nodes:
        yield from _node_lines(cluster, cells, width)
    used = dict(map(cells.of_node, cluster.nodes))
    if len(cluster.nodes) <= _MOST_NODE_LINES:  # where the states are spelt out
        used = {symbol: style for symbol, style in used.items() if symbol in "@&#+="}
    key = []
    for symbol, meaning in node_grid.MEANINGS.items():
        if symbol in used:
            text = cut(plain(meaning.format(user=cluster.user)), width - 2, fit=True)
            key.append(Styled((symbol, used[symbol]), " ", text))
    yield from _flowed(key, width)


def _node_lines(cluster: Cluster, cells: Cells, width: int) -> Iterator[str]:
    columns = (
        _Column("Node", 10, most=width // 2),
        _Column("State", 9),
        _Column("CPUs", 6, right=True),
        _Column("Load", 5, right=True),
        _Column("Memory", 3, right=True),
        _Column("Mem alloc", 2, right=True),
        _Column("Mem free", 1, right=True),
        _Column("Jobs", 7),
    )
    rows = []
    for node in cluster.nodes:
        placed = cells.jobs_on(node)
        jobs = [Styled(cells.of_job(job), f":{plain(_short(job.family))} ") for job in placed]
        if sum(map(len, jobs)) > width // 4:
            jobs = [node_grid.painted(sorted(map(cells.of_job, placed))), Styled(" ")]
        listed = Styled(*jobs, "(unknown)" * node.unlisted_jobs).parts
        listed = [part for part in listed if part[0]]
        if listed:
            listed[-1] = listed[-1][0].rstrip(), listed[-1][1]
        rows.append(
            [
                Styled(cells.of_node(node), " ", plain(node.name)),
                _WORDS.get(node.state, node.state),
                f"{_figure(node.cpus_allocated)}/{_figure(node.cpus)}",
                "?" if node.load is None else f"{clamped(node.load):.2f}",
                _size(node.memory_bytes),
                _size(node.memory_allocated_bytes),
                _size(node.memory_free_bytes),
                Styled(*listed),
            ]
        )
    yield from _fitted_table(columns, rows, width)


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
        _Column("Job", 10),
        _Column("User", 8, most=12),
        _Column("Name", 6, most=max(14, width // 6)),
        _Column(words.queue_title(cluster.rmgr), 1, most=12),
        _Column("Time", 4, right=True),
        _Column("Limit", 2, right=True),
        _Column("Nodes", 7, right=True),
        _Column("Hosts", 5),
    )
    rows = [_job_row(jobs, places[jobs[0].family], cells, width) for jobs in lettered]
    if rows:
        yield from _fitted_table(columns, rows, width)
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
    states = {_JOB_STATES.get(job.state or "") for job in jobs}
    return [
        Styled(cells.of_job(job), "* " if cells.is_own(job) else "  ", plain(name)),
        job.owner or "?",
        "?" if job.name is None else job.name,
        ",".join(dict.fromkeys(job.partition or "?" for job in jobs)),
        (len(states) == 1 and states.pop()) or _duration(job.elapsed_seconds),
        "" if job.time_limit_seconds is None else _duration(job.time_limit_seconds),
        _figure(len(names)),
        _hosts(names, max(12, width - 64)),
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
        where = _hosts([node.name for node in group], max(20, width // 3))
        where += f" ({len(group):,})" * (len(group) > 2)
        text = f"{where} {_WORDS.get(first.state, first.state)}: {cut(reason, 160, fit=True)}"
        start, *more = wrapped(text + f" ({signed})" * bool(signed), width - 2) or [""]
        yield Styled(node_grid.STATES[first.state], " ", start)
        yield from more
    if rest := sum(map(len, ordered[_MOST_REASONS:])):
        yield from wrapped(f"and {words.count(rest, 'more node')}: see --json for each", width)
    heavy = [n.name for n in nodes if n.load and n.cpus and n.load > 2 + clamped(n.cpus) * 1.5]
    if heavy:
        where = _hosts(heavy, max(20, width // 2))
        how_many = words.count(len(heavy), "node")
        yield from wrapped(f"Load far above the CPUs on {how_many}: {where}", width)


def _partition_lines(cluster: Cluster, width: int) -> Iterator[str]:
    if not cluster.partitions:
        return
    members: dict[str, list[Node]] = defaultdict(list)
    for node in cluster.nodes:
        for name in node.partitions or ():
            members[name].append(node)
    columns = (
        _Column(words.queue_title(cluster.rmgr), 20, most=max(9, width // 4)),
        _Column("Nodes", 10, right=True),
        _Column("Used", 7, right=True),
        _Column("Idle", 9, right=True),
        _Column("Other", 1, right=True),
        _Column("Out", 8, right=True),
        _Column("Free CPUs", 6, right=True),
        _Column("Load", 4, right=True),
        _Column("Mem", 3, right=True),
        _Column("Jobs", 2, right=True),
        _Column("Waiting", 5, right=True),
    )
    kind = node_grid.memory_kind(cluster.nodes)
    rows = [_partition_row(part, members[part.name], kind) for part in cluster.partitions]
    if all(row[4] == "0" for row in rows):
        rows = [[*row[:4], "", *row[5:]] for row in rows]
    yield from _fitted_table(columns, rows, width)
    yield "Limits"
    for partition in cluster.partitions:
        facts = [_PARTITION_STATES[partition.state]] if partition.state in _PARTITION_STATES else []
        facts += ["unknown"] if partition.limits is None else list(_limits(partition.limits))
        name = partition.name + " (default)" * partition.default
        yield from wrapped(f"{name}: {', '.join(facts) or 'none of its own'}", width, "  ")


def _partition_row(partition: Partition, nodes: list[Node], kind: str) -> list[str]:
    counts = [sum(node.state in group for node in nodes) for group in _GROUPS]
    return [
        partition.name,
        *map(_figure, (len(nodes), *counts)),
        _figure(_total(node.cpus_free for node in nodes)) if nodes else "",
        node_grid.percent(node_grid.load(nodes)) if nodes else "",
        node_grid.percent(node_grid.memory(nodes, kind)) if nodes else "",
        _figure(partition.running_jobs),
        _figure(partition.waiting_jobs),
    ]


def _limits(limits: Limits) -> Iterator[str]:
    nodes, cpus, jobs = (partial(words.count, noun=noun) for noun in ("node", "CPU", "job"))
    for value, show, template in (
        (limits.time_seconds, _duration, "up to {}"),
        (limits.default_time_seconds, _duration, "{} by default"),
        (limits.min_nodes, nodes, "at least {}"),
        (limits.nodes, nodes, "{} a job"),
        (limits.cpus, cpus, "{} a job"),
        (limits.cpus_per_node, cpus, "{} a node"),
        (limits.memory_bytes, _size, "{} a job"),
        (limits.memory_per_node_bytes, _size, "{} a node"),
        (limits.memory_per_cpu_bytes, _size, "{} a CPU"),
        (limits.running_jobs, jobs, "{} at once"),
        (limits.running_jobs_per_user, jobs, "{} at once a user"),
    ):
        if value is not None:
            yield template.format(show(value))
    if limits.qos:
        yield f"those of QOS {limits.qos}"
    allowed = {"user": limits.users, "group": limits.groups, "account": limits.accounts}
    for noun, names in allowed.items():
        if len(names) > 4:
            yield f"only for {words.count(len(names), noun)}"
        elif names:
            yield f"only for {noun} {'/'.join(names)}"


def _missing(cluster: Cluster, width: int) -> Iterator[str]:
    for gap in cluster.missing:
        yield from wrapped(f"Missing: {gap.reason}", width)
        yield from wrapped(words.sentence(gap.remedy or ""), width, "  ")


def _fitted_table(
    columns: Sequence[_Column], rows: Sequence[Sequence[str]], width: int
) -> Iterator[str]:
    """The last column is cut to fit. One with nothing known in it is left out."""
    rows = [[c if isinstance(c, Styled) else plain(c) for c in row] for row in rows]
    sizes = {
        index: max(len(column.title), *(min(column.most, len(row[index])) for row in rows))
        for index, column in enumerate(columns)
        if any(row[index] not in ("", "?") for row in rows)
    }
    last = len(columns) - 1

    def spare() -> int:
        return width + 2 - sum(2 + (min(s, 12) if i == last else s) for i, s in sizes.items())

    while len(sizes) > 2 and spare() < 0:
        del sizes[min(sizes, key=lambda index: columns[index].priority)]
    if sizes:
        last = max(sizes)
        sizes[last] = max(3, width - sum(s + 2 for i, s in sizes.items() if i != last))
        if columns[last].right:
            sizes[last] = max(len(columns[last].title), *(len(row[last]) for row in rows))
    titles: Sequence[str] = [Styled((column.title, "bold")) for column in columns]
    cells = [[cut(row[i], size, fit=True) for i, size in sizes.items()] for row in (titles, *rows)]
    align = "".join(">" if columns[index].right else "<" for index in sizes)
    return table(cells, align, join=Styled.joined)


def _flowed(items: Iterable[str], width: int) -> Iterator[str]:
    """As many whole items on each line as fit."""
    line = Styled()
    for item in items:
        if line and len(line) + 2 + len(item) > width:
            yield line
            line = Styled()
        line = Styled(line, "  " if line else "", item)
    if line:
        yield line


def _hosts(names: Sequence[str], size: int) -> str:
    text = plain(hostlist.compress(names[: 200 * max(size, 1)]))
    if len(text) <= size and len(names) <= 200 * size:
        return text
    start = text[: max(0, size - 5)].rpartition(",")[0] or plain(names[0] if names else "")
    return start + (",...]" if start.count("[") > start.count("]") else ",..." * (len(names) > 1))


def _size(number: int | None) -> str:
    return "?" if number is None else words.size(clamped(number))


def _duration(seconds: int | None) -> str:
    return "?" if seconds is None else words.duration(int(clamped(seconds)))


def _total(numbers: Iterable[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


def _figure(number: int | None) -> str:
    return "?" if number is None else f"{number:,}"


NODE_MAP = Question("node_map", "--node-map", "cluster", ask, lines, metrics=of_node_map)
