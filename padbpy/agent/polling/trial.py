"""Running a loop of machine code in the abstract, to see what it does if every poll fails.

A first pass, from the function's entry, finds what holds whenever a turn of the loop begins. A
second starts there and lets every poll fail. From its first poll or sleep, or from where the
thread was caught, no path may work or leave the loop.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.agent.polling import cycles, x86_calls, x86_effects
from padbpy.agent.polling.callees import Callee, Program
from padbpy.agent.polling.polls import Busy
from padbpy.agent.polling.state import State
from padbpy.agent.polling.terms import ANY
from padbpy.agent.polling.x86_access import Access

_MOST_STEPS = 60_000  # instructions and joined values: under a second
_DEEPEST = 8
_SMALL = 200  # instructions, of a callee that is followed though it does not poll
# A turn's states before and after its first poll are kept apart, as in `all = 1; for (...) ...`.
_FREE, _STARTING, _BEFORE_POLL, _AFTER_POLL = range(4)


class Call(NamedTuple):
    back: int  # the return address
    function: int  # the caller's start, block, and the instruction in it to go on with
    block: int
    resume: int


class Point(NamedTuple):
    phase: int
    block: int
    resume: int
    function: int
    calls: tuple[Call, ...]
    poll: int = 0  # the latest to fail, which tells paths apart in `while (!a || !b) ...`

    def at(self, function: int, block: int, resume: int, calls: tuple[Call, ...]) -> Point:
        return Point(self.phase, block, resume, function, calls, self.poll)

    def place(self) -> Point:
        return self._replace(phase=_FREE, poll=0)


class Trial:
    """`caught` is the thread's address in each function, from the loop's own inwards."""

    def __init__(
        self, program: Program, start: int, body: set[int], heads: set[int], caught: tuple[int, ...]
    ) -> None:
        self._program, self._start = program, start
        self._body, self._heads = body, heads
        self._caught, self._backs = caught[-1], [address + 1 for address in caught[:-1]]
        self._budget = _MOST_STEPS
        self._edges: dict[Point, set[Point]] = defaultdict(set)
        self._waits: set[Point] = set()
        self._seen = self._polled = False
        self._useful = self._leading_to(heads)

    def is_idle(self) -> bool:
        try:
            free = self._explore({Point(_FREE, self._start, 0, self._start, ()): State()})
            starts = {p._replace(phase=_STARTING): s for p, s in free.items() if self._is_head(p)}
            self._edges[Point(-1, 0, 0, 0, ())] = {start.place() for start in starts}
            self._explore(starts)
        except Busy:
            return False
        # An inner loop that neither polls nor sleeps computes something.
        computes = any(not body & self._waits for body, _ in cycles.nest(self._edges))
        return self._seen and self._polled and not computes

    def _leading_to(self, heads: set[int]) -> set[int]:
        sources = cycles.sources_of(
            {at: block.successors for at, block in self._program.blocks(self._start).items()}
        )
        found, pending = set(), list(heads)
        while pending:
            if (block := pending.pop()) not in found:
                found.add(block)
                pending += sources[block]
        return found

    def _is_head(self, point: Point) -> bool:
        return not (point.calls or point.resume) and point.block in self._heads

    def _explore(self, starts: dict[Point, State]) -> dict[Point, State]:
        states = dict(starts)
        sources: dict[Point, set[Point | None]] = defaultdict(set, {p: {None} for p in states})
        pending = sorted(map(_in_order, states))
        while pending:
            _, point = heapq.heappop(pending)
            for onward, state in self._run(point, states[point].fork()):
                if not self._goes_on(onward):
                    continue
                if onward.phase == _AFTER_POLL and self._is_head(onward):
                    onward = onward._replace(phase=_BEFORE_POLL)
                if point.phase > _STARTING:
                    self._edges[point.place()].add(onward.place())
                sources[onward].add(point)
                if len(sources[onward]) > 1:
                    self._budget -= len(state.values) + 2 * len(state.facts)
                    state = states[onward].joined(state, onward)
                if onward not in states or not state.same_as(states[onward]):
                    states[onward] = state
                    if _in_order(onward) not in pending:
                        heapq.heappush(pending, _in_order(onward))
        return states

    def _goes_on(self, point: Point) -> bool:
        if point.calls or point.block in (self._useful if point.phase == _FREE else self._body):
            return True
        # Of `for (;;) for (i = 0; i < n; i++)`, a compiler makes an empty loop for n <= 0.
        block = self._program.blocks(self._start)[point.block]
        empty = all(one.mnemonic in ("jmp", "nop") for one in block.instructions)
        if point.phase > _STARTING and not (empty and block.successors == [point.block]):
            raise Busy
        return False

    def _run(self, point: Point, state: State) -> Iterator[tuple[Point, State]]:
        block, here = self._program.blocks(point.function)[point.block], point
        innermost = point.phase != _FREE and [call.back for call in point.calls] == self._backs
        for index in range(point.resume, len(block.instructions)):
            one = block.instructions[index]
            self._budget -= 1
            if self._budget < 0:
                raise Busy
            if innermost and one.address <= self._caught < one.end:
                self._seen |= here.phase > _STARTING
                here = here._replace(phase=max(here.phase, _BEFORE_POLL))
            at = Access(state, one, point, strict=here.phase > _STARTING)
            callee = self._program.callee(one)
            if callee and self._follows(callee, here):
                calls = here.calls
                if one.mnemonic == "call":
                    at.move_stack(-8)
                    calls += (Call(one.end, here.function, here.block, index + 1),)
                yield here.at(callee.start, callee.start, 0, calls), state
                return
            if callee and callee.kind == "fatal":
                at.work()
                return
            if callee:
                here = self._call(at, callee, here)
            elif one.mnemonic != "ret":
                x86_effects.run(at)
            if one.mnemonic == "ret" or (callee and one.mnemonic == "jmp"):
                if here.calls:
                    x86_calls.leave(at)
                    _, function, leader, resume = here.calls[-1]
                    yield here.at(function, leader, resume, here.calls[:-1]), state
                return
        last = block.instructions[-1]
        if block.indirect or (not block.successors and here.phase > _STARTING):
            raise Busy
        jumps = last.mnemonic[0] == "j" and len(set(block.successors)) == 2
        tested = x86_effects.condition(state, last.mnemonic[1:]) if jumps else None
        for successor in block.successors:
            onward = state.fork()
            if tested:
                orders = ANY & ~tested[1] if successor == last.end else tested[1]
                if not onward.assume(tested[0], orders):
                    continue
            yield here._replace(block=successor, resume=0), onward

    def _follows(self, callee: Callee, here: Point) -> bool:
        if callee.kind != "own" or len(here.calls) >= _DEEPEST:
            return False
        if here.phase > _STARTING:
            return bool(self._program.blocks(callee.start))
        summary = self._program.summary(callee.start)
        inside = (here.calls[0].block if here.calls else here.block) in self._body
        on_the_stack = here.phase == _STARTING and len(here.calls) < len(self._backs)
        if not (inside and (summary.poll or on_the_stack)) and summary.size > _SMALL:
            return False
        return bool(self._program.blocks(callee.start))

    def _call(self, at: Access, callee: Callee, here: Point) -> Point:
        x86_calls.call(at, callee, polls_fail=here.phase != _FREE)
        if here.phase == _FREE or callee.kind not in ("poll", "sleep"):
            return here
        self._waits.add(here.place())
        self._polled |= callee.kind == "poll" and here.phase > _STARTING
        if callee.kind == "sleep":
            return here._replace(phase=max(here.phase, _BEFORE_POLL))
        return here._replace(
            phase=_AFTER_POLL, poll=here.calls[0].back if here.calls else at.one.end
        )


def _in_order(point: Point) -> tuple[tuple[int, ...], Point]:
    """Roughly the order of execution, so that a join waits for both its paths."""
    return (point.phase, *(call.back - 1 for call in point.calls), point.block), point
