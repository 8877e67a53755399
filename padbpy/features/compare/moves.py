"""Which ranks moved between two snapshots of a launch, and which did not."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Callable, Literal, NamedTuple, Optional, Union

from padbpy.lazy import dataclass
from padbpy.model.activity import Activity, Doing
from padbpy.model.queues import Message, MpiCall, Queues
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.model.text import MASKED, REDACTED, Code, Label, Name
from padbpy.runtimes.packages import shown_file
from padbpy.stacks import Stack, library_call, own_frame, up_to_runtime

Kind = Literal["place", "caller", "threads", "argument", "queue", "variable"]

_HIDDEN = re.compile(f"{MASKED}|{REDACTED}")
_ARGUMENTS = ("communicator", "peer", "tag", "root", "bytes", "send_peer", "send_tag")
_LINES_OF_A_LOOP = 10
_SITE = attrgetter("function", "file", "line", "offset")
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
Reason = Literal["only_old", "only_new", "in_neither", "no_stack", "other_process"]
Watched = Union[Doing, Literal["messaging"]]
AT_WORK: tuple[Watched, ...] = ("messaging", "busy", "computing", "io", "helper")


@dataclass(frozen=True)
class Place:
    """The innermost frame of the program's own, and the library function that it has called."""

    function: Label | None
    file: Name | None
    line: int | None
    library: Label | None
    offset: int | None = None  # where there is no function name
    call: Label | None = None


@dataclass(frozen=True)
class Move:
    """Ranks that changed in the same way."""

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
    """Ranks that are in the same place in both snapshots, with nothing changed."""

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


class _Change(NamedTuple):
    kind: Kind
    name: str | None = None
    old: str | None = None
    new: str | None = None


@dataclass(frozen=True, eq=False)
class _Position:
    """Where a thread is in the program."""

    frames: Stack  # outermost first, as far as the program's own go
    place: Place
    callee: Frame | None  # the library function that they are in, without a line
    whole: bool  # it has its outermost frames
    raw_python: bool  # the interpreter's C frames stand where Python's would
    python: bool


class _Finding(NamedTuple):
    old: _Position
    new: _Position
    change: _Change | None
    other_thread: bool = False


_Placed = tuple[Thread, Optional[_Position]]


def compare(old: Snapshot, new: Snapshot) -> Comparison:
    before, after = ({rank.rank: rank for rank in seen.ranks} for seen in (old, new))
    comparer = _Comparer(old, new)
    moves: dict[tuple[object, ...], tuple[_Finding, _Change, list[int]]] = {}
    stays: dict[tuple[Place, Watched | None, Watched | None], list[int]] = defaultdict(list)
    apart: dict[Reason, list[int]] = defaultdict(list)
    for number in sorted({*old.numbers(), *new.numbers()}):
        was, now = before.get(number), after.get(number)
        if was is None or now is None:
            apart["only_old" if was else "only_new" if now else "in_neither"].append(number)
        elif (was.host, was.pid) != (now.host, now.pid):
            apart["other_process"].append(number)
        elif (found := comparer.rank(was, now)) is None:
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
    return any(
        _HIDDEN.search(variable.value or "")
        for frames in snapshot.stacks
        for frame in frames or ()
        for variable in (*(frame.params or ()), *(frame.locals or ()))
    )


class _Comparer:
    """Ranks share their stacks, so each position and each difference is worked out once."""

    def __init__(self, old: Snapshot, new: Snapshot) -> None:
        position = cache(_position)  # equal stacks of the two snapshots get the same object
        self._old, self._new = _positions(old, position), _positions(new, position)
        self._difference = cache(_difference)

    def rank(self, old: Rank, new: Rank) -> _Finding | None:
        """None if the main thread's place is not known both times."""
        before = list(zip(old.threads or (), self._old[old.rank]))
        after = list(zip(new.threads or (), self._new[new.rank]))
        if not before or not after or before[0][0].tid != after[0][0].tid:
            return None
        polling = _polling_thread(old) if _polling_thread(old) == _polling_thread(new) else None
        main = self._thread(before[0], after[0], polling)
        if main is None or main.change:
            return main
        earlier = {thread.tid: (thread, position) for thread, position in before[1:]}
        pairs = [(earlier.pop(now[0].tid, None), now) for now in after[1:]]
        for was, now in pairs:
            if was and (_is_programs(now, new) or _is_programs(was, old)):
                found = self._thread(was, now, polling)
                if found and found.change:
                    return found._replace(other_thread=True)
        # -Othread-id leaves a snapshot with one thread.
        if len(before) > 1 and len(after) > 1 and _threads_changed(pairs, earlier.values(), new):
            return main._replace(change=_Change("threads"))
        return main._replace(change=_queue_change(old.queues, new.queues))

    def _thread(self, before: _Placed, after: _Placed, polling: int | None) -> _Finding | None:
        (old, was), (new, now) = before, after
        if was is None or now is None or not _comparable(was, now):
            return None
        change = self._difference(was, now, polling == new.tid)
        if polling != new.tid and (change is None or change.kind == "variable"):
            change = _call_change(old.mpi_call, new.mpi_call) or change
        return _Finding(was, now, change)


