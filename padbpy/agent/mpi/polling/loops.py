"""The polling loop that a thread is in. None means that none is seen, or that it cannot be told."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.polling import Loop
from padbpy.agent.stacks.unwind import Step
from padbpy.model.stack import Frame


def native_loop(target: Target, steps: Sequence[Step]) -> Loop | None:
    try:
        from padbpy.agent.mpi.polling import native

        return native.find(target, steps)
    except Exception:  # a job's files may hold anything
        logging.getLogger(__name__).debug("looking for a loop in machine code", exc_info=True)
        return None


def python_loop(target: Target, frames: Sequence[Frame]) -> Loop | None:
    """`frames` are innermost first."""
    if not any(frame.language == "python" for frame in frames):
        return None
    try:
        from padbpy.agent.mpi.polling import python

        return python.find(target, frames)
    except Exception:
        logging.getLogger(__name__).debug("looking for a loop in Python source", exc_info=True)
        return None
