"""An expression's value in ranks of C, C++ or Fortran.

gdb is served each of the user's frames as a thread of its own, with the registers that padbpy's
unwinder recovered for it. So it loads none of the libraries, and cannot see their variables.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.copies import Capture, ThreadCopy
from padbpy.agent.capture.images import Module
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb import evaluator
from padbpy.agent.gdb.environment import environment_of
from padbpy.agent.gdb.evaluator import BUILD_WITH_G, IN_A_REGISTER, Evaluator
from padbpy.agent.gdb.lookup import Lookup, NoValue, Plan, Scope
from padbpy.agent.gdb.mi import Gdb
from padbpy.agent.gdb.sessions import GdbLimits, Server, Stub
from padbpy.agent.inspect.examine import Examination, InspectedRanks, examine
from padbpy.agent.inspect.own_code import own_libraries, program_frames
from padbpy.agent.stacks.unwind import Step
from padbpy.model.stack import Frame
from padbpy.protocol.source import Outcome
from padbpy.runtimes import is_programs
from padbpy.runtimes.packages import origin

_MOST_SCOPES = 256
_CHANGED = Outcome("unknown", reason="its function returned while it was read", remedy="try again")


class Found(NamedTuple):
    outcome: Outcome
    frame: Frame | None = None  # the innermost whose variables it uses


class _View(NamedTuple):
    """What gdb is shown of a rank."""

    capture: Capture
    modules: set[Module]
    scopes: list[Scope]

    @property
    def key(self) -> object:
        """Ranks that have the same find each name in the same place."""
        assert NATIVE
        biases = {module.image.name: module.bias for module in self.modules}
        places = (
            self.capture.threads[scope.thread].registers[NATIVE.pc]
            - biases.get(scope.frame.library or "", 0)
            for scope in self.scopes
        )
        return frozenset(module.image for module in self.modules), tuple(self.scopes), *places


class CompiledRanks:
    """Evaluates one expression in a node's ranks. Several threads may use it at once."""

    def __init__(
        self, ranks: InspectedRanks, expression: str, allowed: GdbLimits, deadline: float
    ) -> None:
        self._ranks, self._expression = ranks, expression
        self._allowed, self._deadline = allowed, deadline
        self._idle: list[Server] = []
        self._plans: dict[object, Plan | Outcome] = {}

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def evaluate(self, pid: int) -> Found:
        target, seen = self._ranks.targets[pid], self._ranks.seen[pid]
        if seen.walks and any(copy.state == "R" for copy in seen.capture.threads):
            # All but the stacks is read from the running process, so they should be recent.
            again = self._look(target)
            seen = again if again.walks and again.walks[0].steps else seen
        found = self._evaluate(target, seen)
        sleepers = {copy.tid for copy in seen.capture.threads if copy.may_insist}
        if found.outcome.reason == IN_A_REGISTER and seen.walks and sleepers:
            # Only a stop gives a resting thread's registers.
            stacks = zip(seen.capture.threads, self._stacks(seen))
            sleepers &= {copy.tid for copy, stack in stacks if found.frame in stack}
            found = self._evaluate(target, self._look(target, sleepers)) if sleepers else found
        return found

    def _look(self, target: Target, insist: set[int] | None = None) -> Examination:
        ranks = self._ranks
        return examine(target, ranks.holder, ranks.unwinder, None, None, insist or ())

    def _stacks(self, seen: Examination) -> list[list[Frame]]:
        namer = self._ranks.namer
        namer.learn([step for walk in seen.walks for step in walk.steps])
        return [[f for step in walk.steps for f in namer.frames(step)] for walk in seen.walks]

    def _evaluate(self, target: Target, seen: Examination) -> Found:
        if not seen.walks:
            return self._unwound(target, seen)
        view = self._view(target, seen)
        found = self._served(target, seen, view)
        if found.outcome.kind == "absent" and (more := set(own_libraries(target)) - view.modules):
            found = self._served(target, seen, view._replace(modules=view.modules | more))
        return _with_remedy(found, self._stacks(seen))

    def _view(self, target: Target, seen: Examination) -> _View:
        assert NATIVE
        stacks, namer = self._stacks(seen), self._ranks.namer
        places = [
            [(step, level) for step in walk.steps for level in range(len(namer.frames(step)))]
            for walk in seen.walks
        ]
        threads = [ThreadCopy(1, "S", None, {NATIVE.pc: 0, NATIVE.sp: 0})]  # in no function
        program = target.executable()
        modules = {program} if program and is_programs(program.image.name) else set()
        scopes: dict[object, Scope] = {}  # the first in each place hides the others
        for thread, index, own in program_frames(target, stacks):
            (step, level), frame = places[thread][index], stacks[thread][index]
            wanted = step.image and (own or self._is_named(frame)) and len(scopes) < _MOST_SCOPES
            if wanted and step.image and (step.image, step.address, level) not in scopes:
                scopes[step.image, step.address, level] = Scope(len(threads), level, frame, own)
                registers = {**step.registers, NATIVE.pc: step.address + step.bias}
                threads.append(ThreadCopy(len(threads) + 1, "S", None, registers))
                modules.add(Module(step.image, step.bias))
        return _View(replace(seen.capture, threads=tuple(threads)), modules, [*scopes.values()])

    def _is_named(self, frame: Frame) -> bool:
        return f"{(frame.function or '?').rpartition('::')[2]}::" in self._expression

    def _served(self, target: Target, seen: Examination, view: _View) -> Found:
        key = view.key
        if isinstance(known := self._plans.get(key), Outcome):
            return Found(known)
        with self._serving(target, view.capture, view.modules) as (gdb, threads, stub):
            stub.strays = set()
            plan = self._plans[key] = known or self._plan(gdb, threads, view.scopes)
            found = _carried_out(gdb, threads, plan, stub)
        if stub.strays and not _are_still_in_use(stub.strays, seen, self._look(target)):
            return found._replace(outcome=_CHANGED)
        return found

    def _unwound(self, target: Target, seen: Examination) -> Found:
        """Where padbpy's own unwinder cannot serve, gdb needs every library."""
        assert NATIVE

        def library_at(pc: int) -> str | None:
            module = target.module_at(pc)
            return module.image.name if module else None

        nowhere = ThreadCopy(1, "S", None, {NATIVE.pc: 0, NATIVE.sp: 0})
        capture = replace(seen.capture, threads=(nowhere, *seen.capture.threads))
        with self._serving(target, capture, set(target.modules(" r-xp "))) as (gdb, threads, stub):
            by_tid = gdb.backtraces(library_at)
            theirs = [by_tid.get(copy.tid, []) for copy in seen.capture.threads]
            stacks = [[one.frame for one in stack] for stack in theirs]
            own = [
                (theirs[thread][i], is_own) for thread, i, is_own in program_frames(target, stacks)
            ]
            scopes = [Scope(threads.index(f.thread), f.level, f.frame, is_own) for f, is_own in own]
            plan = self._plan(gdb, threads, scopes[:_MOST_SCOPES])
            return _with_remedy(_carried_out(gdb, threads, plan, stub), stacks)

    def _plan(self, gdb: Gdb, threads: list[str], scopes: list[Scope]) -> Plan | Outcome:
        try:
            return Lookup(gdb, threads, scopes).plan(self._expression)
        except NoValue as failure:
            return failure.outcome

    @contextlib.contextmanager
    def _serving(
        self, target: Target, capture: Capture, modules: set[Module]
    ) -> Iterator[tuple[Gdb, list[str], Stub]]:
        """With gdb's number for each thread. A gdb that has failed is not used again."""
        hidden, program = environment_of(target), target.executable()
        with contextlib.ExitStack() as cleanup:
            server = self._server(modules, program if program in modules else None, cleanup)
            with server.serving(target, capture, modules) as stub:
                stub.hidden = hidden
                listed = server.gdb.ask("-thread-list-ids")["thread-ids"]["thread-id"]
                threads = sorted([listed] if isinstance(listed, str) else listed, key=int)
                yield server.gdb, threads, stub
            cleanup.pop_all()
            self._idle.append(server)

    def _server(
        self, modules: set[Module], program: Module | None, cleanup: contextlib.ExitStack
    ) -> Server:
        with contextlib.suppress(IndexError):
            server = cleanup.enter_context(contextlib.closing(self._idle.pop()))
            if server.can_serve(modules, program):
                return server
            cleanup.close()
        server = Server(self._allowed, self._deadline, modules, program)
        cleanup.callback(server.close)
        evaluator.prepare(server.gdb)
        return server


