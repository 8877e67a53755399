"""Which ranks moved between two snapshots of a launch, and which did not."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Union

from padbpy.model.activity import Activity, Doing
from padbpy.model.queues import Message, MpiCall, Queues
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.model.text import MASKED, REDACTED, Code, Label, Name
from padbpy.stacks import Stack, own_frame, up_to_runtime

Kind = Literal["place", "caller", "threads", "argument", "queue", "variable"]

HIDDEN = re.compile(f"{MASKED}|{REDACTED}")
_ARGUMENTS = ("communicator", "peer", "tag", "root", "bytes", "send_peer", "send_tag")
_QUEUES = ("receives", "sends", "unexpected")
_FIELDS = ("communicator_id", "communicator", "peer", "tag", "bytes")
# A pointer that was never set may lead into memory that a library keeps changing.
_POINTED_AT = re.compile(
    r"(0x[0-9a-f]+)(?: <[^>]*>)? (?:[LuU]?\"(?:\\.|[^\"\\])*\"?|'(?:\\.|[^'\\])*'?"
    r"| ?<(?:repeats|incomplete)[^>]*>?|, (?=[\"'<])|\.\.\.)+"
)
# So may a container before its constructor has run, and MPI writes to its own objects.
_DOUBTFUL = re.compile(r"std::|MPI_SOURCE|<(error|optimized|unavailable|synthetic)")
_MPI_TYPE = re.compile(r"\bo?mpi_", re.IGNORECASE)


class Change(NamedTuple):
    kind: Kind
    name: str | None = None
    old: str | None = None
    new: str | None = None


def of_calls(old: MpiCall | None, new: MpiCall | None) -> Change | None:
    if old is None or new is None or old.name != new.name:
        return None
    for name in (*_ARGUMENTS, "communicator_id"):
        before, after = getattr(old, name), getattr(new, name)
        if before != after and before is not None and after is not None:
            return Change("argument", name, str(before), str(after))
    return None


def of_queues(old: Queues | None, new: Queues | None) -> Change | None:
    if old is None or new is None or old == new:
        return None
    for prefix, one, other in (("", old, new), ("collective.", old.collective, new.collective)):
        for queue in _QUEUES:
            before, after = getattr(one, queue, None), getattr(other, queue, None)
            if before is None or after is None:
                continue
            name = prefix + queue
            was = (old.totals or {}).get(name, len(before))
            now = (new.totals or {}).get(name, len(after))
            if was != now:
                return Change("queue", name, str(was), str(now))
            if len(before) == len(after) and before != after and _differ(before, after):
                return Change("queue", name)
    return None


def of_variables(old: Sequence[Frame], new: Sequence[Frame]) -> Change | None:
    """Of frames that are at the same places. A number says more than an address or an array."""
    changes = [one for pair in zip(old, new) for one in _changed(*pair)]
    return min(changes, key=lambda one: not (one.new or "").lstrip("-").isdigit(), default=None)


def _differ(old: Sequence[Message], new: Sequence[Message]) -> bool:
    known = [f for f in _FIELDS if all(getattr(one, f) is not None for one in (*old, *new))]
    before, after = (
        Counter(tuple(getattr(one, field) for field in known) for one in queue)
        for queue in (old, new)
    )
    return before != after


def _changed(old: Frame, new: Frame) -> Iterator[Change]:
    for before, after in ((old.params, new.params), (old.locals, new.locals)):
        # Nested blocks may reuse a name, so only whole lists can be paired.
        if not before or not after or [v.name for v in before] != [v.name for v in after]:
            continue
        for one, other in zip(before, after):
            was, now = _own_value(one), _own_value(other)
            if was is None or now is None or _may_be(was, now) or _may_be(now, was):
                continue
            cut = any((v.value or "").endswith("...") for v in (one, other))
            length = min(len(was), len(now)) - len("...")
            if not (cut and was[:length] == now[:length]):
                yield Change("variable", one.name, was, now)


def _may_be(shown: str, other: str) -> bool:
    """Whether two values are equal, if what is masked or redacted in the first can be anything."""
    first, *rest = HIDDEN.split(shown)
    if not rest:
        return shown == other
    # The cut of a long value comes before masking, so the two may end in different places.
    place = len(first) if other.startswith(first) else -1
    for piece in rest:
        if place >= 0 and not piece.endswith("..."):
            found = other.find(piece, place)
            place = found + len(piece) if found >= 0 else -1
    return place >= 0


def _own_value(variable: Variable) -> str | None:
    value, kind = variable.value, variable.type or ""
    if value is None or _MPI_TYPE.search(kind) or "std::" in kind:
        return None
    value = _POINTED_AT.sub(r"\1", value.replace(" <environment>", ""))
    return None if _DOUBTFUL.search(value) else value


_LINES_OF_A_LOOP = 10


@dataclass(frozen=True)
class Place:
    """The innermost frame of the program's own, and the library function that it has called."""

    function: Label | None
    file: Name | None
    line: int | None
    library: Label | None
    offset: int | None = None  # where there is no function name
    call: Label | None = None


