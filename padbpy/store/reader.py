"""Reading a snapshot file, which may come from anyone. Nothing that it names is opened or run."""

from __future__ import annotations

import contextlib
import json
import logging
import re
import reprlib
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from itertools import chain
from operator import lt
from typing import Any, NoReturn

from padbpy.errors import BadSnapshot, PadbError
from padbpy.model.activity import Activity
from padbpy.model.messaging import messages_of
from padbpy.model.queues import Queues
from padbpy.model.ranges import spans
from padbpy.model.ranks import LikeRanks, Rank, figures_of
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame
from padbpy.protocol.codec import Malformed, pack, unpack
from padbpy.store import files, format
from padbpy.store.files import AGAIN, SMALLER
from padbpy.store.format import Saved

_ONE_RANK = re.compile("[0-9]{1,6}")


class _TooMany(Exception):
    def __init__(self, what: str = f"more than {format.MOST_RANKS:,} ranks") -> None:
        super().__init__(what)


def _check(saved: Saved) -> None:
    snapshots = saved.snapshots()
    if not all(report.snapshots for report in saved.reports):
        raise Malformed("a report is empty")
    # Analyses visit every rank of a launch and member of a communicator, whether seen or not.
    if sum(map(_size, snapshots)) > format.MOST_RANKS:
        raise _TooMany
    if sum(count for snapshot in snapshots for count in _members(snapshot)) > format.MOST_MEMBERS:
        raise _TooMany(f"communicators with more than {format.MOST_MEMBERS:,} members in all")
    if sum(_objects(like) for one in snapshots for like in one.table.like) > format.MOST_CONTAINERS:
        raise _TooMany(f"more than {format.MOST_CONTAINERS:,} threads, messages and communicators")
    for snapshot in snapshots:
        _check_profile(snapshot)
    statuses = [outcome.status for outcome in (*saved.problems, saved.transcript) if outcome]
    if not set(statuses) <= {0, 1, 2, 3}:
        raise Malformed("it has an exit status that padbpy does not give")


def _check_profile(snapshot: Snapshot) -> None:
    if not (profile := snapshot.profile):
        return
    known = snapshot.table.like_of
    stacks, frames = range(len(profile.stacks)), range(len(profile.frames))
    for rank in profile.ranks:
        shares = (rank.waiting, rank.asleep, rank.unread, rank.running, rank.queued, *rank.shares)
        fits = len(rank.stacks) == len(rank.shares) and all(n in stacks for n in rank.stacks)
        fits &= all(map(known.__contains__, rank.numbers)) and not (rank.like and rank.stacks)
        if not (fits and min(shares) >= 0 and max(shares) <= 1):
            raise Malformed(f"the profile of rank {rank.rank} does not fit the rest")
    if not all(number in frames for stack in profile.stacks for number in stack.frames):
        raise Malformed("its profile refers to frames that it does not have")


def _size(snapshot: Snapshot) -> int:
    last, table = -1, snapshot.table
    for rank in table.examples:
        if rank.rank <= last:
            raise Malformed(f"rank {rank.rank} is out of order")
        last = rank.rank
        meant = (rank.activity.thread, rank.activity.behind or 0) if rank.activity else (0,)
        if min(meant) < 0 or max(meant) >= max(1, len(rank.threads or ())):
            raise Malformed(f"the activity of rank {last} is of a thread that it does not have")
    if len(table) != len(table.like_of):
        raise Malformed("it lists a rank twice")
    absent = [number for missing in snapshot.missing for number in missing.ranks or ()]
    size = (snapshot.launch and snapshot.launch.size) or 0
    if min([size, *absent]) < 0:
        raise Malformed("it has a negative rank or size")
    return max(size, max(table, default=-1) + 1, max(absent, default=-1) + 1)


