"""The operation of torch.distributed that a thread waits in.

Its native frames say that it waits. Its Python frames say in what, where torch.distributed has one.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from padbpy.agent.stacks.cpython_frames import LiveFrame, PythonFrame
from padbpy.agent.torch.communicators import Communicators
from padbpy.agent.torch.groups import C10D, INIT, MAKERS, RENDEZVOUS, Distributed, Group
from padbpy.model.queues import Communicator, Direction, MpiCall
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes import is_gpu, is_runtimes_thread, operation, wait_name
from padbpy.runtimes.torch import ON_GPU

WAIT = "wait"
_STORE, _NEW_GROUP = "store.wait", "new_group"
# With TORCH_DISTRIBUTED_DEBUG=DETAIL, one comes before every collective is issued.
MONITORED = "monitored_barrier"
_STORE_BARRIER = "_store_based_barrier"
# The functions of distributed_c10d, whose variants add to these names.
_OPERATION = re.compile(
    r"_?(all_gather|all_reduce|all_to_all|(?:monitored_)?barrier|broadcast|reduce_scatter|reduce"
    r"|gather|scatter|send|recv)(_\w+)?"
)
_AUTOGRAD = "torch::autograd::"  # whose threads run a backward pass on a GPU
_GPU_BACKEND = re.compile(r"c10d::[\w:]*[NX]CCL::")
_CONNECTING = tuple(f"lib{name}." for name in ON_GPU)  # a thread stays in these only to connect
DIRECTIONS: dict[str, Direction] = {"send": "send", "recv": "receive"}


class Waiting(NamedTuple):
    """What a thread's stack showed when it was looked at."""

    name: str | None  # the operation; None for one that is only within a GPU's library
    issued: bool  # it waits for work that it has issued, as against a connection or a key
    on_gpu: bool  # it is within a GPU's library, or waits for a GPU's backend


def waiting(thread: Thread) -> Waiting | None:
    """None unless the thread may be waiting for other ranks."""
    frames = thread.frames or ()
    native = list(takewhile(lambda frame: not frame.language, frames))
    python = [frame for frame in frames if frame.language]
    name = next(filter(None, (wait_name(frame.function) for frame in reversed(native))), None)
    issued = name == WAIT or name in DIRECTIONS
    # A GPU's libraries have threads of their own, and so do torch's backends and stores.
    if not (python or any((frame.function or "").startswith(_AUTOGRAD) for frame in native)):
        return Waiting(name, issued, False) if name and not is_runtimes_thread(frames) else None
    on_gpu = any(is_gpu(f.library) or _GPU_BACKEND.match(f.function or "") for f in native)
    if not name and any((frame.library or "").startswith(_CONNECTING) for frame in native):
        name = WAIT
    if python and name != MONITORED and (name or _only_waits(python[0])):
        name = _by_python(python) or (_STORE if name in (None, _NEW_GROUP) else name)
    return Waiting(name, issued, on_gpu) if name or on_gpu else None


def _only_waits(frame: Frame) -> bool:
    return _in_c10d(frame) == _STORE_BARRIER or (frame.path or "").endswith(RENDEZVOUS)


def _by_python(frames: Sequence[Frame]) -> str | None:
    """The frames are innermost first."""
    functions = list(map(_in_c10d, frames))
    if INIT in functions:
        return INIT
    if any(maker in functions for maker in MAKERS):
        # The barrier after a group is made awaits the ranks outside it too.
        return _STORE if _STORE_BARRIER in functions else _NEW_GROUP
    return called(frames[0])


class Calls:
    """The readers raise `Unreadable` or ValueError."""

    def __init__(self, distributed: Distributed, communicators: Communicators) -> None:
        self._distributed, self._communicators = distributed, communicators
        self._python = distributed.python

    def of(self, wait: Waiting, stack: Sequence[LiveFrame]) -> MpiCall | None:
        """As far as the Python frames tell, which are outermost first."""
        if not wait.name:
            return None
        group = self._distributed.making(stack)
        if group and (group.is_default or wait.name != _STORE):
            name = INIT if group.is_default else _NEW_GROUP
            return on(bare(name), self._communicators.of(group))
        if stack and (given := called(stack[-1])):
            name = MONITORED if wait.name == MONITORED else given
            return self._given(name, stack[-1], on_gpu=wait.on_gpu)
        if wait.name == MONITORED and len(groups := self._communicators.groups) == 1:
            return on(bare(MONITORED), self._communicators.of(groups[0]))
        return bare(wait.name)

    def _given(self, name: str, frame: LiveFrame, *, on_gpu: bool) -> MpiCall:
        """From the arguments."""
        variables = self._distributed.frames.variables(frame)
        given = {key: value for key, value in variables.items() if not self._python.is_none(value)}
        if not (group := self._communicators.at(given.get("group"))):
            return bare(name)
        backend = None if on_gpu or not group.backends else group.backends[-1]
        call = on(bare(name), self._communicators.of(group, backend))
        kind = operation(name)
        side = "src" if kind.from_root or kind.kind == "receive" else "dst"
        other = self._member(group, given.get(side), given.get(f"group_{side}"))
        if kind.from_root or kind.to_root:
            return replace(call, root=other)
        if not call.direction:
            return call
        anyone = name == "recv" and not {"src", "group_src"} & given.keys()
        tag = self._number(given["tag"]) if "tag" in given else 0
        return replace(call, peer="any" if anyone else other, tag=tag)

    def _member(self, group: Group, rank: int | None, place: int | None) -> int | None:
        """torch takes either a global rank or a place in the group."""
        number, members = self._number(place), group.members or ()
        if number is None and (given := self._number(rank)) is not None and given in members:
            number = members.index(given)
        return self._communicators.rank(group, number)

    def _number(self, value: int | None) -> int | None:
        """None for NumPy's integers, which torch takes too."""
        with contextlib.suppress(ValueError):
            return self._python.number(value) if value else None
        return None


def bare(name: str) -> MpiCall:
    return replace(MpiCall.named(name), direction=DIRECTIONS.get(name))


def on(call: MpiCall, communicator: Communicator) -> MpiCall:
    return replace(call, communicator=communicator.name, communicator_id=communicator.id)


def _in_c10d(frame: Frame | LiveFrame | PythonFrame) -> str | None:
    return frame.function if (frame.path or "").endswith(C10D) else None


def called(frame: Frame | LiveFrame | PythonFrame) -> str | None:
    found = _OPERATION.fullmatch(_in_c10d(frame) or "")
    return found[1] if found else None
