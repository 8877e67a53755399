"""Reading the chosen ranks of one node. Whatever goes wrong with a rank costs only that rank."""

from __future__ import annotations

import contextlib
import importlib
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Callable, TypeVar

from padbpy.agent import SENT
from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.hold import hold
from padbpy.agent.capture.images import Image, Images
from padbpy.agent.capture.safety import History
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect import answer
from padbpy.agent.inspect.answer import InspectionBuilder
from padbpy.agent.inspect.examine import (
    Examination,
    InspectedRanks,
    Reading,
    confirm,
    examine,
    read_running,
)
from padbpy.agent.linux import limits, procfs, timeout
from padbpy.agent.mpi.calls import finder
from padbpy.agent.ranks.node import LocalRank
from padbpy.agent.ranks.processes import Roles
from padbpy.agent.stacks import libdw, python
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Step, Unwinder
from padbpy.model.queues import Queues
from padbpy.model.snapshot import Note, Part
from padbpy.model.stack import Thread
from padbpy.protocol.requests import Inspect, Inspection, Options
from padbpy.protocol.source import Variables

if TYPE_CHECKING:
    from padbpy.agent.mpi.readers import QueueReaders
    from padbpy.agent.progress.watch import Watch
    from padbpy.protocol.progress import NodeCounters
    from padbpy.protocol.source import SourceFile, SourceLines

Result = TypeVar("Result")

_RANK_SECONDS = 5.0  # more than four looks at a starved rank take
_NO_STOP = "look again; where kernel.perf_event_paranoid is 1 or less, no stop is needed"
_ROOM_FOR_DEBUG_FILES = 96 * limits.MB


