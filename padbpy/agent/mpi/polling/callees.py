"""What an image's calls lead to. Imports are named by their relocations, bound yet or not."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Literal, NamedTuple

from padbpy.agent.arch.interface import Linkage
from padbpy.agent.arch.symbolic import Block, Instruction, Interpreter
from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.images import Image
from padbpy.runtimes.mpi_calls import INITS, POLLS, SHARES_MEMORY, Function, function_of

_DEEPEST = 6
_LARGEST_CALLEE = 4096  # bytes
_MOST_CALLEES = 200  # read for one question
_UNKNOWN_SIZE = 1 << 20

# "plain" functions use the pointers that they are given, but pass them to no other thread.
Kind = Literal["poll", "sleep", "errno", "fatal", "plain", "own", "unknown"]
_KINDS: dict[Kind, str] = {
    "sleep": r"_*(u|nano|clock_nano|thrd_)?sleep|_*(sched|pthread|thrd)_yield"
    r"|_gfortran_sleep_i[48]_sub|_ZNSt11this_thread11__sleep_for.*",
    "errno": r"__errno_location",
    "fatal": r"abort|_?exit|__assert_fail|__stack_chk_fail|_Unwind_Resume|__cxa_throw"
    r"|_ZSt\d+__throw_.*|_gfortran_(runtime_error|os_error|(error_)?stop_).*",
    "plain": r"(__|__isoc\d+_)?(v?[fs]?n?printf|[fs]?scanf|f?puts|putchar|fflush|fwrite|str\w+"
    r"|mem(set|cpy|move|cmp)|ato[ifl]|[mc]alloc|free|time|clock_gettime|gettimeofday|getpid"
    r"|gethostname)(_chk)?|_gfortran_\w+|_Z(nw|na|dl|da)\w+",
}


class Callee(NamedTuple):
    kind: Kind
    start: int = 0  # of the program's own
    function: Function | None = None


class Summary(NamedTuple):
    poll: str | None
    size: int  # in instructions, with all that it calls


class Program:
    """An image's functions, as far as they have been read."""

    def __init__(self, image: Image, linkage: Linkage, interpreter: Interpreter) -> None:
        self.interpreter, self._linkage = interpreter, linkage
        self.code = code_of(image)
        self._imports = image.elf.imports
        self._static = any(map(image.elf.symbol, (INITS[0], "nanosleep")))
        self._blocks: dict[int, Mapping[int, Block]] = {}
        self._callees: dict[int, Callee] = {}
        self._summaries: dict[tuple[int, int], Summary] = {}
        self._allowance = _MOST_CALLEES

    def blocks(self, start: int) -> Mapping[int, Block]:
        """Empty if the function cannot be followed."""
        if start not in self._blocks:
            self._blocks[start] = self.interpreter.blocks(self.code, start)
        return self._blocks[start]

    def callee(self, instruction: Instruction) -> Callee | None:
        """For a call, or a jump through a pointer."""
        if (kind := instruction.kind) not in ("call", "jump"):
            return None
        if (address := instruction.target) is not None:
            return self._at(address) if kind == "call" else None
        if (slot := instruction.slot) is not None:
            return self._imported(slot)
        return Callee("unknown") if kind == "call" else None

    def renew(self) -> None:
        """Allow more callees to be read, for a new question."""
        self._allowance = _MOST_CALLEES

    def poll_in(self, blocks: Iterable[Block]) -> str | None:
        return self._summarise(blocks, 0).poll

    def summary(self, start: int, depth: int = 1) -> Summary:
        if (start, depth) not in self._summaries:
            small = 0 < len(self.code.bounds(start) or ()) <= _LARGEST_CALLEE
            if not small or depth > _DEEPEST or self._allowance <= 0:
                return Summary(None, _UNKNOWN_SIZE)
            self._allowance -= 1
            blocks = self.blocks(start).values()
            found = self._summarise(blocks, depth) if blocks else Summary(None, _UNKNOWN_SIZE)
            self._summaries[start, depth] = found
        return self._summaries[start, depth]

    def _summarise(self, blocks: Iterable[Block], depth: int) -> Summary:
        instructions = [instruction for block in blocks for instruction in block.instructions]
        instructions.sort(key=lambda instruction: instruction.address)
        callees = list(filter(None, map(self.callee, instructions)))
        own = [self.summary(callee.start, depth + 1) for callee in callees if callee.kind == "own"]
        polls = [call.function.name for call in callees if call.kind == "poll" and call.function]
        polls += [summary.poll for summary in own if summary.poll]
        size = len(instructions) + sum(summary.size for summary in own)
        return Summary(polls[0] if polls else None, size)

    def _at(self, address: int) -> Callee:
        if address not in self._callees:
            slot = self._linkage.stub_slot(self.code, address)
            if slot is not None:
                self._callees[address] = self._imported(slot)
            elif not self._static:
                self._callees[address] = Callee("own", address)
            else:
                named = filter(None, map(_named, self.code.names(address)))
                known = [callee for callee in named if callee.kind != "plain" or callee.function]
                self._callees[address] = known[0] if known else Callee("own", address)
        return self._callees[address]

    def _imported(self, slot: int) -> Callee:
        name, address = self._imports.get(slot, ("", 0))
        return _named(name) or Callee("own" if address else "unknown", address)


@cache
def _named(name: str) -> Callee | None:
    if function := function_of(name):
        if function.name in SHARES_MEMORY:
            return Callee("unknown")
        return Callee("poll" if function.name in POLLS else "plain", function=function)
    return next((Callee(kind) for kind, names in _KINDS.items() if re.fullmatch(names, name)), None)


@cache
def program_of(image: Image) -> Program | None:
    """None if loops cannot be interpreted on its processor."""
    decoder = code_of(image).decoder
    linkage, interpreter = decoder.linkage, decoder.interpreter
    return Program(image, linkage, interpreter) if linkage and interpreter else None