def _members(snapshot: Snapshot) -> Iterator[int]:
    """The sizes of the distinct groups."""
    known = (rank.queues.communicators for rank in snapshot.table.examples if rank.queues)
    every = [communicator for listed in known for communicator in listed or ()]
    texts = {text or "" for comm in every for text in (comm.members, comm.remote_members)}
    lone = set(filter(_ONE_RANK.fullmatch, texts))  # every rank has an MPI_COMM_SELF
    yield len(lone)
    for text in texts - lone:
        try:
            found = spans(text)
        except ValueError:
            raise Malformed(f"{text[:40]!r} is not a list of ranks") from None
        if any(span.stop > format.MOST_RANKS for span in found):
            raise _TooMany
        yield sum(map(len, found))


_HEAD = 4096
_DECLARED = re.compile(
    rf'\s*{{\s*"format":\s*"{format.FORMAT}"'
    r'(?:,\s*"schema":\s*([0-9]{1,18}),\s*"rank_count":\s*([0-9]{1,18}))?'
)
_LARGEST_NUMBER = 1 << 64
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
# The version that added them, the cell of a rank, its class, and the last columns of that.
_NEW_COLUMNS = (
    (2, "activity", Activity, ("waker",)),
    (3, "activity", Activity, ("seconds", "child", "behind")),
    (4, "activity", Activity, ("stuck", "uncounted", "perf_refused")),
    (4, "queues", Queues, ("partial",)),
    (5, "activity", Activity, ("awaits", "hopeless", "waited")),
    (5, "queues", Queues, ("histories",)),
)
_FROM_SAVE = "give a file that padbpy --save wrote"


def load(path: str) -> Saved:
    return parse(files.read(path), files.name_of(path))


def is_meant_as_snapshot(data: bytes) -> bool:
    """As against RANK:line text."""
    return files.is_compressed(data) or files.text_of(data[:_HEAD]).lstrip()[:1] in ("{", "[")


@contextlib.contextmanager
def using(name: str) -> Iterator[None]:
    """Turns a crash on a file's data into a message, and logs the traceback.

    A file can hold well-formed data that no job would give. Whether that or a bug is the cause
    cannot be told from here, so the message does not say that the file is bad.
    """
    try:
        yield
    except (PadbError, OSError, MemoryError):
        raise
    except Exception as error:
        logging.getLogger(__name__).debug("showing %s", name, exc_info=True)
        raise PadbError(
            f"padbpy failed while showing {name} ({type(error).__name__}: {error})",
            remedy="unless the file was edited, this is a bug: report it, with the output of "
            "--debug=all",
        ) from error


def parse(data: bytes, name: str) -> Saved:
    """Raises `BadSnapshot`."""
    try:
        document = _json(files.expanded(data, name) if files.is_compressed(data) else data, name)
        return _saved(document, name)
    except _TooMany as error:
        raise BadSnapshot(f"{name} is past a limit: it has {error}", remedy=SMALLER) from None
    except Malformed as error:
        raise BadSnapshot(f"{name} is a damaged snapshot: {error}", remedy=AGAIN) from None
    except RecursionError:
        what = f"nested too deeply: the limit is {format.MOST_NESTING} levels"
        raise BadSnapshot(f"{name} is {what}", remedy=_FROM_SAVE) from None
    except MemoryError:
        remedy = "allow about 5 kB for each rank, or " + SMALLER
        raise BadSnapshot(f"there is not enough memory to open {name}", remedy=remedy) from None


