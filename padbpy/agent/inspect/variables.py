"""Variables, and gdb's other work: stacks where padbpy's own unwinder cannot serve."""

from __future__ import annotations

import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap

from padbpy.agent.capture.copies import ThreadCopy
from padbpy.agent.capture.hold import observe
from padbpy.agent.capture.images import Module
from padbpy.agent.gdb.environment import environment_of
from padbpy.agent.gdb.mi import GdbFailed, GdbFrame
from padbpy.agent.gdb.sessions import GdbLimits, Server, attached, gdb_limits, modules_on, served
from padbpy.agent.gdb.values import ValueReader, within_reach
from padbpy.agent.inspect.early_gdb import EarlyGdb
from padbpy.agent.inspect.examine import Examination, InspectedRanks, examine
from padbpy.agent.inspect.python_variables import MOST_ALIKE, with_variables
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.ranks.node import Node
from padbpy.agent.stacks.unwind import MOST_FRAMES
from padbpy.model.job import Note
from padbpy.model.stack import Frame, Thread
from padbpy.protocol.source import RankThreads, ReadVariables, Variables
from padbpy.runtimes import is_c_library, is_own_code
from padbpy.runtimes.packages import script_indexes

_Found = tuple[dict[int, tuple[Thread, ...]], set[Note]]  # threads by pid
_OUTERMOST = {"_start", "clone", "clone3", "__clone", "__clone3", "thread_start", "main"}


def read_variables(node: Node, request: ReadVariables, deadline: float) -> Variables:
    pids, ranks = request.pids.get(procfs.machine_id()), node.recall(InspectedRanks)
    early, deadline = node.forget(EarlyGdb), min(deadline, time.monotonic() + request.budget)
    with contextlib.closing(early) if early else contextlib.nullcontext():
        return _read(node, ranks, pids, deadline, early) if pids and ranks else Variables()


def _read(
    node: Node, ranks: InspectedRanks, pids: Sequence[int], deadline: float, early: EarlyGdb | None
) -> Variables:
    found, notes = _of_python(ranks, pids, deadline)  # first, since they take no time
    compiled = list(filter(ranks.needs_gdb, pids))
    if compiled:
        by_gdb, more = _by_gdb(ranks, compiled, gdb_limits(node.options), deadline, early)
        found.update({pid: _joined(own, found.get(pid, ())) for pid, own in by_gdb.items()})
        notes |= more
    return Variables(tuple(starmap(RankThreads, found.items())), tuple(sorted(notes, key=str)))


def _of_python(ranks: InspectedRanks, pids: Sequence[int], deadline: float) -> _Found:
    def read(pid: int) -> tuple[Thread, ...]:
        return with_variables(ranks.targets[pid], ranks.threads[pid], deadline)

    wanted = [
        p for p in pids if any(script_indexes(t.frames or ()) for t in ranks.threads.get(p, ()))
    ]
    outcomes = timeout.by_key(read, wanted, deadline, ranks.patience)
    failures = (outcome for outcome in outcomes.values() if isinstance(outcome, Exception))
    notes = {Note(f"some ranks have no Python variables: {error}") for error in failures}
    return {pid: own for pid, own in outcomes.items() if not isinstance(own, Exception)}, notes


def _by_gdb(
    ranks: InspectedRanks,
    pids: Sequence[int],
    allowed: GdbLimits | Note,
    deadline: float,
    early: EarlyGdb | None,
) -> _Found:
    if isinstance(allowed, Note):
        return {}, {Note(f"no parameters or locals: {allowed.text}", allowed.remedy)}
    reader = GdbReader(ranks, allowed, deadline, early)
    # The margin lets each gdb meet the deadline itself, and so be cleaned up.
    patience = deadline + 1 - time.monotonic()
    outcomes = timeout.by_key(reader.variables, pids, deadline + 1, patience, allowed.width)
    found = {
        pid: ranks.python.splice(pid, outcome)
        for pid, outcome in outcomes.items()
        if not isinstance(outcome, Exception)
    }
    failures = (outcome for outcome in outcomes.values() if isinstance(outcome, Exception))
    problems = {_problem("some ranks have no parameters or locals", e, deadline) for e in failures}
    partial = {_problem("some values were not read", e, deadline) for e in reader.cut_short[:]}
    return found, problems or partial or set(map(_unmatched, reader.unmatched.copy()))


