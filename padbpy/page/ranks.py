"""Where each rank is and what is known of it and its stacks, as tables for the page's scripts.

Like ranks share a text in each of a few columns: lines of fields, which control characters
separate. `printable` leaves none of those in a field.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import count, repeat
from operator import attrgetter
from typing import Any, Callable, NamedTuple

from padbpy import stacks
from padbpy.config.settings import Settings
from padbpy.features.usage.running_advice import rows_in_range
from padbpy.model.activity import Doing
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.queues import Message, Queues
from padbpy.model.ranks import Rank, RankGroup
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame
from padbpy.page import like, markup
from padbpy.report import evidence, groups, queues, symbols, tree
from padbpy.report.padb.stacks import for_python, library_frames
from padbpy.report.variables import variable_lines
from padbpy.runtimes import entry_name, is_own_code, is_runtime
from padbpy.runtimes.packages import origin
from padbpy.text import words
from padbpy.text.names import short
from padbpy.text.terminal import printable

Facts = Iterable[tuple[str, str]]  # a label and a value

_MOST_GROUPS = 8
_MOST_LINES = 100  # of one queue, or of a rank's communicators
_QUEUES = {"receives": "Receives", "sends": "Sends", "unexpected": "Unexpected"}
_FIELD = "\x1f"
_MANY_BRANCHES = 20
_CONTEXT = 2  # lines of source on each side of a frame's
_LETTERS = "ABCDEFGHIJ"  # page.css has a colour for each
_SUSPECTS = {"hung": "suspect", "slow": "slow suspect", "unknown": "possible suspect"}
_USAGE: dict[str, tuple[str, Callable[[Any], str]]] = {
    "CPU": ("cpus_busy", words.percent),
    "CPU time": ("cpu_seconds", words.cpu_time),
    "Memory": ("memory_bytes", words.size),
    "Peak": ("peak_memory_bytes", words.size),
    "On CPUs": ("cpu_ids", lru_cache(1024)(lambda ids: printable(ids) or "unknown")),
}
_DOING: dict[Doing, str] = {
    "busy": "at work",
    "computing": "computing",
    "io": "reading or writing",
    "sleeping": "in a timed sleep",
    "helper": "waiting for a helper",
    "blocked": "blocked",
    "uninterruptible": "in state D",
    "device": "waiting for a GPU",
    "stopped": "stopped",
    "crashed": "crashed",
    "starved": "getting no processor",
}


class Place(NamedTuple):
    what: str
    where: str = ""

    def __str__(self) -> str:
        return f"{self.what} {self.where}".strip()


_MISSING, _UNKNOWN = Place("missing"), Place("place unknown")


class Key(NamedTuple):
    """A line of the legend."""

    letter: str
    colour: str  # a class in page.css
    label: str
    ranks: list[int]


class Mark(NamedTuple):
    """Ranks that stand out all over the page."""

    name: str  # a class in page.css
    word: str
    look: str  # a shape in picture.js
    ranks: Collection[int]


def marks(diagnosis: Diagnosis | None, stragglers: Collection[int]) -> list[Mark]:
    found = [Mark("straggler", "straggler", "straggler", stragglers)]
    if diagnosis:
        look = diagnosis.verdict if diagnosis.verdict in _SUSPECTS else "unknown"
        found.insert(0, Mark("suspect", _SUSPECTS[look], look, diagnosis.suspects))
    return [mark for mark in found if mark.ranks]


class Places:
    """A place has one letter and one colour all over the page."""

    def __init__(self, snapshot: Snapshot, suspects: Collection[int]) -> None:
        self.of = dict.fromkeys(snapshot.numbers(), _MISSING)
        for group in snapshot.groups:
            self.of.update(dict.fromkeys(group.numbers, _place(group.first)))
        members: dict[Place, list[int]] = defaultdict(list)
        for number, place in self.of.items():
            members[place].append(number)

        real = [place for place in members if place not in (_MISSING, _UNKNOWN)]
        real.sort(key=lambda place: -len(members[place]))
        suspected = {self.of.get(number) for number in suspects}
        first = [place for place in real if place in suspected][: len(_LETTERS) // 2]
        lettered = set(list(dict.fromkeys(first + real))[: len(_LETTERS)])
        self.keys: list[Key] = []
        self.index: dict[Place, int] = {}  # into `keys`

        def add(letter: str, colour: str, label: str, places: list[Place]) -> None:
            if ranks := sorted(number for place in places for number in members.get(place, ())):
                self.index.update(dict.fromkeys(places, len(self.keys)))
                self.keys.append(Key(letter, colour, label, ranks))

        for letter, place in zip(_LETTERS, (place for place in real if place in lettered)):
            add(letter, f"place-{letter.lower()}", str(place), [place])
        rest = [place for place in real if place not in lettered]
        add("+", "place-other", words.count(len(rest), "other place"), rest)
        add("?", "place-unknown", str(_UNKNOWN), [_UNKNOWN])
        add("\N{MULTIPLICATION SIGN}", "place-missing", str(_MISSING), [_MISSING])


def _place(rank: Rank) -> Place:
    thread, activity = evidence.thread_of(rank), rank.activity
    call = thread.mpi_call if thread else rank.mpi_call
    where = evidence.site(thread).strip() if thread else ""
    if activity and activity.doing == "polling":
        return Place(
            f"polling {activity.detail or (call.name if call else 'for a message')}", where
        )
    if activity and activity.doing in _DOING:
        return Place(_DOING[activity.doing] + (f" in {call.name}" if call else ""), where)
    if call:
        return Place(call.name, where)
    if not thread or not thread.frames:
        return _UNKNOWN
    frame = stacks.own_frame(thread.frames) or thread.frames[0]
    return Place(short(frame.function or words.address(frame)), where if frame.line else "")


class Stacks:
    """Each distinct frame and stack once. A stack is a list of frames, the outermost first."""

    def __init__(self, snapshot: Snapshot, settings: Settings) -> None:
        self._snapshot, self._settings = snapshot, settings
        self._text: dict[str | None, dict[int, str]] = defaultdict(dict)
        for excerpt in snapshot.sources:
            self._text[excerpt.path].update(enumerate(excerpt.lines, excerpt.first_line))
        self._sources: dict[tuple[int, int, tuple[str, ...]], int] = {}
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        self.threads = tree.sort_threads(snapshot, settings.stack_strip_below)
        # For each of the snapshot's stacks: its number here, and whose it is if not the program's.
        self.numbers: dict[int, int] = {}
        self.owners: dict[int, str] = {}
        for group in snapshot.groups:
            main = stacks.main_stack(snapshot, group.first.rank)
            for index, thread in zip(group.stacks, group.first.threads or ()):
                if index not in self.numbers:
                    self.numbers[index] = self._number(thread.frames or (), main)
                    self.owners[index] = stacks.owner(thread) or ""

    def _number(self, frames: stacks.Stack, main: stacks.Stack) -> int:
        shown = stacks.from_main(frames[::-1], self._settings.stack_strip_below)
        shown = stacks.with_folders(for_python(shown, self._settings), main)
        return self._stacks.setdefault(tuple(map(self._frame, shown)), len(self._stacks))

    def tables(self) -> dict[str, object]:
        rows: list[list[object]] = []
        threads, groups = self.threads, self._snapshot.groups
        for title, some in (("", threads.main), ("other thread", threads.others)):
            self._add(rows, title, stacks.merge(some, fold=True), set(threads.matched))
        frames = [self._described(frame) for frame in self._frames]
        return {
            "tree": rows,
            "frames": frames,
            "stacks": list(self._stacks),
            "sources": list(self._sources),
            "groups": [sorted({self.numbers[stack] for stack in group.stacks}) for group in groups],
        }

    def _frame(self, frame: Frame) -> int:
        return self._frames.setdefault(frame, len(self._frames))

    def _add(
        self, rows: list[list[object]], title: str, root: stacks.Branch, matched: set[int]
    ) -> None:
        """A row comes after its parent's, and names its ranks only where they differ from those."""
        pending = [(child, -1, 0) for child in reversed(_ordered(root))]
        while pending:
            branch, parent, above = pending.pop()
            notes = [f"callers unknown: {why}" for why in sorted(branch.incomplete)]
            if parent < 0 and matched & branch.ranks:
                notes.append(symbols.matched_by_shape(matched & branch.ranks))
            assert branch.frame
            notes += variable_lines(branch, self._settings)
            ranks = "" if len(branch.ranks) == above else words.rank_set(branch.ranks)
            remark = (
                title * (parent < 0),
                ranks and tree.threads(branch),
                tree.repeats(branch),
                tree.folded(branch),
            )
            frame = self._frame(replace(stacks.unfolded(branch.frame), params=None, locals=None))
            own = [frame, ranks, len(branch.ranks)]
            rows.append([parent, *own, ", ".join(filter(None, remark)), [*map(printable, notes)]])
            children = _ordered(branch)
            shared = len(branch.ranks) if len(children) == 1 else 0
            pending += [(child, len(rows) - 1, shared) for child in reversed(children)]

    def _described(self, frame: Frame) -> list[object]:
        name = short(frame.function) if frame.function else f"?? in {words.address(frame)}"
        plain = not frame.function or not frame.library or entry_name(name) == name
        where = "" if plain else f"in {frame.library}"
        if frame.file and frame.line:
            where = f"at {frame.file}:{frame.line}"
        kind = "own" if is_own_code(frame) else "runtime" if is_runtime(frame.library) else ""
        if frame.language and origin(frame) in ("system", "library"):
            kind = "runtime"
        if hidden := stacks.hidden_by(frame):
            where += f" (and {library_frames([hidden])})"
        values = [*map(printable, _values(frame))]
        return [printable(name), printable(where), kind, self._source(frame), values]

    def _source(self, frame: Frame) -> int | None:
        """The number of (a first line, the frame's place among the lines, the lines)."""
        text, line = self._text.get(frame.path, {}), frame.line
        if line is None or line not in text:
            return None
        first = last = line
        while first > line - _CONTEXT and first - 1 in text:
            first -= 1
        while last < line + _CONTEXT and last + 1 in text:
            last += 1
        lines = tuple(printable(text[number]) for number in range(first, last + 1))
        return self._sources.setdefault((first, line - first, lines), len(self._sources))


