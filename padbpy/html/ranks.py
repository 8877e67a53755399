"""What is known of each rank, for map.js and rank.js.

A rank has a text in each of a few columns: lines of fields, which control characters separate.
`printable` leaves none of those in a field.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Callable

from padbpy.analysis.usage import credible
from padbpy.html import packing
from padbpy.html.places import Places
from padbpy.html.stacks import Stacks
from padbpy.model.queues import Communicator, Message, Queues
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.usage import RankUsage
from padbpy.views import calls, evidence, queues, words
from padbpy.views.terminal import printable
from padbpy.views.usage_advice import percent
from padbpy.views.usage_tables import cpu_time

Facts = Iterable[tuple[str, str]]  # a label and a value

_MOST_LINES = 100  # of one queue, or of a rank's communicators
_QUEUES = {"receives": "Receives", "sends": "Sends", "unexpected": "Unexpected"}
_FIELD = "\x1f"


def tables(
    snapshot: Snapshot, places: Places, stacks: Stacks, suspects: Collection[int]
) -> dict[str, object]:
    seen, numbers = {rank.rank: rank for rank in snapshot.ranks}, list(places.of)
    lacking: dict[int, list[tuple[str, str]]] = defaultdict(list)
    hosts: dict[int, str | None] = {}
    for one in snapshot.missing:
        why = (f"{one.part}: " if one.part else "") + one.reason
        why += f". {words.sentence(one.remedy)}." if one.remedy else ""
        for number in one.ranks or ():
            lacking[number].append(("Missing", why))
            hosts[number] = hosts.get(number) or one.host
    hosts.update((rank.rank, rank.host) for rank in snapshot.ranks)
    silent = {one.host for one in snapshot.missing if one.ranks is None and not one.part} - {None}
    used = silent.union(hosts.values())
    names = [*snapshot.job.hosts, *map(hosts.get, numbers), *sorted(map(str, silent))]
    nodes = {name: index for index, name in enumerate(dict.fromkeys(n for n in names if n in used))}
    usage = credible(snapshot.usage).by_rank() if snapshot.usage else {}
    launch = snapshot.launch.id if snapshot.launch else ""

    def column(facts: Callable[[Rank], Facts]) -> dict[str, object]:
        return packing.column(_text(facts(seen[n])) if n in seen else "" for n in numbers)

    suspected = set(suspects)
    return {
        "numbers": packing.runs(numbers),
        "hosts": [None if name is None else printable(name) for name in nodes],
        "hostOf": packing.runs([nodes[hosts[number]] for number in numbers]),
        "keys": [(key.letter, key.colour, printable(key.label)) for key in places.keys],
        "keyOf": packing.runs([places.index[place] for place in places.of.values()]),
        "suspect": packing.runs([int(number in suspected) for number in numbers]),
        "collected": snapshot.collected,
        "missing": packing.column(_text(lacking.get(number, ())) for number in numbers),
        "process": column(_process),
        "doing": column(_doing),
        "queues": column(lambda rank: _queues(rank.queues) if rank.queues else ()),
        "usage": column(lambda rank: _usage(usage.get((launch, rank.rank)))),
        "threads": packing.column(_threads(seen[n], stacks) if n in seen else "" for n in numbers),
    }


def _text(facts: Facts) -> str:
    return "\n".join([f"{label}{_FIELD}{printable(value)}" for label, value in facts])


def _process(rank: Rank) -> Facts:
    state = f", {words.STATES.get(rank.state, rank.state)}" if rank.state else ""
    yield "Process", f"pid {rank.pid}{state}"
    yield "Program", rank.exe or "unknown"


def _doing(rank: Rank) -> Facts:
    activity = rank.activity
    if activity and (activity.doing != "mpi" or activity.messages == "undelivered"):
        yield "Doing", evidence.doing(rank)
    for line in calls.of_rank(rank):
        yield "Call", line


def _threads(rank: Rank, stacks: Stacks) -> str:
    """For each: its stack, its id, whether it is the MPI library's, its state, what is lacking."""
    lines = []
    for index, thread in enumerate(rank.threads or ()):
        state = words.STATES.get(thread.state or "", "in an unknown state")
        fields = (
            str(stacks.number(thread)),
            str(thread.tid),
            "library" if index and stacks.is_background(thread) else "",
            printable(state + words.wait(thread.wait) if thread.wait else state),
            printable(thread.incomplete or ""),
        )
        lines.append(_FIELD.join(fields))
    return "\n".join(lines)


def _queues(held: Queues) -> Facts:
    totals = held.totals or {}
    for kind, label in _QUEUES.items():
        messages = getattr(held, kind)
        if messages is None or not (messages or totals.get(kind)):
            yield label, "unknown" if messages is None else "none"
        else:
            yield from _messages(label, kind, messages, totals.get(kind, 0))
    if held.probes:
        yield from _messages("Probes", "probes", held.probes, totals.get("probes", 0))
    for kind in _QUEUES:
        if messages := getattr(held.collective, kind, None):
            yield from _messages("Collective", kind, messages, totals.get(f"collective.{kind}", 0))
    if held.reason:
        yield "Why", held.reason
    known = (held.communicators or ())[:_MOST_LINES]
    if held.communicators is None:
        yield "Member of", "unknown"
    for one in known:
        yield "Member of", _communicator(one)
    total = max(totals.get("communicators", 0), len(held.communicators or ()))
    if total > len(known):
        yield "Member of", f"and {total - len(known):,} more"


def _messages(
    label: str, kind: str, messages: tuple[Message, ...], total: int
) -> Iterator[tuple[str, str]]:
    shown = messages[:_MOST_LINES]
    for message in shown:
        yield label, queues.describe(kind, message)
    if left := max(total, len(messages)) - len(shown):
        yield label, f"and {left:,} more"


def _communicator(one: Communicator) -> str:
    text = f"{one.name}: size {'unknown' if one.size is None else one.size}"
    if one.members is not None:
        text += f", world ranks {words.cut_ranges(one.members, None)}"
    if one.remote_members is not None:
        text += f", remote group {words.cut_ranges(one.remote_members, None)}"
    return text


def _usage(one: RankUsage | None) -> Facts:
    if one is None:
        return
    yield "CPU", "unknown" if one.cpus_busy is None else percent(one.cpus_busy, 1)
    yield "CPU time", "unknown" if one.cpu_seconds is None else cpu_time(one.cpu_seconds)
    for label, size in (("Memory", one.memory_bytes), ("Peak", one.peak_memory_bytes)):
        yield label, "unknown" if size is None else words.size(size)
    yield "On CPUs", one.cpu_ids or "unknown"