def _joined(compiled: Sequence[Thread], python: Sequence[Thread]) -> tuple[Thread, ...]:
    """Two readings of the same threads, each with its own kind of variables."""
    scripts = {t.tid: [frame for frame in t.frames or () if frame.language] for t in python}
    joined = []
    for thread in compiled:
        own, frames = scripts.get(thread.tid, []), thread.frames or ()
        if own and len(own) == sum(bool(frame.language) for frame in frames):
            frames = tuple(own.pop(0) if frame.language else frame for frame in frames)
        joined.append(replace(thread, frames=frames or None))
    return tuple(joined)


def _unmatched(library: str | None) -> Note:
    return Note(
        f"some frames in {library or 'the program'} have no parameters or locals: "
        "gdb did not find them, or their debug information",
        "try a newer gdb with -Ogdb=PATH",
    )


def _problem(text: str, error: Exception, deadline: float) -> Note:
    if time.monotonic() >= deadline and "time" in str(error):
        return Note(f"{text}: the time for gdb ran out", "allow longer with -Ogdb-budget=")
    return Note(f"{text}: {error}")


class GdbReader:
    """Reads the threads of inspected ranks, each rank with a gdb of its own."""

    def __init__(
        self,
        ranks: InspectedRanks,
        allowed: GdbLimits,
        deadline: float,
        early: EarlyGdb | None = None,
    ) -> None:
        self._early = early
        self._ranks, self._allowed, self._deadline = ranks, allowed, deadline
        self.cut_short: list[GdbFailed] = []  # why some ranks have only part of their values
        self.unmatched: set[str | None] = set()  # files with frames for which gdb had none

    def stacks(self, pid: int) -> tuple[Thread, ...]:
        if (seen := self._ranks.seen.get(pid)) and seen.capture.refusal:
            raise PermissionError(pid)
        return self._unwound(pid, variables=False)

    def variables(self, pid: int) -> tuple[Thread, ...]:
        ranks, seen = self._ranks, self._ranks.seen.get(pid)
        if not (seen and seen.walks):
            return self._unwound(pid, variables=True)
        threads = self._filled(pid, seen)
        # Another look stops the sleepers whose unknown values may lie in their registers.
        if self.cut_short or not (insist := _sleepers_lacking_values(seen, threads)):
            return threads
        again = examine(ranks.targets[pid], ranks.holder, ranks.unwinder, None, None, insist)
        before, now = _places(seen), _places(again)
        stopped = {copy.tid for copy in again.capture.threads if not copy.spared} & insist
        if not (unmoved := {tid for tid in stopped if before[tid] == now[tid]}):
            return threads
        with contextlib.suppress(GdbFailed):  # the first reading is still good
            better = {t.tid: t for t in self._filled(pid, again) if t.tid in unmoved}
            return threads if self.cut_short else tuple(better.get(t.tid, t) for t in threads)
        return threads

    def _filled(self, pid: int, seen: Examination) -> tuple[Thread, ...]:
        """The very stacks that were reported, with the values that they held at that instant."""
        target, namer = self._ranks.targets[pid], self._ranks.namer
        ours = [
            [(step.pc, frame) for step in walk.steps for frame in namer.frames(step)]
            for walk in seen.walks
        ]
        chosen = [(seen.capture.threads[i], seen.walks[i]) for i in _worth_reading(ours)]
        modules = modules_on(walk for _, walk in chosen)
        recovered = tuple(
            replace(copy, registers=walk.steps[0].registers) if walk.steps else copy
            for copy, walk in chosen
        )
        capture, hidden = replace(seen.capture, threads=recovered), environment_of(target)
        threads = []
        with served(self._server(pid, modules), target, capture, modules) as gdb:
            stacks, reader = gdb.backtraces(lambda _: None), ValueReader(gdb)
            gdb.hide(hidden)
            for copy, walk, own in zip(seen.capture.threads, seen.walks, ours):
                frames = _fill(reader, own, stacks.get(copy.tid, [])) or None
                threads.append(Thread(copy.tid, frames, copy.state, copy.wait, walk.incomplete))
        self.cut_short += filter(None, [reader.failure])
        self.unmatched.update(
            frame.library
            for thread in threads
            if thread.tid in {copy.tid for copy, _ in chosen}
            for frame in _lacking_variables(thread)
        )
        return tuple(threads)

    def _server(self, pid: int, modules: set[Module]) -> Server:
        early = self._early if self._early and self._early.pid == pid else None
        if server := early and early.take(self._deadline):
            if server.can_serve(modules, None):
                return server
            server.close()
        return Server(self._allowed, self._deadline, modules)

    def _unwound(self, pid: int, *, variables: bool) -> tuple[Thread, ...]:
        """Stacks by gdb alone: from a capture, or else by attaching if that is safe or forced."""
        target, seen = self._ranks.targets[pid], self._ranks.seen.get(pid)

        def library_at(pc: int) -> str | None:
            mapping = target.maps.at(pc)
            return os.path.basename(mapping.path) or None if mapping else None

        hidden = environment_of(target) if variables else []
        if seen:
            modules, copies = set(target.modules(" r-xp ")), list(seen.capture.threads)
            session = served(self._server(pid, modules), target, seen.capture, modules)
        else:
            copies = observe(pid, target.memory_fd)
            session = attached(self._allowed, self._deadline, pid)
        with session as gdb:
            stacks, reader = gdb.backtraces(library_at), ValueReader(gdb)
            if variables:
                gdb.hide(hidden)
            threads = tuple(_thread(reader, c, stacks.get(c.tid, []), variables) for c in copies)
        self.cut_short += filter(None, [reader.failure])
        return threads


