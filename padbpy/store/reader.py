"""Reading a snapshot file, which may come from anyone. Nothing that it names is opened or run."""

from __future__ import annotations

import contextlib
import json
import re
import reprlib
from typing import Any, NoReturn

from padbpy.errors import BadSnapshot
from padbpy.model.codec import Malformed, unpack
from padbpy.model.saved import Saved
from padbpy.model.stack import Frame
from padbpy.store import form, sense, source
from padbpy.store.source import AGAIN, SMALLER

_HEAD = 4096
_DECLARED = re.compile(
    rf'\s*{{\s*"format":\s*"{form.FORMAT}"'
    r'(?:,\s*"schema":\s*([0-9]{1,18}),\s*"rank_count":\s*([0-9]{1,18}))?'
)
_LARGEST_NUMBER = 1 << 64
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_FROM_SAVE = "give a file that padbpy --save wrote"


def load(path: str) -> Saved:
    return parse(source.read(path), source.name_of(path))


def is_meant_as_one(data: bytes) -> bool:
    """As against RANK:line text."""
    return source.is_compressed(data) or source.text_of(data[:_HEAD]).lstrip()[:1] in ("{", "[")


def parse(data: bytes, name: str) -> Saved:
    """Raises `BadSnapshot`."""
    try:
        document = _json(source.expanded(data, name) if source.is_compressed(data) else data, name)
        return _saved(document, name)
    except sense.TooMany as error:
        _too_many(name, str(error))
    except Malformed as error:
        raise BadSnapshot(f"{name} is a damaged snapshot: {error}", remedy=AGAIN) from None
    except RecursionError:
        _too_deep(name)
    except MemoryError:
        remedy = "allow about 5 kB for each rank, or " + SMALLER
        raise BadSnapshot(f"there is not enough memory to open {name}", remedy=remedy) from None


def _json(data: bytes, name: str) -> Any:
    head = source.text_of(data[:_HEAD])
    if head.lstrip()[:1] not in ("{", "["):
        what = "is not a padbpy snapshot: it does not begin as JSON" if data else "is empty"
        raise BadSnapshot(f"{name} {what}", remedy=_FROM_SAVE)
    declared = _DECLARED.match(head)
    if declared and declared[1]:
        _check_head(int(declared[1]), int(declared[2]), name)
    roomy = len(data) > 2 * form.MOST_CONTAINERS  # each takes two bytes
    if roomy and data.count(b"[") + data.count(b"{") > form.MOST_CONTAINERS:
        _too_many(name, f"more than {form.MOST_CONTAINERS:,} lists and objects")
    # Checking every integer would double the time, and is needed only if some may be long.
    integer = _integer if b"0" * 19 in data.translate(_DIGITS) else int
    text = source.text_of(data)
    try:
        return json.loads(text, parse_int=integer, parse_float=_real, parse_constant=_real)
    except json.JSONDecodeError as error:
        _unreadable(
            error, name, ours=bool(declared) or f'{{"format": "{form.FORMAT}"'.startswith(head)
        )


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
        _too_deep(name)
    if type(document) is not dict or document.pop("format", None) != form.FORMAT:
        _foreign(document, name)
    schema, count = document.pop("schema", None), document.pop("rank_count", None)
    if type(schema) is int:
        _check_head(schema, 0, name)
    if type(schema) is not int or type(count) is not int or schema < 1:
        raise Malformed("its schema and rank_count must be whole numbers, the first from 1")
    _check_head(schema, count, name)
    if schema == 1:
        _from_version_1(document)
    if document.pop("columns", None) != form.COLUMNS:
        raise Malformed(f"its columns are not those of version {schema}")
    _share_stacks(document)
    saved = unpack(Saved, document)
    sense.check(saved)
    if (listed := sum(len(one.ranks) for one in saved.snapshots())) != count:
        raise Malformed(f"it should list {count:,} ranks, and has {listed:,}")
    return saved


def _from_version_1(document: dict[str, Any]) -> None:
    """An activity had no `waker`. What does not fit is left for the checks that follow."""
    with contextlib.suppress(KeyError, IndexError, TypeError, AttributeError):
        document["columns"]["Activity"].append("waker")
        for snapshot in (one for report in document["reports"] for one in report["snapshots"]):
            for row in snapshot["ranks"]:
                if row[form.ACTIVITY] is not None:
                    row[form.ACTIVITY].append(None)


def _check_head(schema: int, ranks: int, name: str) -> None:
    if schema > form.SCHEMA:
        raise BadSnapshot(
            f"{name} was saved by a newer padbpy: its format is version {schema}, "
            f"and this one reads up to version {form.SCHEMA}",
            remedy="upgrade padbpy",
        )
    if ranks > form.MOST_RANKS:
        _too_many(name, f"more than {form.MOST_RANKS:,} ranks")


def _share_stacks(document: dict[str, Any]) -> None:
    """Put each stack, read once, in place of its number."""
    try:
        listed = document.pop("stacks")
        stacks = {n: tuple(unpack(Frame, one) for one in stack) for n, stack in enumerate(listed)}
        reports = document["reports"]
        ranks = [one["ranks"] for report in reports for one in report["snapshots"]]
        if sum(map(len, ranks)) > form.MOST_RANKS:
            raise sense.TooMany(f"more than {form.MOST_RANKS:,} ranks")
        for row in (row for rows in ranks for row in rows):
            for thread in row[form.THREADS] or ():
                if thread[form.FRAMES] is not None:
                    thread[form.FRAMES] = stacks[thread[form.FRAMES]]
    except (KeyError, IndexError, TypeError) as error:
        lacking = f" (no {reprlib.repr(error.args[0])})" if isinstance(error, KeyError) else ""
        raise Malformed(f"its reports and stacks do not fit together{lacking}") from None


def _is_too_deep(document: Any) -> bool:
    """Only a sample of a long list is looked at: the types of the rest bound their depth."""
    level = [document]
    for _ in range(form.MOST_NESTING + 1):
        inner = (
            one.values() if type(one) is dict else one[:100]
            for one in level[:10_000]
            if type(one) in (dict, list)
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


def _too_deep(name: str) -> NoReturn:
    raise BadSnapshot(
        f"{name} is nested too deeply: the limit is {form.MOST_NESTING} levels", remedy=_FROM_SAVE
    ) from None


def _too_many(name: str, what: str) -> NoReturn:
    raise BadSnapshot(f"{name} is past a limit: it has {what}", remedy=SMALLER) from None
