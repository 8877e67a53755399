"""The polling loop around a thread's machine frames.

A first pass, from the function's entry, finds what holds whenever a turn of the loop begins. A
second starts there and lets every poll fail. From its first poll or sleep, no path may work or
leave the loop, and one must pass where the thread was caught. A thread that was caught between
polls may yet be on its way out, so only a sample in a poll or a sleep shows that it waits.
"""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from itertools import takewhile
from typing import Literal, NamedTuple, TypeVar

from padbpy.agent.arch.interface import Linkage
from padbpy.agent.arch.symbolic import Block, Busy, Execution, Instruction, Interpreter, State
from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.images import Image
from padbpy.agent.capture.target import Target
from padbpy.agent.mpi.calls import entries
from padbpy.agent.mpi.polling import Loop
from padbpy.agent.stacks.unwind import Step
from padbpy.graphs import components
from padbpy.runtimes import is_binding, is_runtime
from padbpy.runtimes.mpi import INITS, POLLS, SHARES_MEMORY, Function, function_of

Node = TypeVar("Node", bound=Hashable)

_MOST_STEPS = 60_000  # instructions and joined values: under a second
_DEEPEST = 8
_MOST_FRAMES = 6
_MOST_TESTS = 4
_SMALL = 200  # instructions, of a callee that is followed though it does not poll
# A turn's states before and after its first poll are kept apart, as in `all = 1; for (...) ...`.
_FREE, _STARTING, _BEFORE_POLL, _AFTER_POLL = range(4)

_DEEPEST_SUMMARY = 6
_LARGEST_CALLEE = 4096  # bytes
_MOST_CALLEES = 200  # read for one question
_UNKNOWN_SIZE = 1 << 20

# "plain" functions use the pointers that they are given, but pass them to no other thread.
_Kind = Literal["poll", "sleep", "errno", "fatal", "plain", "own", "unknown"]
_KINDS: dict[_Kind, str] = {
    "sleep": r"_*(u|nano|clock_nano|thrd_)?sleep|_*(sched|pthread|thrd)_yield"
    r"|_gfortran_sleep_i[48]_sub|_ZNSt11this_thread11__sleep_for.*",
    "errno": r"__errno_location",
    "fatal": r"abort|_?exit|__assert_fail|__stack_chk_fail|_Unwind_Resume|__cxa_throw"
    r"|_ZSt\d+__throw_.*|_gfortran_(runtime_error|os_error|(error_)?stop_).*",
    "plain": r"(__|__isoc\d+_)?(v?[fs]?n?printf|[fs]?scanf|f?puts|putchar|fflush|fwrite|str\w+"
    r"|mem(set|cpy|move|cmp)|ato[ifl]|[mc]alloc|free|time|clock_gettime|gettimeofday|getpid"
    r"|gethostname)(_chk)?|_gfortran_\w+|_Z(nw|na|dl|da)\w+",
}


class _Callee(NamedTuple):
    kind: _Kind
    start: int = 0  # of the program's own
    function: Function | None = None


class _Summary(NamedTuple):
    poll: str | None
    size: int  # in instructions, with all that it calls


