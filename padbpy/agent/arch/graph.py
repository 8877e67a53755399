"""Machine code as instructions, operands and basic blocks, for any processor."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Literal, NamedTuple

from padbpy.agent.arch.interface import Code

FAR = 1 << 32  # beyond any frame
MOST_CASES = 4096  # of a `switch`
_MOST_BYTES = 96 << 10

# A branch is a jump with a condition, and a trap is what never goes on.
Kind = Literal["call", "jump", "branch", "return", "trap", "nop", "other"]


class Opaque(Exception):
    """Not every path through the code can be followed."""


class Operand(NamedTuple):
    size: int
    register: str | None = None
    number: int | None = None  # an immediate, or with `memory` the displacement
    memory: bool = False
    base: str | None = None
    scaled: str | None = None  # the index register


class Instruction(NamedTuple):
    address: int
    end: int
    mnemonic: str
    operands: str  # as capstone writes them
    kind: Kind = "other"
    target: int | None = None  # where a direct call, jump or branch goes
    slot: int | None = None  # the fixed place that a call or jump reads its pointer from


class Block(NamedTuple):
    instructions: list[Instruction]
    successors: list[int]
    indirect: bool  # it ends in a jump through a pointer


class Graph(ABC):
    """The blocks that can run between a function's entry and its return. Raises `Opaque`.

    Direct jumps are followed out of the function, into its cold part or a tail call.
    """

    def __init__(self, code: Code, start: int) -> None:
        self._code = code
        self._budget = _MOST_BYTES
        self._instructions: dict[int, Instruction] = {}
        self._ending_at: dict[int, Instruction] = {}
        self._limits: set[int] = set()
        self._jumps: dict[int, list[int]] = {}
        self._leaders: set[int] = set()
        self._reached: set[int] = set()
        self._explore(start)
        # What no jump reaches is entered by the C++ runtime, when an exception is caught.
        self.side_entries = []
        for address in code.bounds(start) or ():
            unreached = address >= start and address not in self._reached
            if unreached and (found := self._instructions.get(address)) and not self._pads(found):
                self.side_entries.append(address)
                self._explore(address)
        self.blocks = {leader: self._block(leader) for leader in self._leaders}

    @abstractmethod
    def is_by_table(self, block: Block) -> bool:
        """Whether the jump that ends a block may be a `switch` whose table was not found."""

    @abstractmethod
    def _disassemble(self, data: bytes, address: int) -> Iterable[Instruction]: ...

    @abstractmethod
    def _cases(self, jump: Instruction) -> list[int]:
        """The targets of a `switch`, if that is what an indirect jump is."""

    @abstractmethod
    def _pads(self, instruction: Instruction) -> bool:
        """Whether a compiler may put it where nothing runs, to align what follows."""

    def _bounds(self, address: int) -> range | None:
        return self._code.bounds(address)

    def _explore(self, start: int) -> None:
        pending = [start]
        while pending:
            address = pending.pop()
            self._leaders.add(address)
            while address not in self._reached:
                self._reached.add(address)
                instruction = self._at(address)
                if instruction.kind in ("jump", "branch"):
                    target = instruction.target
                    self._jumps[address] = self._cases(instruction) if target is None else [target]
                    pending += self._jumps[address]
                    if self._falls_through(instruction):
                        self._leaders.add(instruction.end)
                if not self._falls_through(instruction):
                    break
                address = instruction.end

    def _falls_through(self, instruction: Instruction) -> bool:
        # A function may end in a call that never returns.
        ends = instruction.kind in ("jump", "return", "trap")
        return not ends and instruction.end not in self._limits

    def _block(self, address: int) -> Block:
        instructions = [instruction := self._instructions[address]]
        while self._falls_through(instruction) and instruction.end not in self._leaders:
            instructions.append(instruction := self._instructions[instruction.end])
        jumps = self._jumps.get(instruction.address, [])
        onward = [instruction.end] if self._falls_through(instruction) else []
        return Block(instructions, jumps + onward, instruction.kind == "jump" and not jumps)

    def _at(self, address: int) -> Instruction:
        if address not in self._instructions:
            bounds = self._bounds(address)
            if bounds is None or bounds.stop in self._limits or len(bounds) > self._budget:
                raise Opaque
            self._decode(bounds)
        if address not in self._instructions:
            raise Opaque
        return self._instructions[address]

    def _decode(self, bounds: range) -> None:
        self._budget -= len(bounds)
        self._limits.add(bounds.stop)
        for one in self._disassemble(self._code.read(bounds.start, len(bounds)), bounds.start):
            self._instructions[one.address] = self._ending_at[one.end] = one

    def _table(self, address: int, count: int, code: str, base: int, scale: int = 1) -> list[int]:
        """`code` is an entry's type, in the `struct` module's letters."""
        layout = struct.Struct(f"<{count}{code}")
        data = self._code.read(address, layout.size)
        if len(data) < layout.size:
            raise Opaque
        return sorted({base + scale * entry for entry in layout.unpack(data)})