class Inspector:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._images = Images()
        self._readers: QueueReaders | None = None
        self._room = limits.headroom()
        if self._room is not None:
            limits.cap(os.getpid(), max(self._room // 2, 128 * limits.MB))
        self._roomy = self._room is None or self._room >= _ROOM_FOR_DEBUG_FILES
        self._handles = handles = libdw.Handles(debug_files=self._roomy)
        fast = NATIVE and options.unwinder == "auto" and libdw.library()
        unwinder = Unwinder(handles, NATIVE) if NATIVE and fast else None
        history = History(lambda: list(self._taken.targets))
        self._taken: InspectedRanks = InspectedRanks(
            Namer(handles), unwinder, partial(hold, history=history)
        )

    def inspect(self, chosen: list[LocalRank], request: Inspect, deadline: float) -> Inspection:
        tally = InspectionBuilder()
        if SENT:
            from padbpy.agent.probes import capabilities

            tally.note(capabilities.note())
        part: Part = "stacks" if request.stacks else "queues"
        by_pid = {one.process.pid: one for one in chosen}
        targets = _each(lambda pid: self._open(by_pid[pid]), by_pid, deadline)
        for pid, target in self._taken.targets.items():
            if targets.get(pid) is not target:
                target.close()
        self._taken.targets = {pid: t for pid, t in targets.items() if isinstance(t, Target)}
        self._stop_being_root()
        readings = self._read_queues(tally, deadline) if request.queues else {}

        def look(pid: int) -> Examination | Queues | None:
            return self._look(self._taken.targets[pid], request.stacks, readings.get(pid))

        if request.stacks:
            self._find_python(deadline)
        self._taken.python.sample(_share(deadline))
        outcomes = {**targets, **_each(look, self._taken.targets, deadline)}
        self._taken.python.sample(_share(deadline))
        self._taken.seen = {
            pid: seen for pid, seen in outcomes.items() if isinstance(seen, Examination)
        }
        for pid, outcome in outcomes.items():
            queues = outcome.queues if isinstance(outcome, Examination) else outcome
            if isinstance(queues, Queues):
                tally.queues(pid, queues)
            elif isinstance(outcome, Exception):
                answer.report(tally, pid, outcome, part)
        for pid, seen in self._taken.seen.items():
            tally.calls(pid, seen.calls)
        if request.stacks:
            self._name_stacks(tally, deadline)
            looked = [p for p, outcome in outcomes.items() if not isinstance(outcome, Exception)]
            if left := [pid for pid in looked if not self._walked(pid)]:
                from padbpy.agent.inspect import variables

                variables.stacks(self._taken, self._options, tally, left, deadline)
        for problem in sorted(self._taken.python.problems(tally.reported)):
            tally.note(Note(f"some Python ranks show the interpreter's C frames: {problem}"))
        self._taken.threads = tally.reported
        return tally.inspection()

    def deepen(self, pids: Iterable[int], budget: float, deadline: float) -> Variables:
        from padbpy.agent.inspect import variables

        return variables.variables(self._taken, self._options, pids, budget, deadline)

    def quote(self, files: Iterable[SourceFile], deadline: float) -> SourceLines:
        from padbpy.agent.inspect import sources

        return sources.quote(self._taken, self._handles, files, deadline)

    def watch(self) -> Watch:
        from padbpy.agent.progress.watch import Watch

        return Watch(self._taken, self._queue_readers())

    def vitals(self, chosen: list[LocalRank], deadline: float) -> NodeCounters:
        from padbpy.agent.progress import vitals

        roles = Roles(self._options.scripts, self._options.launchers)
        ranks = [one.process for one in chosen]
        return vitals.take(self._taken, self._queue_readers(), ranks, roles, deadline)

    def _find_python(self, deadline: float) -> None:
        if not self._roomy:
            return
        found = _each(
            lambda pid: python.is_python(self._taken.targets[pid]), self._taken.targets, deadline
        )
        self._taken.python = python.PythonStacks(
            [pid for pid, answer in found.items() if answer is True]
        )

    def _open(self, chosen: LocalRank) -> Target:
        process = chosen.process
        target = self._taken.targets.get(process.pid)
        if target:
            target.refresh()
        else:
            target = Target(process.pid, self._images, process.maps)
        if target.started != process.stat.started:
            raise ProcessLookupError(process.pid)
        target.rank = chosen.rank
        return target

    def _stop_being_root(self) -> None:
        users = [t for t in self._taken.targets.values() if t.status["Uid"].split()[0] != "0"]
        if os.geteuid() != 0 or not users:
            return
        from padbpy.agent.capture import privilege

        # The owner may not be able to read root's installation.
        self._queue_readers().preload()
        finder.preload()
        for name in ("progress.watch", "progress.traces", "progress.vitals", "inspect.sources"):
            importlib.import_module(f"padbpy.agent.{name}")
        importlib.import_module("padbpy.agent.mpi.polling.loops").preload()
        with contextlib.suppress(ImportError):
            importlib.import_module("padbpy.agent.inspect.variables")
            python.load()
        self._taken.holder = privilege.RootHolder(self._taken.targets)
        privilege.become_owner_of(users[0])

    def _queue_readers(self) -> QueueReaders:
        if self._readers is None:
            from padbpy.agent.mpi.readers import QueueReaders

            self._readers = QueueReaders(self._options.mpi_dll)
        return self._readers

    def _read_queues(self, tally: InspectionBuilder, deadline: float) -> dict[int, Reading]:
        readers = self._queue_readers()
        seconds = (deadline - time.monotonic()) / 2  # the rest is for the stacks
        outcomes = _each(
            lambda pid: read_running(self._taken.targets[pid], readers),
            self._taken.targets,
            deadline - seconds,
            seconds,
        )
        for pid, outcome in outcomes.items():
            if isinstance(outcome, Exception):
                tally.queues(pid, Queues.unknown(f"reading them failed: {outcome}"))
        return {pid: one for pid, one in outcomes.items() if isinstance(one, Reading)}

    def _look(
        self, target: Target, stacks: bool, reading: Reading | None
    ) -> Examination | Queues | None:
        worth_a_pause = stacks or (reading and (reading.pages or reading.queues.library))
        if not (worth_a_pause and self._can_pause(target)):
            return confirm(target, self._queue_readers(), reading) if reading else None
        unwinder = self._taken.unwinder  # with the queues alone, for the MPI call
        # gdb often cannot make do with a sleeping thread's sp and pc.
        insist = procfs.threads(target.pid) if stacks and not unwinder else ()
        return examine(target, self._taken.holder, unwinder, self._readers, reading, insist)

    def _can_pause(self, target: Target) -> bool:
        if not NATIVE or self._options.unwinder == "gdb-attach":
            return False
        return target.elf_machine() in (NATIVE.elf_machine, None)

    def _walked(self, pid: int) -> bool:
        return pid in self._taken.seen and bool(self._taken.seen[pid].walks)

    def _name_stacks(self, tally: InspectionBuilder, deadline: float) -> None:
        steps: dict[Image, dict[int, Step]] = defaultdict(dict)
        for seen in self._taken.seen.values():
            for step in (step for walk in seen.walks for step in walk.steps):
                if step.image:
                    steps[step.image][step.address] = step
        outcomes = timeout.each(
            lambda image: self._taken.namer.learn(list(steps[image].values())),
            steps,
            patience=max(0.1, (deadline - time.monotonic()) / 2),
            deadline=deadline,
        )
        for image, outcome in zip(steps, outcomes):
            if outcome:
                tally.note(Note(f"frames in {image.name} have no names: {outcome}", answer.LONGER))
            if image.replaced:
                text = f"{image.name} was replaced or deleted after the job loaded it"
                tally.note(Note(f"{text}, so only its exported names are known"))
        if steps and not self._roomy:
            tally.note(
                Note("no debug files or Python frames were read: the job has no memory to spare")
            )
        for pid, seen in self._taken.seen.items():
            if not seen.walks:
                continue
            threads = []
            for copy, walk in zip(seen.capture.threads, seen.walks):
                frames = tuple(
                    frame for step in walk.steps for frame in self._taken.namer.frames(step)
                )
                call = seen.calls.get(copy.tid)
                threads.append(
                    Thread(copy.tid, frames, copy.state, copy.wait, walk.incomplete, call)
                )
            tally.threads(pid, self._taken.python.splice(pid, threads))
            if seen.capture.refusal and any(thread.incomplete for thread in threads):
                reason, remedy = seen.capture.refusal
                tally.fail(pid, reason, remedy, "stacks")
            elif not threads[0].frames:
                advice = _NO_STOP if threads[0].state == "R" else None
                tally.fail(pid, threads[0].incomplete or "", advice, "stacks")


def _each(
    work: Callable[[int], Result],
    pids: Iterable[int],
    deadline: float,
    patience: float = _RANK_SECONDS,
) -> dict[int, Result | Exception]:
    return timeout.by_key(work, pids, deadline, patience)


def _share(deadline: float) -> float:
    """The deadline for a step that must leave most of the time to those after it."""
    return deadline - (deadline - time.monotonic()) * 2 / 3