class _Program:
    """An image's functions, as far as they have been read."""

    def __init__(self, image: Image, linkage: Linkage, interpreter: Interpreter) -> None:
        self.interpreter, self._linkage = interpreter, linkage
        self.code = code_of(image)
        self._elf, self._imports = image.elf, image.elf.imports
        self._static = any(map(image.elf.symbol, (INITS[0], "nanosleep")))
        self._blocks: dict[int, Mapping[int, Block]] = {}
        self._callees: dict[int, _Callee] = {}
        self._summaries: dict[tuple[int, int], _Summary] = {}
        self._allowance = _MOST_CALLEES

    def blocks(self, start: int) -> Mapping[int, Block]:
        """Empty if the function cannot be followed."""
        if start not in self._blocks:
            self._blocks[start] = self.interpreter.blocks(self.code, start)
        return self._blocks[start]

    def callee(self, instruction: Instruction) -> _Callee | None:
        """For a call, or a jump through a pointer."""
        if (kind := instruction.kind) not in ("call", "jump"):
            return None
        if (address := instruction.target) is not None:
            return self._at(address) if kind == "call" else None
        if (slot := instruction.slot) is not None:
            return self._imported(slot)
        return _Callee("unknown") if kind == "call" else None

    def renew(self) -> None:
        """Allow more callees to be read, for a new question."""
        self._allowance = _MOST_CALLEES

    def poll_in(self, blocks: Iterable[Block]) -> str | None:
        return self._summarise(blocks, 0).poll

    def summary(self, start: int, depth: int = 1) -> _Summary:
        if (start, depth) not in self._summaries:
            small = 0 < len(self.code.bounds(start) or ()) <= _LARGEST_CALLEE
            if not small or depth > _DEEPEST_SUMMARY or self._allowance <= 0:
                return _Summary(None, _UNKNOWN_SIZE)
            self._allowance -= 1
            blocks = self.blocks(start).values()
            found = self._summarise(blocks, depth) if blocks else _Summary(None, _UNKNOWN_SIZE)
            self._summaries[start, depth] = found
        return self._summaries[start, depth]

    def _summarise(self, blocks: Iterable[Block], depth: int) -> _Summary:
        instructions = [instruction for block in blocks for instruction in block.instructions]
        instructions.sort(key=lambda instruction: instruction.address)
        callees = list(filter(None, map(self.callee, instructions)))
        own = [self.summary(callee.start, depth + 1) for callee in callees if callee.kind == "own"]
        polls = [call.function.name for call in callees if call.kind == "poll" and call.function]
        polls += [summary.poll for summary in own if summary.poll]
        size = len(instructions) + sum(summary.size for summary in own)
        return _Summary(polls[0] if polls else None, size)

    def _at(self, address: int) -> _Callee:
        if address not in self._callees:
            slot = self._linkage.stub_slot(self.code, address)
            if slot is not None:
                self._callees[address] = self._imported(slot)
            elif not self._static:
                self._callees[address] = _Callee("own", address)
            else:
                named = filter(None, map(_named, self._elf.names(address)))
                known = [callee for callee in named if callee.kind != "plain" or callee.function]
                self._callees[address] = known[0] if known else _Callee("own", address)
        return self._callees[address]

    def _imported(self, slot: int) -> _Callee:
        name, address = self._imports.get(slot, ("", 0))
        return _named(name) or _Callee("own" if address else "unknown", address)


@cache
def _named(name: str) -> _Callee | None:
    if function := function_of(name):
        if function.name in SHARES_MEMORY:
            return _Callee("unknown")
        return _Callee("poll" if function.name in POLLS else "plain", function=function)
    return next(
        (_Callee(kind) for kind, names in _KINDS.items() if re.fullmatch(names, name)), None
    )


@cache
def _program_of(image: Image) -> _Program | None:
    """None if loops cannot be interpreted on its processor."""
    decoder = code_of(image).decoder
    linkage, interpreter = decoder.linkage, decoder.interpreter
    return _Program(image, linkage, interpreter) if linkage and interpreter else None


class _Call(NamedTuple):
    back: int  # the return address
    function: int  # the caller's start, block, and the instruction in it to go on with
    block: int
    resume: int


class _Point(NamedTuple):
    phase: int
    block: int
    resume: int
    function: int
    calls: tuple[_Call, ...]
    poll: int = 0  # the latest to fail, which tells paths apart in `while (!a || !b) ...`

    def at(self, function: int, block: int, resume: int, calls: tuple[_Call, ...]) -> _Point:
        return _Point(self.phase, block, resume, function, calls, self.poll)

    def place(self) -> _Point:
        return self._replace(phase=_FREE, poll=0)


