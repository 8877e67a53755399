"""The polling loop that a thread is in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from padbpy.agent.stacks.unwind import Step
from padbpy.agent.target import Target
from padbpy.model.stack import Frame


class Loop(NamedTuple):
    poll: str  # the standard name of the MPI function that it polls
    idle: bool  # it does nothing else, and only that poll's success can end it


def native_loop(target: Target, steps: Sequence[Step]) -> Loop | None:
    return None


def python_loop(target: Target, frames: Sequence[Frame]) -> Loop | None:
    return None


def preload() -> None:
    """Import all that reading a loop could need."""
