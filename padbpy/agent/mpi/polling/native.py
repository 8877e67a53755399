"""The polling loop around a thread's machine frames.

A first pass, from the function's entry, finds what holds whenever a turn of the loop begins. A
second starts there and lets every poll fail. From its first poll or sleep, or from where the
thread was caught, no path may work or leave the loop.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple, TypeVar

from padbpy.agent.arch.state import ANY, State
from padbpy.agent.arch.x86_64 import effects
from padbpy.agent.arch.x86_64.effects import Access
from padbpy.agent.capture.images import Image
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.calls.entry import entries, is_decodable
from padbpy.agent.mpi.polling.callees import Callee, Program, program_of
from padbpy.agent.mpi.polling.loops import Loop
from padbpy.agent.mpi.polling.polls import Busy
from padbpy.agent.stacks.unwind import Step
from padbpy.runtimes import is_runtime
from padbpy.runtimes.mpi_calls import POLLS

Node = TypeVar("Node", bound=Hashable)


def nest(edges: Mapping[Node, Collection[Node]]) -> Iterator[tuple[set[Node], set[Node]]]:
    """Each loop's nodes, and those by which it is entered. A loop precedes those within it."""
    sources = sources_of(edges)
    pending = [edges]
    while pending:
        graph = pending.pop()
        for body in _components(graph):
            heads = {node for node in body if not sources[node] <= body} or {next(iter(body))}
            yield body, heads
            inner = body - heads
            pending.append({node: [to for to in graph[node] if to in inner] for node in inner})


def sources_of(edges: Mapping[Node, Collection[Node]]) -> dict[Node, set[Node]]:
    sources = defaultdict(set)
    for node, targets in edges.items():
        for target in targets:
            sources[target].add(node)
    return sources


def _components(edges: Mapping[Node, Collection[Node]]) -> Iterator[set[Node]]:
    """The strongly connected components that hold a cycle, by Kosaraju's method."""
    finished: list[Node] = []
    left: set[Node] = set()
    for root in edges:
        path = [] if root in left else [(root, iter(edges[root]))]
        left.add(root)
        while path:
            for node in path[-1][1]:
                if node not in left:
                    left.add(node)
                    path.append((node, iter(edges.get(node, ()))))
                    break
            else:
                finished.append(path.pop()[0])
    sources = sources_of(edges)
    for root in reversed(finished):
        body, pending = set(), [root]
        while pending:
            if (node := pending.pop()) in left:
                left.remove(node)
                body.add(node)
                pending += sources[node]
        if len(body) > 1 or (body and root in sources[root]):
            yield body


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
        computes = any(not body & self._waits for body, _ in nest(self._edges))
        return self._seen and self._polled and not computes

    def _leading_to(self, heads: set[int]) -> set[int]:
        sources = sources_of(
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
                effects.run(at)
            if one.mnemonic == "ret" or (callee and one.mnemonic == "jmp"):
                if here.calls:
                    effects.leave(at)
                    _, function, leader, resume = here.calls[-1]
                    yield here.at(function, leader, resume, here.calls[:-1]), state
                return
        last = block.instructions[-1]
        if block.indirect or (not block.successors and here.phase > _STARTING):
            raise Busy
        jumps = last.mnemonic[0] == "j" and len(set(block.successors)) == 2
        tested = effects.condition(state, last.mnemonic[1:]) if jumps else None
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
        effects.call(at, callee, polls_fail=here.phase != _FREE)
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


_MOST_FRAMES = 6
_MOST_TRIALS = 4


def find(target: Target, steps: Sequence[Step]) -> Loop | None:
    found = entries(target, steps)
    level = found[0].level + 1 if found else 0
    while level < len(steps) and _is_passage(steps[level]):
        level += 1
    image = steps[level].image if level < len(steps) else None
    if image is None or not is_decodable(image) or image.name.startswith("MPI."):  # mpi4py
        return None
    inner = steps[:level]
    if any(step.signal for step in inner):
        return None
    own = takewhile(lambda step: step.image is image, steps[level : level + _MOST_FRAMES])
    loop = _around(image, tuple(step.address for step in own))
    if not (loop and found):
        return loop
    name = found[0].function.name
    linked_in = steps[found[0].level].image is image
    called_back = not linked_in and any(step.image is image for step in inner)
    if name not in POLLS or called_back:
        return loop._replace(idle=False)
    return loop._replace(poll=name)


def _is_passage(step: Step) -> bool:
    """Whether a step is in a runtime library or a PLT stub."""
    if step.image is None or is_runtime(step.image.name):
        return step.image is not None
    return any(step.address in stubs for stubs in program_of(step.image).stubs)


@lru_cache(maxsize=4096)
def _around(image: Image, addresses: tuple[int, ...]) -> Loop | None:
    """The smallest loop that is idle, or else the smallest that polls."""
    program, smallest, trials = program_of(image), None, 0
    program.renew()
    for level, address in enumerate(addresses):
        bounds = program.code.bounds(address)
        blocks = program.blocks(bounds.start) if bounds else {}
        within = {at for at, one in blocks.items() if at <= address < one.instructions[-1].end}
        if not (bounds and within):
            break
        edges = {at: block.successors for at, block in blocks.items()}
        loops = [loop for loop in nest({-1: [bounds.start], **edges}) if loop[0] & within]
        for body, heads in reversed(loops):
            if not (poll := program.poll_in(blocks[at] for at in body)):
                continue
            if Trial(program, bounds.start, body, heads, addresses[level::-1]).is_idle():
                return Loop(poll, idle=True)
            smallest = smallest or Loop(poll, idle=False)
            if (trials := trials + 1) == _MOST_TRIALS:
                return smallest
    return smallest
