"""x86-64 code as instructions, operands and basic blocks, by capstone."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import capstone

from padbpy.agent.arch.interface import Code
from padbpy.agent.arch.x86_64 import ARGUMENT_REGISTERS

_MOST_BYTES = 96 << 10
_MOST_CASES = 4096
_ENDS = frozenset({"jmp", "ret", "ud2", "hlt", "int3"})
_KINDS = {"call": "call", "jmp": "jump", "ret": "return", "nop": "nop"}
_PREFIX = re.compile(r"(?:(?:bnd|notrack|lock|data16) )+|repz? (?=ret)")

VOLATILE = (*ARGUMENT_REGISTERS, "rax", "r10", "r11")
FAR = 1 << 32  # beyond any frame

_REGISTERS: dict[str, tuple[str, int]] = {}
for _names in (
    *(f"r{x}x e{x}x {x}x {x}l {x}h" for x in "abcd"),
    *(f"r{x} e{x} {x} {x}l" for x in ("si", "di", "bp", "sp")),
    *(f"r{n} r{n}d r{n}w r{n}b" for n in range(8, 16)),
):
    for _name, _size in zip(_names.split(), (8, 4, 2, 1, 1)):
        _REGISTERS[_name] = (_names.split()[0], _size)
_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32, "zmmword": 64}
_WRITES_NOTHING = re.compile(r"j\w+|cmp|test|bt|nop|ret|endbr64|prefetch\w*|v?u?comis[sd]")
# Instructions that write registers which they do not name.
_IMPLIED = (
    (r"cbw|cwde|cdqe|lahf|xlatb|cmpxchg|xbegin", ("rax",)),
    (r"cwd|cdq|cqo", ("rdx",)),
    (r"i?div|mul|cmpxchg\d+b|rdtsc|rdpmc|rdpkru|xgetbv", ("rax", "rdx")),
    (r"rep.*|(movs|stos|lods|scas|cmps)[bwdq]", ("rax", "rcx", "rsi", "rdi")),
    (r"cpuid|rdtscp|syscall|int|loop\w*|v?pcmp[ei]stri", (*VOLATILE, "rbx")),
    (r"enter|pushf\w*|popf\w*", ("rsp", "rbp")),
)


class Operand(NamedTuple):
    size: int
    register: str | None = None
    number: int | None = None  # an immediate, or with `memory` the displacement
    memory: bool = False
    base: str | None = None
    scaled: str | None = None  # the index register


@cache
def operands_of(text: str) -> tuple[Operand, ...]:
    return tuple(map(_operand, text.split(", "))) if text else ()


def _operand(text: str) -> Operand:
    if text in _REGISTERS:
        return Operand(_REGISTERS[text][1], _REGISTERS[text][0])
    head, bracket, rest = text.partition("[")
    if not bracket:
        return Operand(8, number=int(text, 0) if re.fullmatch(r"-?\d\w*", text) else None)
    base, index, displacement = None, None, 0
    for term in rest.partition("]")[0].replace(" - ", " + -").split(" + "):
        if re.fullmatch(r"-?\d\w*", term):
            displacement = int(term, 0)
        elif base or "*" in term:
            index = term.partition("*")[0]
        else:
            base = term
    # fs: and gs: are thread-local. An operand of no stated size, as fxsave's, may be of any.
    size = _SIZES.get(head.partition(" ")[0], FAR)
    return Operand(size, None, displacement, True, "fs" if ":" in head else base, index)


@cache
def implied_by(mnemonic: str) -> tuple[str, ...] | None:
    """The registers that an instruction writes without naming them. None if it writes nothing."""
    if _WRITES_NOTHING.fullmatch(mnemonic):
        return None
    return next((names for pattern, names in _IMPLIED if re.fullmatch(pattern, mnemonic)), ())


def disassembler() -> capstone.Cs:
    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


class Opaque(Exception):
    """Not every path through the code can be followed."""


class Instruction(NamedTuple):
    address: int
    end: int
    mnemonic: str
    operands: str  # in Intel's order

    @property
    def kind(self) -> str:
        return _KINDS.get(self.mnemonic, "other")

    @property
    def target(self) -> int | None:
        return int(self.operands, 0) if self.operands[:1].isdigit() else None

    @property
    def slot(self) -> int | None:
        match = re.fullmatch(r"qword ptr \[rip ([-+]) (\w+)\]", self.operands)
        return self.end + int(match[1] + match[2], 0) if match else None


class Block(NamedTuple):
    instructions: list[Instruction]
    successors: list[int]
    indirect: bool  # it ends in a jump through a pointer


class Graph:
    """The blocks that can run between a function's entry and its return.

    Direct jumps are followed out of the function, into its cold part or a tail call.
    """

    def __init__(self, code: Code, start: int) -> None:
        self._code = code
        self._disassembler = disassembler()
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
            unreached = address >= start and address not in self._reached
            if unreached and (found := self._instructions.get(address)) and not _is_padding(found):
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
                instruction = self._at(address)
                if instruction.mnemonic.startswith(("j", "loop", "xbegin")):
                    self._jumps[address] = self._targets(instruction)
                    pending += self._jumps[address]
                    if self._falls_through(instruction):
                        self._leaders.add(instruction.end)
                if not self._falls_through(instruction):
                    break
                address = instruction.end

    def _falls_through(self, instruction: Instruction) -> bool:
        # A function may end in a call that never returns.
        return instruction.mnemonic not in _ENDS and instruction.end not in self._limits

    def _block(self, address: int) -> Block:
        instructions = [instruction := self._instructions[address]]
        while self._falls_through(instruction) and instruction.end not in self._leaders:
            instructions.append(instruction := self._instructions[instruction.end])
        jumps = self._jumps.get(instruction.address, [])
        onward = [instruction.end] if self._falls_through(instruction) else []
        return Block(instructions, jumps + onward, instruction.mnemonic == "jmp" and not jumps)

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
            instruction = Instruction(at, at + size, plain, operands)
            self._instructions[at] = self._ending_at[instruction.end] = instruction

    def _targets(self, jump: Instruction) -> list[int]:
        return self._cases(jump) if jump.target is None else [jump.target]

    def _cases(self, jump: Instruction) -> list[int]:
        """The targets of a `switch`, if that is what an indirect jump is."""
        before = [jump]
        while len(before) < 12 and before[-1].address in self._ending_at:
            before.append(self._ending_at[before[-1].address])
        check = next(
            (i for i, instruction in enumerate(before[1:], 1) if instruction.mnemonic[0] in "jr"), 0
        )
        if not (0 < check < len(before) - 1 and before[check].mnemonic == "ja"):
            return []
        compare = before[check + 1]
        last = compare.operands.rpartition(", ")[2]
        if compare.mnemonic != "cmp" or not last[:1].isdigit() or int(last, 0) >= _MOST_CASES:
            return []
        count = int(last, 0) + 1
        added = before[1].operands.partition(", ")[2] if before[1].mnemonic == "add" else None
        for instruction in before[:check]:
            if fixed := re.search(r"\[\w+\*8 \+ (0x\w+)\]", instruction.operands):
                return self._table(int(fixed[1], 0), count, "Q", 0)
            relative = re.fullmatch(rf"{added}, \[rip ([-+]) (\w+)\]", instruction.operands)
            if relative and instruction.mnemonic == "lea":
                table = instruction.end + int(relative[1] + relative[2], 0)
                return self._table(table, count, "i", table)
        return []

    def _table(self, address: int, count: int, code: str, base: int) -> list[int]:
        layout = struct.Struct(f"<{count}{code}")
        data = self._code.read(address, layout.size)
        if len(data) < layout.size:
            raise Opaque
        return sorted({base + entry for entry in layout.unpack(data)})


def _is_padding(instruction: Instruction) -> bool:
    return instruction.mnemonic in ("nop", "int3") or instruction.operands == "ax, ax"
