"""The MPI calls of one rank's threads, over the looks that it takes to read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.copies import Capture
from padbpy.agent.capture.memory import Memory
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.calls import Entry, entries, name_in
from padbpy.agent.mpi.waits import WAITS, Wait
from padbpy.agent.stacks.unwind import Step, Walk
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.stack import Thread
from padbpy.runtimes import is_parallel, is_programs, is_transport
from padbpy.runtimes.mpi import QUEUE_OF, SIGNATURES

if TYPE_CHECKING:
    from padbpy.agent.mpi.readers import QueueReaders

_FIELDS = ("communicator", "communicator_id", "peer", "tag", "bytes")
_WAITS_FOR_ALL = ("MPI_Wait", "MPI_Waitall")
_START_FRAMES = 3  # the C library's two, and the function that a thread was started in
_MOST_PAGES = 2048  # that the arguments may add to a look


def completed(call: MpiCall, queues: Queues) -> MpiCall:
    """A call with what it lacks filled in from its entry in the queues.

    Only for a call that is blocked: just before or after that, the entry may be another's.
    """
    name = QUEUE_OF.get(call.name)
    if name is None or name in (queues.totals or ()):
        return call
    known = {field: value for field in _FIELDS if (value := getattr(call, field)) is not None}
    # A large message that has begun to arrive has put its own source and tag for the wildcards.
    firm = {field: value for field, value in known.items() if value != "any"}
    candidates = {
        message
        for message in getattr(queues, name) or ()
        if all(getattr(message, field) in (value, None) for field, value in firm.items())
    }
    if len(candidates) != 1:
        return call
    (message,) = candidates
    found = {field: getattr(message, field) for field in _FIELDS if field not in known}
    return replace(call, direction="send" if name == "sends" else "receive", **found)


def by_frames(threads: Iterable[Thread]) -> dict[int, MpiCall]:
    """Names alone, by tid, for stacks that gdb took."""
    names = ((thread.tid, name_in(thread.frames or ())) for thread in threads)
    return {tid: MpiCall.named(name) for tid, name in names if name}


class CallFinder:
    """Finds each thread's call. Without `readers` it gives only names, with no disassembler."""

    def __init__(self, target: Target, readers: QueueReaders | None, before: Queues | None) -> None:
        self._target = target
        self._readers = readers
        self._before = before  # the queues some time before the first look
        self._blocked: dict[int, object] = {}
        self._requests: Sequence[int] = ()  # that the latest call to be read must wait for
        self._aides: set[int] = set()  # the library's own threads
        self.calls: dict[int, MpiCall] = {}  # by tid, as of the latest look
        self.pages: set[int] = set()  # that the next look should copy
        self.again = False  # another look would tell more

    def look(self, capture: Capture, walks: Sequence[Walk], queues: Queues | None) -> None:
        """`queues` are of the same look, or None."""
        self.calls, self.again = {}, False
        blocked, self._blocked = self._blocked, {}
        for thread, walk in zip(capture.threads, walks):
            steps = walk.steps[: walk.copied]
            if not (found := entries(self._target, steps)):
                if self._readers and _is_librarys(walk):
                    self._aides.add(thread.tid)
                continue
            call = self._detailed(capture, steps, found)
            fuller = completed(call, queues) if queues else call
            level = found[-1].level
            # A call that is only starting or ending has no request. One that is deep in the
            # library at two looks, with queues that have not moved since before them, is blocked.
            if fuller != call and queues == self._before and level > 0:
                self._blocked[thread.tid] = (fuller, [step.pc for step in steps[level + 1 :]])
                if blocked.get(thread.tid) == self._blocked[thread.tid]:
                    call = fuller
                else:
                    self.again = True
            self.calls[thread.tid] = call
        if self._readers:
            self._note_wait(capture)

    def _note_wait(self, capture: Capture) -> None:
        WAITS.pop(self._target, None)
        if len(self.calls) == 1:
            ((tid, call),) = self.calls.items()
            memory = capture.memory(self._target)
            WAITS[self._target] = Wait(memory, call, self._requests, {tid, *self._aides})

    def _detailed(self, capture: Capture, steps: list[Step], found: list[Entry]) -> MpiCall:
        call, image = MpiCall.named(found[0].function.name), steps[found[0].level].image
        self._requests = ()
        if not (self._readers and SIGNATURES.get(call.name) and image):
            return call
        if not code_of(image).decoder.dataflow:
            return call
        from padbpy.agent.mpi.calls.details import Details, dialect_of

        dialect = dialect_of(self._readers.libraries(self._target))
        if dialect is None:
            return call
        memory, readers = capture.memory(self._target), self._readers

        def read(copy: Memory) -> tuple[MpiCall, Sequence[int]]:
            details = Details(self._target, steps, found, copy, readers, dialect)
            return details.call(), details.requests() if call.name in _WAITS_FOR_ALL else ()

        if detailed := memory.steadily(read):
            call, self._requests = detailed
        elif len(memory.used) <= _MOST_PAGES:
            self.pages |= memory.used
            self.again = True
        return call


def _is_librarys(walk: Walk) -> bool:
    """Whether a thread was started by MPI or a transport, and runs nothing of the program's."""
    names = [step.image.name if step.image else None for step in walk.steps]
    if walk.incomplete or None in names or any(map(is_programs, names)):
        return False
    return any(is_parallel(name) or is_transport(name) for name in names[-_START_FRAMES:])
