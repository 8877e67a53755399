"""What `Inspect` leaves for the rounds after it."""

from __future__ import annotations

from dataclasses import dataclass, field

from padbpy.agent.examine import Examination, Holder
from padbpy.agent.python import PythonStacks
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import Unwinder
from padbpy.agent.target import Target
from padbpy.model.stack import Thread


@dataclass
class Taken:
    namer: Namer
    unwinder: Unwinder | None
    holder: Holder
    python: PythonStacks = field(default_factory=lambda: PythonStacks(()))
    # By pid.
    targets: dict[int, Target] = field(default_factory=dict)
    seen: dict[int, Examination] = field(default_factory=dict)
    threads: dict[int, tuple[Thread, ...]] = field(default_factory=dict)  # as they were reported