@dataclass(frozen=True, eq=False)
class Position:
    frames: Stack  # outermost first, as far as the program's own go
    place: Place
    callee: Frame | None  # the library function that they are in, without a line
    whole: bool  # it has its outermost frames
    has_lines: bool
    raw_python: bool  # the interpreter's C frames stand where Python's would
    python: bool


class Positions:
    """Ranks share their stacks, so each is worked out once."""

    def __init__(self) -> None:
        self._by_identity: dict[tuple[int, str | None, bool], Position | None] = {}
        self._by_value: dict[tuple[Stack, str | None, bool], Position | None] = {}

    def of(self, thread: Thread) -> Position | None:
        """None if it shows nothing of the program, as with MPI's own threads."""
        call, whole = thread.mpi_call.name if thread.mpi_call else None, not thread.incomplete
        key = (id(thread.frames), call, whole)
        if key not in self._by_identity:
            value = (thread.frames or (), call, whole)
            if value not in self._by_value:
                self._by_value[value] = _position(*value)
            self._by_identity[key] = self._by_value[value]
        return self._by_identity[key]


def comparable(old: Position, new: Position) -> bool:
    return not ((old.raw_python and new.python) or (old.python and new.raw_python))


def difference(old: Position, new: Position, polling: bool) -> Change | None:
    """`polling`: both times, the thread was going round a loop that only tests for a message."""
    before, after = old.frames, new.frames
    if not (old.whole and new.whole):
        depth = min(len(before), len(after))
        before, after = before[-depth:], after[-depth:]
    pairs = list(zip(before, after))
    fork = next((index for index, pair in enumerate(pairs) if not _same(*pair)), None)
    if polling and (fork is None or _near(*pairs[fork])):
        # The function that holds the loop may count its turns.
        outer = len(pairs) - 1 if fork is None else fork
        return of_variables(before[:outer], after[:outer])
    if not _same(before[-1], after[-1]) or not _same_callee(old.callee, new.callee):
        return Change("place")
    if fork is not None:
        return Change("caller", None, *map(_label, pairs[fork]))
    if len(before) != len(after):
        return Change("caller")
    return of_variables(before, after)


def _position(innermost_first: Stack, call: str | None, whole: bool) -> Position | None:
    frames = up_to_runtime(innermost_first[::-1], call)
    own = [index for index, frame in enumerate(frames) if own_frame([frame])]
    if not own:
        return None
    frames, within = frames[: own[-1] + 1], frames[own[-1] + 1 :]
    shown = own_frame(frames[::-1]) or frames[-1]
    callee = Frame(within[0].function, None, None, within[0].library) if within else None
    called = (callee.function or callee.library) if callee else None
    return Position(
        frames,
        Place(shown.function, shown.file, shown.line, shown.library, shown.offset, called),
        callee,
        whole,
        has_lines=shown.line is not None,
        raw_python=any((frame.function or "").startswith("_PyEval_") for frame in innermost_first),
        python=any(frame.language == "python" for frame in frames),
    )


def _same(old: Frame, new: Frame) -> bool:
    """One look may have had no time or memory to read names and lines."""
    pairs = (
        (old.function, new.function),
        (old.file, new.file),
        (old.line, new.line),
        (old.offset, new.offset),
    )
    return old.library == new.library and all(a == b or None in (a, b) for a, b in pairs)


def _same_callee(old: Frame | None, new: Frame | None) -> bool:
    return _same(old, new) if old and new else old is new


def _near(old: Frame, new: Frame) -> bool:
    if (old.function, old.file, old.library) != (new.function, new.file, new.library):
        return False
    return abs((old.line or 0) - (new.line or 0)) <= _LINES_OF_A_LOOP


def _label(frame: Frame) -> str:
    name = frame.function or f"{frame.library or 'unknown code'}+{frame.offset or 0:#x}"
    return f"{name} at {frame.file}:{frame.line}" if frame.file and frame.line else name


Reason = Literal["only_old", "only_new", "in_neither", "no_stack", "other_process"]
Watched = Union[Doing, Literal["messaging"]]
AT_WORK: tuple[Watched, ...] = ("messaging", "busy", "computing", "io", "helper")


@dataclass(frozen=True)
class Move:
    ranks: tuple[int, ...]
    old: Place
    new: Place
    change: Kind  # the plainest sign of it; there may be others
    name: Label | None = None  # of the argument, queue or variable
    # For the first of the ranks: the values, the lengths of the queue, or the callers.
    old_value: Code | None = None
    new_value: Code | None = None
    other_thread: bool = False  # the main thread shows no change, and the places are another's


@dataclass(frozen=True)
class Stay:
    ranks: tuple[int, ...]
    place: Place
    # What they did while each snapshot watched them; None if it did not.
    old_activity: Watched | None
    new_activity: Watched | None


@dataclass(frozen=True)
class Uncompared:
    ranks: tuple[int, ...]
    reason: Reason


