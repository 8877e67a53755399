"""The polling loop that a thread is in. None means that none is seen, or that it cannot be told."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from padbpy.agent.capture.target import Target
from padbpy.agent.stacks.unwind import Step
from padbpy.model.stack import Frame


class Loop(NamedTuple):
    poll: str  # the standard name of the MPI function that it polls
    idle: bool  # it does nothing else, and only that poll's success can end it


def native_loop(target: Target, steps: Sequence[Step]) -> Loop | None:
    try:
        from padbpy.agent.mpi.polling import native

        return native.find(target, steps)
    except Exception:  # capstone may not load, and a job's files may hold anything
        return None


def python_loop(target: Target, frames: Sequence[Frame]) -> Loop | None:
    """`frames` are innermost first."""
    if not any(frame.language == "python" for frame in frames):
        return None
    try:
        from padbpy.agent.mpi.polling import python

        return python.find(target, frames)
    except Exception:
        return None