class _LoopTest:
    """Whether one loop is idle.

    `caught` is the thread's address in each function, from the loop's own inwards.
    """

    def __init__(
        self,
        program: _Program,
        start: int,
        body: set[int],
        heads: set[int],
        caught: tuple[int, ...],
    ) -> None:
        self._program, self._interpreter, self._start = program, program.interpreter, start
        self._body, self._heads = body, heads
        self._caught, self._backs = caught[-1], [address + 1 for address in caught[:-1]]
        self._budget = _MOST_STEPS
        self._edges: dict[_Point, set[_Point]] = defaultdict(set)
        self._waits: set[_Point] = set()
        self._seen = self._polled = False
        self._useful = self._leading_to(heads)

    def is_idle(self) -> bool:
        try:
            entry = _Point(_FREE, self._start, 0, self._start, ())
            free = self._explore({entry: self._interpreter.entry_state()})
            starts = {p._replace(phase=_STARTING): s for p, s in free.items() if self._is_head(p)}
            self._edges[_Point(-1, 0, 0, 0, ())] = {start.place() for start in starts}
            self._explore(starts)
        except Busy:
            return False
        # An inner loop that neither polls nor sleeps computes something.
        computes = any(not body & self._waits for body, _ in _nested_loops(self._edges))
        return self._seen and self._polled and not computes

    def _leading_to(self, heads: set[int]) -> set[int]:
        sources = _sources_of(
            {at: block.successors for at, block in self._program.blocks(self._start).items()}
        )
        found, pending = set(), list(heads)
        while pending:
            if (block := pending.pop()) not in found:
                found.add(block)
                pending += sources[block]
        return found

    def _is_head(self, point: _Point) -> bool:
        return not (point.calls or point.resume) and point.block in self._heads

    def _explore(self, starts: dict[_Point, State]) -> dict[_Point, State]:
        states = dict(starts)
        sources: dict[_Point, set[_Point | None]] = defaultdict(set, {p: {None} for p in states})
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

    def _goes_on(self, point: _Point) -> bool:
        if point.calls or point.block in (self._useful if point.phase == _FREE else self._body):
            return True
        # Of `for (;;) for (i = 0; i < n; i++)`, a compiler makes an empty loop for n <= 0.
        block = self._program.blocks(self._start)[point.block]
        empty = all(instruction.kind in ("jump", "nop") for instruction in block.instructions)
        if point.phase > _STARTING and not (empty and block.successors == [point.block]):
            raise Busy
        return False

    def _run(self, point: _Point, state: State) -> Iterator[tuple[_Point, State]]:
        """Run to the end of a block, or into or out of a function."""
        block, here = self._program.blocks(point.function)[point.block], point
        innermost = [call.back for call in point.calls] == self._backs
        for index in range(point.resume, len(block.instructions)):
            instruction = block.instructions[index]
            strict, kind = here.phase > _STARTING, instruction.kind
            self._count(instruction, waiting=innermost and strict)
            execution = self._interpreter.execution(state, instruction, point, strict=strict)
            callee = self._program.callee(instruction)
            if callee and self._follows(callee, here):
                calls = here.calls
                if kind == "call":
                    execution.enter()
                    calls += (_Call(instruction.end, here.function, here.block, index + 1),)
                yield here.at(callee.start, callee.start, 0, calls), state
                return
            if callee and callee.kind == "fatal" and not strict:
                return
            if callee:
                here = self._call(execution, callee, here, instruction.end)
            elif kind != "return":
                execution.run()
            if kind == "return" or (callee and kind == "jump"):
                if here.calls:
                    execution.leave()
                    _, function, leader, resume = here.calls[-1]
                    yield here.at(function, leader, resume, here.calls[:-1]), state
                return
        yield from self._branch(block, here, state)

    def _count(self, instruction: Instruction, *, waiting: bool) -> None:
        """`waiting`: a poll or a sleep has gone before, and the callers are the thread's."""
        self._budget -= 1
        if self._budget < 0:
            raise Busy
        self._seen |= waiting and instruction.address <= self._caught < instruction.end

    def _branch(self, block: Block, here: _Point, state: State) -> Iterator[tuple[_Point, State]]:
        if block.indirect or (not block.successors and here.phase > _STARTING):
            raise Busy
        for successor, onward in self._interpreter.branches(block, state):
            yield here._replace(block=successor, resume=0), onward

    def _follows(self, callee: _Callee, here: _Point) -> bool:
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

    def _call(self, execution: Execution, callee: _Callee, here: _Point, back: int) -> _Point:
        """Call a function that is not followed. Within the loop, every poll fails."""
        fails = here.phase != _FREE and callee.kind == "poll"
        if not fails and callee.kind not in ("sleep", "errno"):
            if here.phase > _STARTING:
                raise Busy
            execution.lend_pointers(shared=callee.kind not in ("poll", "plain"))
        execution.step_over(_failure(callee) if fails else None)
        if here.phase == _FREE or callee.kind not in ("poll", "sleep"):
            return here
        self._waits.add(here.place())
        self._polled |= callee.kind == "poll" and here.phase > _STARTING
        if callee.kind == "sleep":
            return here._replace(phase=max(here.phase, _BEFORE_POLL))
        return here._replace(phase=_AFTER_POLL, poll=here.calls[0].back if here.calls else back)