@dataclass(frozen=True)
class Comparison:
    moved: tuple[int, ...]
    unmoved: tuple[int, ...]  # nothing differs, which a loop can also bring about
    # The smallest groups first.
    moves: tuple[Move, ...]
    stays: tuple[Stay, ...]
    uncompared: tuple[Uncompared, ...]
    hidden_values: bool = False  # some were masked or redacted, and may have changed


class _Finding(NamedTuple):
    old: Position
    new: Position
    change: Change | None
    other_thread: bool = False


def compare(old: Snapshot, new: Snapshot) -> Comparison:
    before, after = ({rank.rank: rank for rank in one.ranks} for one in (old, new))
    judge = _Judge()
    moves: dict[tuple[object, ...], tuple[_Finding, Change, list[int]]] = {}
    stays: dict[tuple[Place, Watched | None, Watched | None], list[int]] = defaultdict(list)
    apart: dict[Reason, list[int]] = defaultdict(list)
    for number in sorted({*old.numbers(), *new.numbers()}):
        was, now = before.get(number), after.get(number)
        if was is None or now is None:
            apart["only_old" if was else "only_new" if now else "in_neither"].append(number)
        elif (was.host, was.pid) != (now.host, now.pid):
            apart["other_process"].append(number)
        elif (found := judge.rank(was, now)) is None:
            apart["no_stack"].append(number)
        elif change := found.change:
            key = (found.old.place, found.new.place, change.kind, change.name, found.other_thread)
            moves.setdefault(key, (found, change, []))[2].append(number)
        else:
            stays[found.new.place, _watched(was.activity), _watched(now.activity)].append(number)
    moved = [
        Move(tuple(ranks), found.old.place, found.new.place, *change, found.other_thread)
        for found, change, ranks in moves.values()
    ]
    unmoved = [Stay(tuple(ranks), *key) for key, ranks in stays.items()]
    return Comparison(
        tuple(sorted(rank for group in moved for rank in group.ranks)),
        tuple(sorted(rank for group in unmoved for rank in group.ranks)),
        tuple(sorted(moved, key=lambda group: len(group.ranks))),
        tuple(sorted(unmoved, key=lambda group: len(group.ranks))),
        tuple(Uncompared(tuple(ranks), reason) for reason, ranks in apart.items()),
        _hides_values(old) or _hides_values(new),
    )


def _hides_values(snapshot: Snapshot) -> bool:
    stacks = {id(one.frames): one.frames for rank in snapshot.ranks for one in rank.threads or ()}
    return any(
        HIDDEN.search(variable.value or "")
        for frames in stacks.values()
        for frame in frames or ()
        for variable in (*(frame.params or ()), *(frame.locals or ()))
    )


class _Judge:
    def __init__(self) -> None:
        self._position = Positions().of
        self._difference = cache(difference)

    def rank(self, old: Rank, new: Rank) -> _Finding | None:
        """None if the main thread's place is not known both times."""
        if not old.threads or not new.threads or old.threads[0].tid != new.threads[0].tid:
            return None
        polling = _polling_thread(old)
        if polling is not None and polling != _polling_thread(new):
            polling = None
        main = self._thread(old.threads[0], new.threads[0], polling)
        if main is None or main.change:
            return main
        earlier = {thread.tid: thread for thread in old.threads[1:]}
        unpaired = []
        for thread in new.threads[1:]:
            was = earlier.pop(thread.tid, None)
            if was is None:
                unpaired.append(thread)
            elif self._is_programs(thread, new) or self._is_programs(was, old):
                found = self._thread(was, thread, polling)
                if found and found.change:
                    return found._replace(other_thread=True)
        # -Othread-id leaves a snapshot with one thread.
        if len(old.threads) > 1 and len(new.threads) > 1:
            for thread in (*unpaired, *earlier.values()):
                if self._is_programs(thread, new):
                    return main._replace(change=Change("threads"))
        change = of_queues(old.queues, new.queues)
        return main._replace(change=change) if change else main

    def _thread(self, old: Thread, new: Thread, polling: int | None) -> _Finding | None:
        was, now = self._position(old), self._position(new)
        if was is None or now is None or not comparable(was, now):
            return None
        change = self._difference(was, now, polling == new.tid)
        if polling != new.tid and (change is None or change.kind == "variable"):
            change = of_calls(old.mpi_call, new.mpi_call) or change
        return _Finding(was, now, change)

    def _is_programs(self, thread: Thread, rank: Rank) -> bool:
        """Libraries that padbpy has never heard of keep threads of their own too."""
        position = self._position(thread)
        if position is None:
            return False
        program = (rank.exe or "").rpartition("/")[2]
        return position.has_lines or any(frame.library == program for frame in position.frames)


def _polling_thread(rank: Rank) -> int | None:
    activity, threads = rank.activity, rank.threads or ()
    if activity and _watched(activity) == "polling" and 0 <= activity.thread < len(threads):
        return threads[activity.thread].tid
    return None


def _watched(activity: Activity | None) -> Watched | None:
    if activity is None:
        return None
    return "messaging" if activity.messages == "moved" else activity.doing
