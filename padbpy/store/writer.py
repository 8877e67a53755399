"""Writing a snapshot file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

from padbpy import __version__
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.protocol.codec import encode, pack
from padbpy.store import files, format
from padbpy.store.format import Saved, Shown

_RANKS_A_CHUNK = 500
_text = json.JSONEncoder(separators=(",", ":")).encode


def begin(shown: Shown) -> Saved:
    """A file with nothing in it yet."""
    return Saved(__version__, datetime.now(timezone.utc).isoformat(timespec="seconds"), shown)


def save(saved: Saved, path: str) -> None:
    files.write(path, chunks(saved))


def chunks(saved: Saved) -> Iterator[str]:
    """In pieces, since the text of a large job should never be whole in memory."""
    count = sum(len(snapshot.ranks) for snapshot in saved.snapshots())
    # These come first, so that a reader can refuse the file from its first bytes.
    head = {"format": format.FORMAT, "schema": format.SCHEMA, "rank_count": count}
    head.update(encode(saved, omit=("reports",)), columns=format.COLUMNS)
    yield json.dumps(head)[:-1] + ',\n"reports": ['
    stacks = _Stacks()
    for index, report in enumerate(saved.reports):
        yield f'{"," * bool(index)}\n{{"several": {_text(report.several)}, "snapshots": ['
        for place, snapshot in enumerate(report.snapshots):
            yield "," * bool(place)
            yield from _snapshot(snapshot, stacks)
        yield "]}"
    yield '],\n"stacks": ['
    for index, stack in enumerate(stacks.distinct):
        yield f"{',' * bool(index)}\n{json.dumps(encode(stack))}"
    yield "]}\n"


class _Stacks:
    def __init__(self) -> None:
        self.distinct: list[tuple[Frame, ...]] = []
        self._numbers: dict[int, int] = {}

    def number(self, frames: tuple[Frame, ...] | None) -> int | None:
        if frames is None:
            return None
        if id(frames) not in self._numbers:
            self._numbers[id(frames)] = len(self.distinct)
            self.distinct.append(frames)
        return self._numbers[id(frames)]


def _snapshot(snapshot: Snapshot, stacks: _Stacks) -> Iterator[str]:
    yield "\n" + json.dumps(encode(snapshot, omit=("ranks",)))[:-1] + ', "ranks": ['
    for start in range(0, len(snapshot.ranks), _RANKS_A_CHUNK):
        rows = (
            _text(_rank(rank, stacks)) for rank in snapshot.ranks[start : start + _RANKS_A_CHUNK]
        )
        yield "," * bool(start) + "\n" + ",\n".join(rows)
    yield "]}"


def _rank(rank: Rank, stacks: _Stacks) -> list[Any]:
    row = _row(rank, "Rank", "threads")
    if rank.threads is not None:
        row[format.THREADS] = [_row(thread, "Thread", "frames") for thread in rank.threads]
        for cells, thread in zip(row[format.THREADS], rank.threads):
            cells[format.FRAMES] = stacks.number(thread.frames)
    return row


def _row(item: Rank | Thread, kind: str, blank: str) -> list[Any]:
    values = [None if name == blank else getattr(item, name) for name in format.COLUMNS[kind]]
    return list(pack(tuple(values)))
