"""Reading the chosen ranks of one node. Whatever goes wrong with a rank costs only that rank."""

from __future__ import annotations

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Callable, TypeVar, Union

from padbpy.agent import installation
from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import privilege
from padbpy.agent.capture.deputy import Holder
from padbpy.agent.capture.images import Image, Images
from padbpy.agent.capture.passive import STARVED
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect import examine
from padbpy.agent.inspect.answer import LONGER, Answer
from padbpy.agent.inspect.examine import Examination, InspectedRanks, Reading, read_running
from padbpy.agent.linux import limits, procfs, timeout
from padbpy.agent.mpi.calls import finder
from padbpy.agent.ranks.node import LocalRank, Node
from padbpy.agent.stacks import libdw, python
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Step, Unwinder
from padbpy.model.job import Note, Part
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.stack import Thread
from padbpy.protocol.requests import Inspect, Inspection, Options
from padbpy.runtimes.torch import has_imported_torch

if TYPE_CHECKING:
    from padbpy.agent.mpi.readers import QueueReaders


# What came of one rank. One that was not paused has at most its queues.
_Outcome = Union[Examination, Queues, Exception, None]
_Result = TypeVar("_Result")

_RANK_SHARE = 1 / 6  # of `timeout`, for which one rank may hold up the others
_LEAST_RANK_SECONDS = 2.5
_PROCESSOR_SHARE = 1 / 5  # of that, at each look; a starved rank gets four
_NO_STOP = "look again; where kernel.perf_event_paranoid is 1 or less, no stop is needed"
_ROOM_FOR_DEBUG_FILES = 96 * limits.MB


def inspect(node: Node, request: Inspect, deadline: float) -> Inspection:
    impostors = (request.impostors or {}).get(procfs.machine_id(), ())
    ranks = [rank for rank in node.among(request.ranks) if rank.process.pid not in impostors]
    if not ranks:
        return Inspection()
    inspector = node.recall(Inspector) or node.remember(Inspector(node.options, deadline))
    node.remember(inspector.ranks)
    node.inspected = True
    return inspector.inspect(ranks, request, deadline)


