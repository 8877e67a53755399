"""x86-64 code as basic blocks: all that can run between a function's entry and its return."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from typing import NamedTuple

import capstone

from padbpy.agent.capture.code import Code

_MOST_BYTES = 96 << 10
_MOST_CASES = 4096
_ENDS = frozenset({"jmp", "ret", "ud2", "hlt", "int3"})
_PREFIX = re.compile(r"(?:(?:bnd|notrack|lock|data16) )+|repz? (?=ret)")


class Opaque(Exception):
    """Not every path through the code can be followed."""


class Instruction(NamedTuple):
    address: int
    end: int
    mnemonic: str
    operands: str  # in Intel's order


class Block(NamedTuple):
    instructions: list[Instruction]
    successors: list[int]
    indirect: bool  # it ends in a jump through a pointer


class Graph:
    """Direct jumps are followed out of the function, into its cold part or a tail call."""

    def __init__(self, code: Code, start: int) -> None:
        self._code = code
        self._disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        self._budget = _MOST_BYTES
        self._instructions: dict[int, Instruction] = {}
        self._ending_at: dict[int, Instruction] = {}
        self._limits: set[int] = set()
        self._jumps: dict[int, list[int]] = defaultdict(list)
        self._leaders: set[int] = set()
        self._reached: set[int] = set()
        self._explore(start)
        # What no jump reaches is entered by the C++ runtime, when an exception is caught.
        self.side_entries = []
        for address in code.bounds(start) or ():
            one = self._instructions.get(address)
            if one and address >= start and address not in self._reached and not _pads(one):
                self.side_entries.append(address)
                self._explore(address)
        self.blocks = {leader: self._block(leader) for leader in self._leaders}

    def _explore(self, start: int) -> None:
        pending = [start]
        while pending:
            address = pending.pop()
            self._leaders.add(address)
            while address not in self._reached:
                self._reached.add(address)
                one = self._at(address)
                if one.mnemonic.startswith(("j", "loop", "xbegin")):
                    self._jumps[address] = self._targets(one)
                    pending += self._jumps[address]
                    if self._falls_through(one):
                        self._leaders.add(one.end)
                if not self._falls_through(one):
                    break
                address = one.end

    def _falls_through(self, one: Instruction) -> bool:
        # A function may end in a call that never returns.
        return one.mnemonic not in _ENDS and one.end not in self._limits

    def _block(self, address: int) -> Block:
        instructions = [one := self._instructions[address]]
        while self._falls_through(one) and one.end not in self._leaders:
            instructions.append(one := self._instructions[one.end])
        jumps = self._jumps.get(one.address, [])
        onward = [one.end] if self._falls_through(one) else []
        return Block(instructions, jumps + onward, one.mnemonic == "jmp" and not jumps)

    def _at(self, address: int) -> Instruction:
        if address not in self._instructions:
            bounds = self._code.bounds(address)
            if bounds is None or bounds.stop in self._limits or len(bounds) > self._budget:
                raise Opaque
            self._decode(bounds)
        if address not in self._instructions:
            raise Opaque
        return self._instructions[address]

    def _decode(self, bounds: range) -> None:
        self._budget -= len(bounds)
        self._limits.add(bounds.stop)
        data = self._code.read(bounds.start, len(bounds))
        for at, size, mnemonic, operands in self._disassembler.disasm_lite(data, bounds.start):
            plain = _PREFIX.sub("", mnemonic) if " " in mnemonic else mnemonic
            one = Instruction(at, at + size, plain, operands)
            self._instructions[at] = self._ending_at[one.end] = one

    def _targets(self, jump: Instruction) -> list[int]:
        if jump.operands[:1].isdigit():
            return [int(jump.operands, 0)]
        return self._cases(jump)

    def _cases(self, jump: Instruction) -> list[int]:
        """The targets of a `switch`, if that is what an indirect jump is."""
        before = [jump]
        while len(before) < 12 and before[-1].address in self._ending_at:
            before.append(self._ending_at[before[-1].address])
        check = next((i for i, one in enumerate(before[1:], 1) if one.mnemonic[0] in "jr"), 0)
        if not (0 < check < len(before) - 1 and before[check].mnemonic == "ja"):
            return []
        compare = before[check + 1]
        last = compare.operands.rpartition(", ")[2]
        if compare.mnemonic != "cmp" or not last[:1].isdigit() or int(last, 0) >= _MOST_CASES:
            return []
        count = int(last, 0) + 1
        added = before[1].operands.partition(", ")[2] if before[1].mnemonic == "add" else None
        for one in before[:check]:
            if fixed := re.search(r"\[\w+\*8 \+ (0x\w+)\]", one.operands):
                return self._table(int(fixed[1], 0), count, "Q", 0)
            relative = re.fullmatch(rf"{added}, \[rip ([-+]) (\w+)\]", one.operands)
            if relative and one.mnemonic == "lea":
                table = one.end + int(relative[1] + relative[2], 0)
                return self._table(table, count, "i", table)
        return []

    def _table(self, address: int, count: int, code: str, base: int) -> list[int]:
        layout = struct.Struct(f"<{count}{code}")
        data = self._code.read(address, layout.size)
        if len(data) < layout.size:
            raise Opaque
        return sorted({base + entry for entry in layout.unpack(data)})


def _pads(one: Instruction) -> bool:
    return one.mnemonic in ("nop", "int3") or one.operands == "ax, ax"