def _carried_out(gdb: Gdb, threads: list[str], plan: Plan | Outcome, stub: Stub) -> Found:
    if isinstance(plan, Outcome):
        return Found(plan)
    local = sorted(
        {home.scope[:2]: home.scope for home in plan.homes.values() if home.local}.items()
    )
    frames = [scope.frame for _, scope in local]
    scope = " and ".join(dict.fromkeys(frame.function or "??" for frame in frames)) or None
    try:
        outcome = Outcome("value", Evaluator(gdb, threads, plan, stub).value())
    except NoValue as failure:
        outcome = failure.outcome
    return Found(replace(outcome, scope=scope, note=plan.note), frames[0] if frames else None)


def _with_remedy(found: Found, stacks: Sequence[Sequence[Frame]]) -> Found:
    """A name may be absent only because the code that has it has no debug information."""
    own = [f for stack in stacks for f in stack if is_programs(f.library) and origin(f) == "local"]
    bare = [frame.library for frame in own if not frame.line]
    if found.outcome.kind != "absent" or not bare:
        return found
    reason = f"{found.outcome.reason}, though {bare[0]} has code with no debug information"
    return Found(replace(found.outcome, reason=reason, remedy=BUILD_WITH_G))


def _are_still_in_use(addresses: set[int], before: Examination, after: Examination) -> bool:
    """Whether the frame that held each address of a stack is still there, by its caller's place."""
    assert NATIVE
    sp = NATIVE.sp

    def places(steps: Sequence[Step]) -> list[tuple[int, int]]:
        return [(step.registers[sp], step.pc) for step in steps[1:]]

    old = sorted(place for walk in before.walks for place in places(walk.steps))
    new = {place for walk in after.walks for place in places(walk.steps)}
    callers = {next((place for place in old if place[0] > at), None) for at in addresses}
    return callers - {None} <= new