class Inspector:
    """One for each agent: it keeps open files and names from one inspection to the next."""

    def __init__(self, options: Options, deadline: float) -> None:
        """`deadline` is that of the first inspection, and so tells the setting `timeout`."""
        self._options = options
        self._images = Images()
        room = limits.headroom()
        if room is not None:
            limits.cap(os.getpid(), max(room // 2, 128 * limits.MB))
        self._memory_to_spare = room is None or room >= _ROOM_FOR_DEBUG_FILES
        handles = libdw.Handles(debug_files=self._memory_to_spare)
        fast = NATIVE and options.unwinder == "auto" and libdw.library()
        unwinder = Unwinder(handles, NATIVE) if NATIVE and fast else None
        patience = max(_LEAST_RANK_SECONDS, _RANK_SHARE * (deadline - time.monotonic()))
        holder = Holder(lambda: list(self.ranks.targets), _PROCESSOR_SHARE * patience)
        self.ranks: InspectedRanks = InspectedRanks(
            handles, Namer(handles), unwinder, holder, patience
        )

    @staticmethod
    def current(node: Node) -> Inspector | None:
        """The node's inspector, if it has read ranks since they were last found."""
        return node.recall(Inspector) if node.inspected else None

    @cached_property
    def readers(self) -> QueueReaders:
        from padbpy.agent.mpi.readers import QueueReaders

        return QueueReaders(self._options.mpi_dll, self._options.mpi_layouts)

    def inspect(self, ranks: list[LocalRank], request: Inspect, deadline: float) -> Inspection:
        answer = Answer()
        if installation.SENT:
            answer.note(installation.sent_note())
        opened = self._open_all(ranks, deadline)
        self._stop_being_root()
        readings = self._read_queues(answer, deadline) if request.queues else {}
        every = self.ranks.targets.items()
        with_torch = {pid: t for pid, t in every if has_imported_torch(t.maps.text)}
        end = _early(deadline)
        self._each(lambda pid: self.ranks.torch.count(with_torch[pid]), with_torch, end, end)
        looks = self._look_at_all(request.stacks, readings, deadline)
        outcomes = {pid: looks[pid] if isinstance(t, Target) else t for pid, t in opened.items()}
        self._report(answer, outcomes, "stacks" if request.stacks else "queues")
        if request.stacks:
            self._name_frames(answer, deadline)
            self._report_stacks(answer, outcomes, deadline)
        self._read_torch(answer, with_torch, request.queues, deadline)
        for problem in sorted(self.ranks.python.problems(answer.reported)):
            answer.note(Note(f"some Python ranks show the interpreter's C frames: {problem}"))
        targets = self.ranks.targets
        self.ranks.threads = {pid: own for pid, own in answer.reported.items() if pid in targets}
        return answer.inspection({one.process.pid: (one.launch, one.rank) for one in ranks})

    def _each(
        self, work: Callable[[int], _Result], pids: Iterable[int], deadline: float, linger: float
    ) -> dict[int, _Result | Exception]:
        """A slow rank soon gives up its turn, and may still answer until the time `linger`."""
        return timeout.by_key(work, pids, deadline, self.ranks.patience, linger=linger)

    def _open_all(self, ranks: list[LocalRank], deadline: float) -> dict[int, Target | Exception]:
        """Make these ranks the targets, and close any others."""
        by_pid = {rank.process.pid: rank for rank in ranks}
        opened = self._each(lambda pid: self._open(by_pid[pid]), by_pid, deadline, _early(deadline))
        for pid, target in self.ranks.targets.items():
            if opened.get(pid) is not target:
                target.close()
        self.ranks.targets = {pid: t for pid, t in opened.items() if isinstance(t, Target)}
        return opened

    def _open(self, rank: LocalRank) -> Target:
        process = rank.process
        target = self.ranks.targets.get(process.pid)
        if target:
            target.refresh()
        else:
            target = Target(process.pid, self._images, process.maps)
        if target.started != process.stat.started:
            raise ProcessLookupError(process.pid)
        target.rank = rank.rank
        return target

    def _stop_being_root(self) -> None:
        users = [t for t in self.ranks.targets.values() if t.status["Uid"].split()[0] != "0"]
        if os.geteuid() != 0 or not users:
            return
        installation.load_everything()
        privilege.become_owner_of(users[0].status, self.ranks.targets)

    def _read_queues(self, answer: Answer, deadline: float) -> dict[int, Reading]:
        """From the running ranks, to learn which pages a look must copy."""
        targets, readers = self.ranks.targets, self.readers
        end = timeout.halfway(deadline)  # the rest is for the stacks
        outcomes = self._each(lambda pid: read_running(targets[pid], readers), targets, end, end)
        for pid, outcome in outcomes.items():
            if isinstance(outcome, Exception):
                answer.queues[pid] = Queues.unknown(f"reading them failed: {outcome}")
        return {pid: outcome for pid, outcome in outcomes.items() if isinstance(outcome, Reading)}

    def _read_torch(
        self, answer: Answer, targets: Mapping[int, Target], queues: bool, deadline: float
    ) -> None:
        """Last, since its calls are known by the names of frames."""

        def read(pid: int) -> tuple[Queues, dict[int, MpiCall]] | None:
            threads = answer.reported.get(pid, ())
            return self.ranks.torch.read(targets[pid], threads, answer.queues.get(pid))

        for pid, outcome in self._each(read, targets, deadline, timeout.halfway(deadline)).items():
            if isinstance(outcome, Exception):
                logging.getLogger(__name__).debug("reading torch", exc_info=outcome)
                outcome = Queues.unknown(f"reading torch.distributed failed: {outcome}"), {}
            if outcome and queues:
                answer.queues[pid] = outcome[0]
            if outcome and (calls := outcome[1]):
                answer.calls(pid, calls)
                answer.reported[pid] = tuple(
                    replace(thread, mpi_call=calls.get(thread.tid, thread.mpi_call))
                    for thread in answer.reported[pid]
                )

    def _look_at_all(
        self, stacks: bool, readings: Mapping[int, Reading], deadline: float
    ) -> dict[int, _Outcome]:
        ranks = self.ranks
        if stacks and self._memory_to_spare:
            ranks.python = python.PythonStacks(self._in_python(deadline))
        ranks.python.sample(_early(deadline), ranks.patience)
        looks = ranks.in_turns(
            lambda pid: self._look(ranks.targets[pid], stacks, readings.get(pid)),
            ranks.targets,
            deadline,
            timeout.halfway(deadline),
        )
        ranks.python.sample(_early(deadline), ranks.patience)
        ranks.seen = {pid: look for pid, look in looks.items() if isinstance(look, Examination)}
        return looks

    def _in_python(self, deadline: float) -> list[Target]:
        targets = self.ranks.targets
        end = _early(deadline)
        found = self._each(lambda pid: python.is_python(targets[pid]), targets, deadline, end)
        return [targets[pid] for pid, is_python in found.items() if is_python is True]

    def _look(
        self, target: Target, stacks: bool, reading: Reading | None
    ) -> timeout.Turns[_Outcome]:
        worth_a_pause = stacks or (reading and (reading.pages or reading.queues.library))
        if not (worth_a_pause and self._can_pause(target)):
            return examine.confirm(target, self.readers, reading) if reading else None
        # gdb often cannot make do with a sleeping thread's sp and pc.
        insist = procfs.threads(target.pid) if stacks and not self.ranks.unwinder else ()
        readers = self.readers if reading else None
        return (yield from self.ranks.examining(target.pid, readers, reading, insist))

    def _can_pause(self, target: Target) -> bool:
        if not NATIVE or self._options.unwinder == "gdb-attach":
            return False
        return target.elf_machine() in (NATIVE.elf_machine, None)

    def _report(self, answer: Answer, outcomes: dict[int, _Outcome], part: Part) -> None:
        """Each rank's queues and calls, or why it could not be read."""
        for pid, outcome in outcomes.items():
            queues = outcome.queues if isinstance(outcome, Examination) else outcome
            if isinstance(queues, Queues):
                answer.queues[pid] = queues
            elif isinstance(outcome, Exception):
                answer.error(pid, outcome, part)
        for pid, seen in self.ranks.seen.items():
            answer.calls(pid, seen.calls)

    def _name_frames(self, answer: Answer, deadline: float) -> None:
        """Look up each address once, a file at a time, so that a slow file costs only itself."""
        steps: dict[Image, dict[int, Step]] = defaultdict(dict)
        for step in self.ranks.steps():
            if step.image:
                steps[step.image][step.address] = step
        outcomes = timeout.each(
            lambda image: self.ranks.namer.learn(list(steps[image].values())),
            steps,
            patience=self.ranks.patience,
            deadline=deadline,
            linger=timeout.halfway(deadline),
        )
        for image, outcome in zip(steps, outcomes):
            if outcome:
                answer.note(Note(f"frames in {image.name} have no names: {outcome}", LONGER))
            if image.replaced:
                text = f"{image.name} was replaced or deleted after the job loaded it"
                answer.note(Note(f"{text}, so only its exported names are known"))
        if steps and not self._memory_to_spare:
            answer.note(
                Note("no debug files or Python frames were read: the job has no memory to spare")
            )

    def _report_stacks(
        self, answer: Answer, outcomes: dict[int, _Outcome], deadline: float
    ) -> None:
        for_gdb = []
        for pid, outcome in outcomes.items():
            if isinstance(outcome, Examination) and outcome.walks:
                self._report_walks(answer, pid, outcome)
            elif not isinstance(outcome, Exception):
                for_gdb.append(pid)
        if for_gdb:
            self._report_by_gdb(answer, for_gdb, deadline)

    def _report_by_gdb(self, answer: Answer, pids: list[int], deadline: float) -> None:
        from padbpy.agent.gdb import sessions
        from padbpy.agent.inspect import variables

        if self._options.unwinder != "auto":
            why = f"unwinder is {self._options.unwinder}"
        elif all(pid in self.ranks.seen for pid in pids):
            why = "libdw.so.1, from elfutils, was not found"
        else:
            why = "padbpy does not know this architecture"
        allowed = sessions.gdb_limits(self._options)
        if isinstance(allowed, Note):
            for pid in pids:
                answer.threads_from_proc(pid)
                answer.fail(pid, f"{why}, and {allowed.text}", allowed.remedy, "stacks")
            return
        answer.note(Note(f"gdb took the stacks, which is slower, because {why}"))
        read = variables.GdbReader(self.ranks, allowed, deadline).stacks
        patience = deadline + 1 - time.monotonic()
        outcomes = timeout.by_key(read, pids, deadline + 1, patience, allowed.width)
        for pid, outcome in outcomes.items():
            if isinstance(outcome, Exception):
                answer.error(pid, outcome, "stacks")
            else:
                answer.threads(pid, self.ranks.python.splice(pid, outcome))
                answer.calls(pid, finder.by_frames(outcome))

    def _report_walks(self, answer: Answer, pid: int, seen: Examination) -> None:
        threads = []
        for copy, walk in zip(seen.capture.threads, seen.walks):
            frames = tuple(frame for step in walk.steps for frame in self.ranks.namer.frames(step))
            call = seen.calls.get(copy.tid)
            threads.append(Thread(copy.tid, frames, copy.state, copy.wait, walk.incomplete, call))
        answer.threads(pid, self.ranks.python.splice(pid, threads))
        if seen.capture.refusal and any(thread.incomplete for thread in threads):
            reason, remedy = seen.capture.refusal
            answer.fail(pid, reason, remedy, "stacks")
        elif not threads[0].frames:
            advice = _NO_STOP if threads[0].state == "R" else None
            advice = LONGER if seen.capture.threads[0].spared == STARVED else advice
            answer.fail(pid, threads[0].incomplete or "", advice, "stacks")


def _early(deadline: float) -> float:
    """The deadline for a step that must leave most of the time to those after it."""
    return deadline - (deadline - time.monotonic()) * 2 / 3