def _ordered(branch: stacks.Branch) -> list[stacks.Branch]:
    """The rarest first, unless that would put the commonest out of sight."""
    children = branch.ordered()
    return children if len(children) <= _MANY_BRANCHES else children[-1:] + children[:-1]


def _values(frame: Frame) -> Iterator[str]:
    for variable in (*(frame.params or ()), *(frame.locals or ())):
        value = "<unknown>" if variable.value is None else variable.value
        yield f"{words.declaration(variable)} = {value}"


def tables(snapshot: Snapshot, places: Places, stacks: Stacks) -> dict[str, object]:
    # Which message such a sentence names may depend on their figures.
    table, numbers = snapshot.table.exact_where(_needs_a_sentence), list(places.of)
    lacking, (hosts, nodes) = _missing(snapshot), _hosts(snapshot, numbers)
    states, group_of = like.States(table), snapshot.group_of
    groups = dict(zip(snapshot.groups, count()))

    def column(facts: Callable[[Rank], Facts]) -> dict[str, object]:
        return states.column(lambda rank, _: facts_text(facts(rank)))

    return {
        "numbers": markup.runs(numbers),
        "hosts": [None if name is None else printable(name) for name in nodes],
        "hostOf": markup.runs([nodes[hosts[number]] for number in numbers]),
        "keys": [(key.letter, key.colour, printable(key.label)) for key in places.keys],
        "keyOf": markup.runs([places.index[place] for place in places.of.values()]),
        "collected": snapshot.collected,
        "missing": markup.column(map(lacking.get, numbers, repeat(""))),
        "usage": _usage(snapshot, numbers),
        **states.tables(numbers),
        # These are by state.
        "groupOf": markup.runs([groups[group_of[rank.rank]] for rank in table.examples]),
        "process": column(_process),
        "doing": column(_doing),
        "queues": column(lambda rank: _queues(rank.queues) if rank.queues else ()),
        "queuesTitle": queues.heading(table.of_each_library),
        "threads": states.column(lambda rank, first: _threads(rank, group_of[first], stacks)),
    }


