"""What gdb adds to a rank: variables for frames that libdw found, or the frames themselves."""

from __future__ import annotations

import os
from dataclasses import replace

from padbpy.agent.capture.copies import Capture, ThreadCopy
from padbpy.agent.capture.hold import observe
from padbpy.agent.capture.images import Module
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb import backtrace, sessions
from padbpy.agent.gdb.backtrace import GdbFrame
from padbpy.agent.gdb.mi import Gdb
from padbpy.agent.stacks.naming import Namer
from padbpy.agent.stacks.unwind import MOST_FRAMES, Walk
from padbpy.model.stack import Frame, Thread
from padbpy.runtimes import is_c_library, is_own_code

_OUTERMOST = {"_start", "clone", "clone3", "__clone", "__clone3", "thread_start", "main"}


def with_variables(
    allowed: sessions.GdbLimits,
    deadline: float,
    target: Target,
    capture: Capture,
    walks: list[Walk],
    namer: Namer,
) -> tuple[Thread, ...]:
    """The very stacks that were reported, with the values that they held at that instant."""
    steps = [step for walk in walks for step in walk.steps]
    modules = {Module(step.image, step.bias) for step in steps if step.image}
    capture = _with_recovered_registers(capture, walks)
    hidden = backtrace.environment_of(target)
    with sessions.served(allowed, deadline, target, capture, modules) as gdb:
        stacks = backtrace.backtraces(gdb, lambda _: None)
        backtrace.hide(gdb, hidden)
        threads = []
        for copy, walk in zip(capture.threads, walks):
            ours = [(step.pc, frame) for step in walk.steps for frame in namer.frames(step)]
            frames = _fill(gdb, ours, stacks.get(copy.tid, []))
            threads.append(Thread(copy.tid, frames or None, copy.state, copy.wait, walk.incomplete))
        return tuple(threads)


def unwound(
    allowed: sessions.GdbLimits,
    deadline: float,
    target: Target,
    capture: Capture | None,
    *,
    variables: bool,
    force: bool,
) -> tuple[Thread, ...]:
    """Stacks by gdb alone: from a capture, or with none, by attaching if that is safe or forced."""

    def library_at(pc: int) -> str | None:
        mapping = target.maps.at(pc)
        return os.path.basename(mapping.path) or None if mapping else None

    hidden = backtrace.environment_of(target) if variables else []
    if capture:
        modules: set[Module] = set(target.modules(" r-xp "))
        copies = list(capture.threads)
        session = sessions.served(allowed, deadline, target, capture, modules)
    else:
        copies = observe(target.pid, target.memory_fd)
        session = sessions.attached(allowed, deadline, target.pid, force=force)
    with session as gdb:
        stacks = backtrace.backtraces(gdb, library_at)
        if variables:
            backtrace.hide(gdb, hidden)
        return tuple(_thread(gdb, copy, stacks.get(copy.tid, []), variables) for copy in copies)


def _thread(gdb: Gdb, copy: ThreadCopy, theirs: list[GdbFrame], variables: bool) -> Thread:
    pairs = [(frame.pc, frame.frame) for frame in theirs]
    frames = _fill(gdb, pairs, theirs) if variables else tuple(frame for _, frame in pairs)
    incomplete = None
    if len(frames) >= MOST_FRAMES:
        incomplete = f"only the innermost {MOST_FRAMES} frames are shown"
    elif _OUTERMOST.isdisjoint(frame.function for frame in frames) and not _ends_in_libc(frames):
        incomplete = f"not stopped, because {copy.spared}" if copy.spared else "gdb got no further"
    return Thread(copy.tid, frames or None, copy.state, copy.wait, incomplete)


def _ends_in_libc(frames: tuple[Frame, ...]) -> bool:
    """A stripped C library gives no name to a thread's first frames, nor a stripped program."""
    return len(frames) > 3 and any(is_c_library(f.library) for f in frames[-2:])


def _fill(gdb: Gdb, ours: list[tuple[int, Frame]], theirs: list[GdbFrame]) -> tuple[Frame, ...]:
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
    found = backtrace.variables(gdb, list(matches.values()))
    frames = [frame for _, frame in ours]
    for index, match in matches.items():
        if values := found.get(match.level):
            frames[index] = replace(frames[index], params=values["params"], locals=values["locals"])
    return tuple(frames)


def _with_recovered_registers(capture: Capture, walks: list[Walk]) -> Capture:
    threads = tuple(
        replace(copy, registers=walk.steps[0].registers) if walk.steps else copy
        for copy, walk in zip(capture.threads, walks)
    )
    return replace(capture, threads=threads)
