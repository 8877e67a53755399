"""A rank of torch.distributed, read while it runs. See docs/internals/pytorch.md."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.cpython_frames import LiveFrame, Place
from padbpy.agent.torch.calls import WAIT, Calls, Waiting, bare, waiting
from padbpy.agent.torch.communicators import Communicators
from padbpy.agent.torch.groups import Distributed
from padbpy.agent.torch.histories import HistoryReader
from padbpy.agent.torch.sites import Sites
from padbpy.agent.torch.unfinished import Unfinished
from padbpy.model.histories import Histories, Site
from padbpy.model.queues import MpiCall, Queues, Traffic
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes.torch import TORCH

_UNREAD = (Unreadable, ValueError, OSError)
_TRIES = 3  # a rank may make or destroy a group while it is read
_NO_ARRIVALS = "PyTorch keeps no list of unexpected messages"


class Reading(NamedTuple):
    queues: Queues
    calls: dict[int, MpiCall]  # by tid


class TorchReader:
    """One for each agent. It keeps what it learns of each library."""

    def __init__(self) -> None:
        self._histories = HistoryReader()

    def counts(self, target: Target) -> Hashable | None:
        """They change whenever the rank issues or finishes an operation, or makes a group."""
        with contextlib.suppress(*_UNREAD):
            if distributed := Distributed.of(target):
                return self._counts(target, distributed)
        return None

    def read(self, target: Target, threads: Sequence[Thread]) -> Reading | None:
        """None unless the process has begun to use torch.distributed."""
        waits = {thread: wait for thread in threads if (wait := waiting(thread))}
        calls = {thread.tid: bare(wait.name) for thread, wait in waits.items() if wait.name}
        # A future may be awaited with no other rank in sight.
        joining = any(call.name != WAIT for call in calls.values())
        for _ in range(_TRIES):
            try:
                distributed = Distributed.of(target)
                if not (distributed and (joining or distributed.has_begun())):
                    return None
                return self._read(target, distributed, waits, calls)
            except _UNREAD as error:
                reason = f"its process groups could not be read: {error}"
        return Reading(Queues.unknown(reason, TORCH.name), calls) if calls else None

    def _counts(self, target: Target, distributed: Distributed) -> Hashable | None:
        groups = distributed.addresses()
        counts = self._histories.counts(target, groups) if groups else ()
        return None if counts is None else (distributed.made(), counts)

    def _read(
        self,
        target: Target,
        distributed: Distributed,
        waits: Mapping[Thread, Waiting],
        named: Mapping[int, MpiCall],
    ) -> Reading:
        before, own = self._counts(target, distributed), distributed.world()
        renumbered = own[0] if own and target.rank not in (-1, own[0]) else None
        communicators = Communicators(distributed.groups(), ranks_agree=renumbered is None)
        made, sites = distributed.made(), _Sites(target, distributed)
        addresses = {group.name: group.address for group in communicators.groups if group.address}
        recorded = self._histories.read(target, addresses, sites.recorded)
        unfinished = Unfinished(communicators, recorded.groups)

        still = _still(distributed, communicators, waits)
        after = self._counts(target, distributed)
        calls = {**named, **{thread.tid: call for thread, call in still.items() if call}}
        framed = list(calls.values())
        unfinished.leave_out_barriers(framed)
        for thread, call in still.items() if before == after else ():
            site = sites.of(reversed(distributed.stacks.get(thread.tid, ())))
            if whole := unfinished.awaited(waits[thread], call, site, framed):
                calls[thread.tid] = whole

        seen = Traffic(unfinished.messages("receive"), unfinished.messages("send"), None)
        listed = unfinished.lists_messages
        queues = Queues(
            tuple(communicators),
            seen.receives if listed else None,
            seen.sends if listed else None,
            None,
            library=" ".join(filter(None, (TORCH.name, distributed.version()))),
            reason=_reason(target, renumbered, listed=listed),
            partial=seen if not listed and (seen.receives or seen.sends) else None,
            histories=Histories(
                tuple(unfinished.histories.values()), made or None, recorded.setting
            ),
        )
        return Reading(queues, calls)


def _reason(target: Target, renumbered: int | None, *, listed: bool) -> str:
    if renumbered is not None:
        return (
            f"torch numbers rank {target.rank} as {renumbered}, so members and peers are left out"
        )
    return _NO_ARRIVALS if listed else "not every backend's sends and receives could be read"


def _still(
    distributed: Distributed, communicators: Communicators, waits: Mapping[Thread, Waiting]
) -> dict[Thread, MpiCall | None]:
    """The threads that are where they were seen, with what their frames say twice running."""
    calls, found = Calls(distributed, communicators), {}
    stacks = {thread: distributed.stacks.get(thread.tid, []) for thread in waits}
    for thread, stack in stacks.items():
        seen = [(frame.path, frame.line or 0) for frame in thread.frames or () if frame.language]
        with contextlib.suppress(*_UNREAD):
            if seen[:1] in ([], [(frame.path, frame.line) for frame in stack[-1:]]):
                call = calls.of(waits[thread], stack)
                if call == calls.of(waits[thread], stack):
                    found[thread] = call
    again = distributed.read_stacks() if found else {}
    return {one: call for one, call in found.items() if again.get(one.tid, []) == stacks[one]}


def _frame(place: Place | LiveFrame) -> Frame:
    file = os.path.basename(place.path)
    return Frame(place.function, file, place.line or None, None, place.path, language="python")


class _Sites:
    """The user's line, from frames that are innermost first."""

    def __init__(self, target: Target, distributed: Distributed) -> None:
        self._sites, self._frames = Sites(target), distributed.frames

    def of(self, places: Iterable[Place | LiveFrame]) -> Site | None:
        return self._sites.of([_frame(place) for place in places])

    def recorded(self, traceback: Sequence[tuple[int, int]]) -> Site | None:
        with contextlib.suppress(*_UNREAD):
            return self.of(self._frames.place(code, offset) for code, offset in traceback)
        return None