def _json(data: bytes, name: str) -> Any:
    head = files.text_of(data[:_HEAD])
    if head.lstrip()[:1] not in ("{", "["):
        what = "is not a padbpy snapshot: it does not begin as JSON" if data else "is empty"
        raise BadSnapshot(f"{name} {what}", remedy=_FROM_SAVE)
    declared = _DECLARED.match(head)
    if declared and declared[1]:
        _check_head(int(declared[1]), int(declared[2]), name)
    roomy = len(data) > 2 * format.MOST_CONTAINERS  # each takes two bytes
    if roomy and data.count(b"[") + data.count(b"{") > format.MOST_CONTAINERS:
        raise _TooMany(f"more than {format.MOST_CONTAINERS:,} lists and objects")
    # Checking every integer would double the time, and is needed only if some may be long.
    integer = _integer if b"0" * 19 in data.translate(_DIGITS) else int
    text = files.text_of(data)
    try:
        return json.loads(text, parse_int=integer, parse_float=_real, parse_constant=_real)
    except json.JSONDecodeError as error:
        ours = bool(declared) or f'{{"format": "{format.FORMAT}"'.startswith(head)
        _unreadable(error, name, ours=ours)


def _integer(text: str) -> int:
    if len(text) > 21 or abs(int(text)) > _LARGEST_NUMBER:
        raise Malformed(f"the number {text[:24]} is out of range")
    return int(text)


def _real(text: str) -> float:
    if not abs(float(text)) <= _LARGEST_NUMBER:
        raise Malformed(f"the number {text[:24]} is out of range")
    return float(text)


def _unreadable(error: json.JSONDecodeError, name: str, *, ours: bool) -> NoReturn:
    rest = error.doc[error.pos : error.pos + 64].strip().strip("\0")
    ends = error.msg.startswith("Unterminated") or (len(rest) < 7 and "Extra" not in error.msg)
    where = f"{error.msg.lower()} at line {error.lineno}, column {error.colno}"
    if ours:
        what = f"truncated: it ends after {len(error.doc):,} bytes" if ends else f"damaged: {where}"
        raise BadSnapshot(f"{name} is {what}", remedy=AGAIN)
    if error.doc.startswith('{"schema"'):
        _foreign({"schema": 0}, name)
    what = "truncated" if ends else f"not valid JSON ({where})"
    raise BadSnapshot(f"{name} is not a padbpy snapshot, or is {what}", remedy=_FROM_SAVE)


def _saved(document: Any, name: str) -> Saved:
    if _is_too_deep(document):
        raise RecursionError  # as `json` does at a greater depth
    if type(document) is not dict or document.pop("format", None) != format.FORMAT:
        _foreign(document, name)
    schema, count = document.pop("schema", None), document.pop("rank_count", None)
    if type(schema) is int:
        _check_head(schema, 0, name)
    if type(schema) is not int or type(count) is not int or schema < 1:
        raise Malformed("its schema and rank_count must be whole numbers, the first from 1")
    _check_head(schema, count, name)
    for since, cell, kind, names in _NEW_COLUMNS:
        if schema < since:
            _add_columns(document, format.COLUMNS["Rank"].index(cell), kind, names)
    columns = document.pop("columns", None)
    # An earlier file has each rank's usage as an object, which is read as a row is.
    earlier = {"RankUsage": format.COLUMNS["RankUsage"]}
    if type(columns) is not dict or earlier | columns != format.COLUMNS:
        raise Malformed(f"its columns are not those of version {schema}")
    _share_stacks(document)
    for snapshot in _snapshots(document):
        snapshot["table"] = [_like_ranks(snapshot.pop("ranks"), snapshot.pop("like", []))]
    saved = unpack(Saved, document)
    _check(saved)
    if (listed := sum(len(snapshot.table) for snapshot in saved.snapshots())) != count:
        raise Malformed(f"it should list {count:,} ranks, and has {listed:,}")
    return saved


def _add_columns(document: dict[str, Any], cell: int, kind: type, names: tuple[str, ...]) -> None:
    """With their defaults. What does not fit is left for the checks that follow."""
    defaults = [field.default for field in fields(kind) if field.name in names]
    with contextlib.suppress(KeyError, IndexError, TypeError, AttributeError):
        document["columns"][kind.__name__].extend(names)
        for row in chain.from_iterable(_rows(document)):
            if row[cell] is not None:
                row[cell].extend(defaults)