def _threads_changed(
    pairs: Iterable[tuple[_Placed | None, _Placed]], ended: Iterable[_Placed], rank: Rank
) -> bool:
    """Whether a thread of the program's own has started or ended."""
    started = (now for was, now in pairs if was is None)
    return any(_is_programs(thread, rank) for thread in (*started, *ended))


def _is_programs(thread: _Placed, rank: Rank) -> bool:
    """Libraries that padbpy has never heard of keep threads of their own too."""
    _, position = thread
    if position is None:
        return False
    program = (rank.exe or "").rpartition("/")[2]
    has_lines = position.place.line is not None
    return has_lines or any(frame.library == program for frame in position.frames)


def _polling_thread(rank: Rank) -> int | None:
    activity, threads = rank.activity, rank.threads or ()
    if activity and _watched(activity) == "polling" and 0 <= activity.thread < len(threads):
        return threads[activity.thread].tid
    return None


def _watched(activity: Activity | None) -> Watched | None:
    if activity is None:
        return None
    return "messaging" if activity.messages == "moved" else activity.doing


def _positions(
    snapshot: Snapshot, position: Callable[[Stack, str | None, bool], _Position | None]
) -> dict[int, list[_Position | None]]:
    """By rank, the position of each thread."""

    @cache
    def of_stack(index: int, call: str | None, whole: bool) -> _Position | None:
        return position(snapshot.stacks[index] or (), call, whole)

    found = {}
    for group in snapshot.groups:
        positions = [
            of_stack(index, t.mpi_call.name if t.mpi_call else None, not t.incomplete)
            for index, t in zip(group.stacks, group.first.threads or ())
        ]
        found.update(dict.fromkeys(group.numbers, positions))
    return found


def _position(innermost_first: Stack, call: str | None, whole: bool) -> _Position | None:
    """None if the stack shows nothing of the program, as with MPI's own threads."""
    frames = up_to_runtime(innermost_first[::-1], call)
    own = [index for index, frame in enumerate(frames) if own_frame([frame])]
    if not own:
        return None
    frames, within = frames[: own[-1] + 1], frames[own[-1] + 1 :]
    shown = own_frame(frames[::-1]) or frames[-1]
    callee = Frame(within[0].function, None, None, within[0].library) if within else None
    called = (callee.function or callee.library) if callee else None
    if shown.language and not call:
        called = library_call(innermost_first) or called
    file = shown_file(shown, innermost_first)
    return _Position(
        frames,
        Place(shown.function, file, shown.line, shown.library, shown.offset, called),
        callee,
        whole,
        raw_python=any((frame.function or "").startswith("_PyEval_") for frame in innermost_first),
        python=any(frame.language == "python" for frame in frames),
    )


def _comparable(old: _Position, new: _Position) -> bool:
    return not ((old.raw_python and new.python) or (old.python and new.raw_python))


def _difference(old: _Position, new: _Position, polling: bool) -> _Change | None:
    """`polling`: both times, the thread was going round a loop that only tests for a message."""
    before, after = old.frames, new.frames
    if not (old.whole and new.whole):
        shared = min(len(before), len(after))
        before, after = before[-shared:], after[-shared:]
    pairs = list(zip(before, after))
    fork = next((index for index, pair in enumerate(pairs) if not _same(*pair)), None)
    if polling and (fork is None or _near(*pairs[fork])):
        # The function that holds the loop may count its turns.
        outer = len(pairs) - 1 if fork is None else fork
        return _variable_change(before[:outer], after[:outer])
    was, now = old.callee, new.callee
    same_callee = _same(was, now) if was and now else was is now
    if not _same(before[-1], after[-1]) or not same_callee:
        return _Change("place")
    if fork is not None:
        return _Change("caller", None, *map(_label, pairs[fork]))
    if len(before) != len(after):
        return _Change("caller")
    return _variable_change(before, after)