def _worth_reading(stacks: list[list[tuple[int, Frame]]]) -> Iterator[int]:
    """All but the later ones of many that are alike: gdb would spend its time on those."""
    alike: Counter[tuple[int, ...]] = Counter()
    for index, stack in enumerate(stacks):
        place = tuple(pc for pc, _ in stack)
        alike[place] += 1
        if alike[place] <= MOST_ALIKE:
            yield index


def _lacking_variables(thread: Thread) -> list[Frame]:
    """Those that gdb should have had. It hides a function that is inlined just where it starts."""
    own = within_reach(list(filter(is_own_code, thread.frames or ())))
    return [frame for frame in own if frame.params is None and not frame.inlined]


def _sleepers_lacking_values(seen: Examination, threads: Sequence[Thread]) -> set[int]:
    return {
        thread.tid
        for thread, copy in zip(threads, seen.capture.threads)
        for frame in (thread.frames or () if copy.may_insist else ())
        if any(var.value is None for var in (*(frame.params or ()), *(frame.locals or ())))
    }


def _places(seen: Examination) -> dict[int, list[int]]:
    pairs = zip(seen.capture.threads, seen.walks)
    return {copy.tid: [step.pc for step in walk.steps] for copy, walk in pairs}


def _thread(
    reader: ValueReader, copy: ThreadCopy, theirs: list[GdbFrame], variables: bool
) -> Thread:
    pairs = [(frame.pc, frame.frame) for frame in theirs]
    frames = _fill(reader, pairs, theirs) if variables else tuple(frame for _, frame in pairs)
    incomplete = None
    if len(frames) >= MOST_FRAMES:
        incomplete = f"only the innermost {MOST_FRAMES} frames are shown"
    elif _OUTERMOST.isdisjoint(frame.function for frame in frames) and not _ends_in_libc(frames):
        incomplete = f"not stopped, because {copy.spared}" if copy.spared else "gdb got no further"
    return Thread(copy.tid, frames or None, copy.state, copy.wait, incomplete)


def _ends_in_libc(frames: tuple[Frame, ...]) -> bool:
    """A stripped C library gives no name to a thread's first frames, nor a stripped program."""
    return len(frames) > 3 and any(is_c_library(f.library) for f in frames[-2:])


def _fill(
    reader: ValueReader, ours: list[tuple[int, Frame]], theirs: list[GdbFrame]
) -> tuple[Frame, ...]:
    """Give each frame of the program's own code the variables of gdb's frame for the same place."""
    matches: dict[int, GdbFrame] = {}
    position = 0
    for index, (pc, frame) in enumerate(ours):
        # gdb adds frames for tail calls, and hides an inlined function at its first instruction.
        for later, candidate in enumerate(theirs[position:], position + 1):
            if (candidate.pc, candidate.frame.line) == (pc, frame.line):
                position = later
                if is_own_code(frame):
                    matches[index] = candidate
                break
    found = reader.read(list(matches.values()))
    frames = [frame for _, frame in ours]
    for index, match in matches.items():
        if values := found.get(match.level):
            frames[index] = replace(frames[index], params=values["params"], locals=values["locals"])
    return tuple(frames)
