"""Building an `Inspection`, in which each distinct frame, stack and complaint stands once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from padbpy.model.calls import MpiCall
from padbpy.model.protocol import Alike, Failure, Inspection, RankQueues, Shape
from padbpy.model.queues import Queues
from padbpy.model.snapshot import Note, Part
from padbpy.model.stack import Frame, Thread


class Tally:
    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._shapes: dict[Shape, int] = {}
        self._alike: dict[tuple[int, ...], dict[int, list[int]]] = defaultdict(dict)
        self._queues: list[RankQueues] = []
        self._failures: dict[tuple[str, str | None, Part | None], list[int]] = defaultdict(list)
        self._notes: dict[Note, None] = {}
        self._calls: dict[MpiCall, int] = {}
        self._callers: list[int] = []
        self.reported: dict[int, tuple[Thread, ...]] = {}  # by pid

    def threads(self, pid: int, threads: Iterable[Thread]) -> None:
        shapes, tids = [], []
        self.reported[pid] = tuple(threads)
        for thread in self.reported[pid]:
            frames = tuple(
                self._frames.setdefault(frame, len(self._frames)) for frame in thread.frames or ()
            )
            shape = Shape(frames or None, thread.state, thread.wait, thread.incomplete)
            shapes.append(self._shapes.setdefault(shape, len(self._shapes)))
            tids.append(thread.tid)
        self._alike[tuple(shapes)][pid] = tids

    def queues(self, pid: int, queues: Queues) -> None:
        self._queues.append(RankQueues(pid, queues))

    def calls(self, pid: int, by_tid: Mapping[int, MpiCall]) -> None:
        for tid, call in by_tid.items():
            self._callers += (pid, tid, self._calls.setdefault(call, len(self._calls)))

    def fail(self, pid: int, reason: str, remedy: str | None, part: Part | None) -> None:
        self._failures[reason, remedy, part].append(pid)

    def note(self, note: Note) -> None:
        self._notes[note] = None

    def inspection(self) -> Inspection:
        return Inspection(
            tuple(self._frames),
            tuple(self._shapes),
            tuple(
                Alike(shapes, tuple(tids), tuple(tid for some in tids.values() for tid in some))
                for shapes, tids in self._alike.items()
            ),
            tuple(self._queues),
            tuple(Failure(tuple(pids), *why) for why, pids in self._failures.items()),
            tuple(self._notes),
            tuple(self._calls),
            tuple(self._callers),
        )