def _missing(snapshot: Snapshot) -> dict[int, str]:
    lacking: dict[int, str] = {}
    for missing in snapshot.missing:
        why = (f"{missing.part}: " if missing.part else "") + missing.reason
        why += f". {words.sentence(missing.remedy)}." if missing.remedy else ""
        line = facts_text([("Missing", why)])
        for number in missing.ranks or ():
            lacking[number] = f"{lacking[number]}\n{line}" if number in lacking else line
    return lacking


def _hosts(
    snapshot: Snapshot, numbers: list[int]
) -> tuple[dict[int, str | None], dict[str | None, int]]:
    """Each rank's host, and each host's place on the map. Silent hosts have one too."""
    hosts: dict[int, str | None] = {}
    for missing in snapshot.missing:
        hosts.update((number, hosts.get(number) or missing.host) for number in missing.ranks or ())
    for ranks in snapshot.table.like:
        hosts.update(zip(ranks.numbers, (ranks.first.host, *ranks.hosts)))
    silent = {m.host for m in snapshot.missing if m.ranks is None and not m.part} - {None}
    used = silent.union(hosts.values())
    names = [*snapshot.job.hosts, *map(hosts.get, numbers), *sorted(map(str, silent))]
    return hosts, {
        name: i for i, name in enumerate(filter(used.__contains__, dict.fromkeys(names)))
    }