def _same(old: Frame, new: Frame) -> bool:
    """One snapshot may have had no time or memory to read names and lines."""
    pairs = zip(_SITE(old), _SITE(new))
    return old.library == new.library and all(a == b or None in (a, b) for a, b in pairs)


def _near(old: Frame, new: Frame) -> bool:
    if (old.function, old.file, old.library) != (new.function, new.file, new.library):
        return False
    return abs((old.line or 0) - (new.line or 0)) <= _LINES_OF_A_LOOP


def _label(frame: Frame) -> str:
    name = frame.function or f"{frame.library or 'unknown code'}+{frame.offset or 0:#x}"
    return f"{name} at {frame.file}:{frame.line}" if frame.file and frame.line else name


def _call_change(old: MpiCall | None, new: MpiCall | None) -> _Change | None:
    if old is None or new is None or old.name != new.name:
        return None
    for name in (*_ARGUMENTS, "communicator_id"):
        before, after = getattr(old, name), getattr(new, name)
        if before != after and before is not None and after is not None:
            return _Change("argument", name, str(before), str(after))
    return None


def _queue_change(old: Queues | None, new: Queues | None) -> _Change | None:
    if old is None or new is None or old == new:
        return None
    if issued := _issued_change(old, new):
        return issued
    for prefix, earlier, later in (("", old, new), ("collective.", old.collective, new.collective)):
        for queue in _QUEUES:
            before, after = getattr(earlier, queue, None), getattr(later, queue, None)
            if before is None or after is None:
                continue
            name = prefix + queue
            was = (old.totals or {}).get(name, len(before))
            now = (new.totals or {}).get(name, len(after))
            if was != now:
                return _Change("queue", name, str(was), str(now))
            if len(before) == len(after) and before != after and _messages_differ(before, after):
                return _Change("queue", name)
    return None


def _issued_change(old: Queues, new: Queues) -> _Change | None:
    """On the first of a rank's process groups where it has issued more collectives."""
    if not (old.histories and new.histories):
        return None
    before = {history.communicator_id: history.issued for history in old.histories.groups}
    for history in new.histories.groups:
        was, now = before.get(history.communicator_id), history.issued
        if None not in (was, now) and was != now:
            return _Change("queue", "issued", str(was), str(now))
    return None


def _messages_differ(old: Sequence[Message], new: Sequence[Message]) -> bool:
    known = [f for f in _FIELDS if all(getattr(m, f) is not None for m in (*old, *new))]
    before, after = (
        Counter(tuple(getattr(message, field) for field in known) for message in queue)
        for queue in (old, new)
    )
    return before != after


def _variable_change(old: Sequence[Frame], new: Sequence[Frame]) -> _Change | None:
    """Of frames that are at the same places. A number says more than an address or an array."""
    changes = [change for pair in zip(old, new) for change in _changed_variables(*pair)]
    return min(changes, key=lambda c: not (c.new or "").lstrip("-").isdigit(), default=None)


def _changed_variables(old: Frame, new: Frame) -> Iterator[_Change]:
    for before, after in ((old.params, new.params), (old.locals, new.locals)):
        # Nested blocks may reuse a name, so only whole lists can be paired.
        if not before or not after or [v.name for v in before] != [v.name for v in after]:
            continue
        for earlier, later in zip(before, after):
            was, now = _own_value(earlier), _own_value(later)
            if was is None or now is None or _may_be(was, now) or _may_be(now, was):
                continue
            cut = any((v.value or "").endswith("...") for v in (earlier, later))
            length = min(len(was), len(now)) - len("...")
            if not (cut and was[:length] == now[:length]):
                yield _Change("variable", earlier.name, was, now)


def _may_be(shown: str, other: str) -> bool:
    """Whether two values are equal, if what is masked or redacted in the first can be anything."""
    first, *rest = _HIDDEN.split(shown)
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