def _rows(document: dict[str, Any]) -> Iterator[Any]:
    """The ranks of each snapshot."""
    return (snapshot["ranks"] for snapshot in _snapshots(document))


def _snapshots(document: dict[str, Any]) -> Iterator[Any]:
    return (snapshot for report in document["reports"] for snapshot in report["snapshots"])


def _like_ranks(rows: Any, others: Any) -> tuple[LikeRanks, ...]:
    """A row that `others` does not name stands for one rank, as all did before version 7."""
    if type(rows) is not list or type(others) is not list:
        raise Malformed("its ranks are not a list")
    found = [LikeRanks(rank, (rank.rank,)) for rank in map(partial(unpack, Rank), rows)]
    places = {like.first.rank: place for place, like in enumerate(found)}
    for entry in others:
        nobody = {"first": pack(Rank(0, "", 0, None))}
        like = unpack(LikeRanks, entry | nobody if type(entry) is dict else None)
        if (place := places.pop(next(iter(like.numbers), -1), None)) is None:
            raise Malformed("some of its like ranks have no row")
        found[place] = like = replace(like, first=found[place].first)
        count, threads = len(like.numbers) - 1, len(like.first.threads or ())
        fits = len(like.hosts) == len(like.pids) == count and len(like.tids) == count * threads
        if like.figures:
            fits &= len(like.figures) == len(like.numbers) * len(figures_of(like.first))
        if not (fits and all(map(lt, like.numbers, like.numbers[1:]))):
            raise Malformed(f"the ranks that are like rank {like.first.rank} do not fit it")
    return tuple(found)


def _objects(like: LikeRanks) -> int:
    """How many its other ranks would be made of, if each were asked for."""
    first, queues = like.first, like.first.queues
    held = (*(queues.communicators or ()), *messages_of(queues)) if queues and like.pids else ()
    return len(like.pids) * (len(first.threads or ()) + len(held))


def _check_head(schema: int, ranks: int, name: str) -> None:
    if schema > format.SCHEMA:
        raise BadSnapshot(
            f"{name} was saved by a newer padbpy: its format is version {schema}, "
            f"and this one reads up to version {format.SCHEMA}",
            remedy="upgrade padbpy",
        )
    if ranks > format.MOST_RANKS:
        raise _TooMany


def _share_stacks(document: dict[str, Any]) -> None:
    """Put each stack, read once, in place of its number."""
    try:
        listed = document.pop("stacks")
        stacks = {n: tuple(unpack(Frame, row) for row in stack) for n, stack in enumerate(listed)}
        if sum(map(len, _rows(document))) > format.MOST_RANKS:
            raise _TooMany
        for row in chain.from_iterable(_rows(document)):
            for thread in row[format.THREADS] or ():
                if thread[format.FRAMES] is not None:
                    thread[format.FRAMES] = stacks[thread[format.FRAMES]]
    except (KeyError, IndexError, TypeError) as error:
        lacking = f" (no {reprlib.repr(error.args[0])})" if isinstance(error, KeyError) else ""
        raise Malformed(f"its reports and stacks do not fit together{lacking}") from None


def _is_too_deep(document: Any) -> bool:
    """Only a sample of a long list is looked at: the types of the rest bound their depth."""
    level = [document]
    for _ in range(format.MOST_NESTING + 1):
        inner = (
            value.values() if type(value) is dict else value[:100]
            for value in level[:10_000]
            if type(value) in (dict, list)
        )
        level = [item for items in inner for item in items if type(item) in (dict, list)]
    return bool(level)


def _foreign(document: Any, name: str) -> NoReturn:
    if type(document) is dict and "schema" in document:
        schema = document["schema"]
        if type(schema) is int:
            _check_head(schema, 0, name)
        raise BadSnapshot(
            f"{name} is not a snapshot: it looks like the output of --json", remedy=_FROM_SAVE
        )
    raise BadSnapshot(f"{name} is JSON, but not a padbpy snapshot", remedy=_FROM_SAVE)