def facts_text(facts: Facts) -> str:
    return "\n".join([f"{label}{_FIELD}{printable(value)}" for label, value in facts])


def _process(rank: Rank) -> Facts:
    state = f", {words.STATES.get(rank.state, rank.state)}" if rank.state else ""
    yield "Process", f"pid {rank.pid}{state}"
    yield "Program", rank.exe or "unknown"


def _needs_a_sentence(rank: Rank) -> bool:
    activity = rank.activity
    return bool(activity and (activity.doing != "mpi" or activity.messages == "undelivered"))


def _doing(rank: Rank) -> Facts:
    if _needs_a_sentence(rank):
        yield "Doing", evidence.doing(rank)
    for line in queues.of_rank(rank):
        yield "Call", line


def _threads(rank: Rank, group: RankGroup, stacks: Stacks) -> str:
    """For each: its stack, its id, whose it is if not the program's, its state, what is lacking."""
    lines = []
    for index, (thread, stack) in enumerate(zip(rank.threads or (), group.stacks)):
        fields = (
            str(stacks.numbers[stack]),
            str(thread.tid),
            printable(stacks.owners[stack]) if index else "",
            printable(words.thread_state(thread)),
            printable(thread.incomplete or ""),
        )
        lines.append(_FIELD.join(fields))
    return "\n".join(lines)


def _process_groups(held: Queues) -> Facts:
    pending = groups.pending_on(held)
    listed = sorted(
        groups.of_rank(held), key=lambda one: (one[0].id not in pending, not one[1][1:])
    )
    for communicator, (issued, *history) in listed[:_MOST_GROUPS]:
        yield "Member of", f"{groups.describe(communicator)}, {issued}"
        yield from (("Latest", line.strip()) for line in history)
    if (left := len(listed) - _MOST_GROUPS) > 0:
        yield "Member of", f"and {left:,} more"
    for kind, label in _QUEUES.items():
        yield from _messages(label, kind, held.seen(kind), 0)
    if held.reason and not groups.all_counted(held):
        yield "Why", held.reason


def _queues(held: Queues) -> Facts:
    if groups.has_groups(held):
        yield from _process_groups(held)
        return
    totals = held.totals or {}
    for kind, label in _QUEUES.items():
        messages = getattr(held, kind)
        yield from _messages(label, kind, held.seen(kind), totals.get(kind, 0))
        if messages is None:
            yield label, "others unknown" if held.seen(kind) else "unknown"
        elif not (messages or totals.get(kind)):
            yield label, "none"
    if held.probes:
        yield from _messages("Probes", "probes", held.probes, totals.get("probes", 0))
    for kind in _QUEUES:
        if messages := getattr(held.collective, kind, None):
            yield from _messages("Collective", kind, messages, totals.get(f"collective.{kind}", 0))
    if held.reason:
        yield "Why", held.reason
    yield from _communicators(held)


def _communicators(held: Queues) -> Facts:
    totals = held.totals or {}
    known = (held.communicators or ())[:_MOST_LINES]
    if held.communicators is None:
        yield "Member of", "unknown"
    for communicator in known:
        yield "Member of", queues.describe_communicator(communicator)
    total = max(totals.get("communicators", 0), len(held.communicators or ()))
    if total > len(known):
        yield "Member of", f"and {total - len(known):,} more"


def _messages(label: str, kind: str, messages: tuple[Message, ...], total: int) -> Facts:
    shown = messages[:_MOST_LINES]
    for message in shown:
        yield label, queues.describe_message(kind, message)
    if left := max(total, len(messages)) - len(shown):
        yield label, f"and {left:,} more"


def _usage(snapshot: Snapshot, numbers: list[int]) -> list[tuple[str, dict[str, object]]]:
    """For each label, every rank's value. Like ranks seldom share these."""
    launch = snapshot.launch.id if snapshot.launch else ""
    own = (one for one in (snapshot.usage.launches if snapshot.usage else ()) if one.id == launch)
    if not (rows := [row for one in own for row in rows_in_range(one.ranks)]):
        return []
    places = dict(zip(map(attrgetter("rank"), rows), count()))
    order = list(map(places.get, numbers, repeat(-1)))
    columns = zip(*map(attrgetter(*(name for name, _ in _USAGE.values())), rows))
    found = []
    for (label, (_, worded)), values in zip(_USAGE.items(), columns):
        texts = ["unknown" if value is None else worded(value) for value in values] + [""]
        found.append((label, markup.coded(map(texts.__getitem__, order))))
    return found