def _failure(callee: _Callee) -> dict[int, int]:
    """What a poll writes through its arguments when it fails."""
    assert callee.function
    poll = POLLS[callee.function.name]
    has_error = callee.function.binding in ("fortran", "f08")
    return {**poll.outputs, poll.error: 0} if has_error else poll.outputs


def _in_order(point: _Point) -> tuple[tuple[int, ...], _Point]:
    """Roughly the order of execution, so that a join waits for both its paths."""
    return (point.phase, *(call.back - 1 for call in point.calls), point.block), point


def find(target: Target, steps: Sequence[Step]) -> Loop | None:
    found = entries(target, steps)
    level = found[0].level + 1 if found else 0
    while level < len(steps) and _is_passage(steps[level]):
        level += 1
    image = steps[level].image if level < len(steps) else None
    if image is None or is_binding(image.name) or not (program := _program_of(image)):
        return None
    inner = steps[:level]
    if any(step.signal for step in inner):
        return None
    own = takewhile(lambda step: step.image is image, steps[level : level + _MOST_FRAMES])
    loop = _around(program, tuple(step.address for step in own))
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
    return any(step.address in stubs for stubs in code_of(step.image).stubs)


@lru_cache(maxsize=4096)
def _around(program: _Program, addresses: tuple[int, ...]) -> Loop | None:
    """The smallest loop that is idle, or else the smallest that polls."""
    smallest, tests = None, 0
    program.renew()
    for level, address in enumerate(addresses):
        bounds = program.code.bounds(address)
        blocks = program.blocks(bounds.start) if bounds else {}
        within = {at for at, block in blocks.items() if at <= address < block.instructions[-1].end}
        if not (bounds and within):
            break
        edges = {at: block.successors for at, block in blocks.items()}
        loops = [loop for loop in _nested_loops({-1: [bounds.start], **edges}) if loop[0] & within]
        for body, heads in reversed(loops):
            if not (poll := program.poll_in(blocks[at] for at in body)):
                continue
            if _LoopTest(program, bounds.start, body, heads, addresses[level::-1]).is_idle():
                return Loop(poll, idle=True)
            smallest = smallest or Loop(poll, idle=False)
            if (tests := tests + 1) == _MOST_TESTS:
                return smallest
    return smallest


def _nested_loops(edges: Mapping[Node, Collection[Node]]) -> Iterator[tuple[set[Node], set[Node]]]:
    """Each loop's nodes, and those by which it is entered. A loop precedes those within it."""
    sources = _sources_of(edges)
    pending = [edges]
    while pending:
        graph = pending.pop()
        for members, _ in components(graph):
            if len(members) == 1 and members[0] not in graph.get(members[0], ()):
                continue
            body = set(members)
            heads = {node for node in body if not sources[node] <= body} or {next(iter(body))}
            yield body, heads
            inner = body - heads
            pending.append({node: [to for to in graph[node] if to in inner] for node in inner})


def _sources_of(edges: Mapping[Node, Collection[Node]]) -> dict[Node, set[Node]]:
    sources = defaultdict(set)
    for node, targets in edges.items():
        for target in targets:
            sources[target].add(node)
    return sources
