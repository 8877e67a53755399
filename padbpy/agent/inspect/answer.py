"""Building an `Inspection`, in which each distinct frame, stack and failure stands once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from padbpy.agent.capture import hold
from padbpy.agent.linux import permissions, timeout
from padbpy.model.job import Note, Part
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.stack import Frame, Thread
from padbpy.protocol.requests import Failure, Inspection, RankQueues, StackGroup, ThreadStack

LONGER = "allow longer with -Otimeout="


class InspectionBuilder:
    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[ThreadStack, int] = {}
        self._groups: dict[tuple[int, ...], dict[int, list[int]]] = defaultdict(dict)
        self._queues: list[RankQueues] = []
        self._failures: dict[tuple[str, str | None, Part | None], list[int]] = defaultdict(list)
        self._notes: dict[Note, None] = {}
        self._calls: dict[MpiCall, int] = {}
        self._callers: list[int] = []
        self.reported: dict[int, tuple[Thread, ...]] = {}  # by pid

    def threads(self, pid: int, threads: Iterable[Thread]) -> None:
        stacks, tids = [], []
        self.reported[pid] = tuple(threads)
        for thread in self.reported[pid]:
            frames = tuple(
                self._frames.setdefault(frame, len(self._frames)) for frame in thread.frames or ()
            )
            stack = ThreadStack(frames or None, thread.state, thread.wait, thread.incomplete)
            stacks.append(self._stacks.setdefault(stack, len(self._stacks)))
            tids.append(thread.tid)
        self._groups[tuple(stacks)][pid] = tids

    def queues(self, pid: int, queues: Queues) -> None:
        self._queues.append(RankQueues(pid, queues))

    def calls(self, pid: int, by_tid: Mapping[int, MpiCall]) -> None:
        for tid, call in by_tid.items():
            self._callers += (pid, tid, self._calls.setdefault(call, len(self._calls)))

    def fail(self, pid: int, reason: str, remedy: str | None, part: Part | None) -> None:
        self._failures[reason, remedy, part].append(pid)

    def note(self, note: Note) -> None:
        self._notes[note] = None

    def error(self, pid: int, error: Exception, part: Part) -> None:
        """Report why a rank could not be read, with what /proc still gives."""
        gone = isinstance(error, (ProcessLookupError, FileNotFoundError))
        if gone or not self.threads_from_proc(pid):
            self.fail(pid, "it exited while padbpy was looking", None, None)
        elif isinstance(error, PermissionError) or "ptrace" in str(error):
            self.fail(pid, *permissions.explain(pid), part)
        elif isinstance(error, timeout.Overdue):
            self.fail(pid, str(error), f"check the node's file systems, or {LONGER}", part)
        else:
            self.fail(pid, str(error) or type(error).__name__, None, part)

    def threads_from_proc(self, pid: int) -> bool:
        """Report the threads of a rank that has no stacks. False if it has gone."""
        try:
            threads = [Thread(copy.tid, None, copy.state, copy.wait) for copy in hold.observe(pid)]
        except OSError:
            return False
        if threads:
            self.threads(pid, threads)
        return bool(threads)

    def inspection(self) -> Inspection:
        return Inspection(
            tuple(self._frames),
            tuple(self._stacks),
            tuple(
                StackGroup(
                    stacks, tuple(tids), tuple(tid for some in tids.values() for tid in some)
                )
                for stacks, tids in self._groups.items()
            ),
            tuple(self._queues),
            tuple(Failure(tuple(pids), *why) for why, pids in self._failures.items()),
            tuple(self._notes),
            tuple(self._calls),
            tuple(self._callers),
        )
