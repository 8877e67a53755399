"""x86-64 code as instructions, operands and basic blocks, by capstone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from itertools import takewhile

import capstone

from padbpy.agent.arch import graph
from padbpy.agent.arch.graph import FAR, MOST_CASES, Block, Instruction, Kind, Operand
from padbpy.agent.arch.x86_64 import ARGUMENT_REGISTERS

_KINDS: dict[str, Kind] = {"call": "call", "jmp": "jump", "ret": "return", "nop": "nop"}
_BY_TABLE = re.compile(
    r"lea (\w+), \[rip ([-+]) (\w+)\]; movsxd (\w+), dword ptr \[\1 \+ \w+\*4\]; add \4, \1; jmp \4"
)
_THROUGH_SLOT = re.compile(r"qword ptr \[rip ([-+]) (\w+)\]")
_PREFIX = re.compile(r"(?:(?:bnd|notrack|lock|data16) )+|repz? (?=ret)")

VOLATILE = (*ARGUMENT_REGISTERS, "rax", "r10", "r11")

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


@cache
def _kind(mnemonic: str) -> Kind:
    if mnemonic in ("ud2", "hlt", "int3"):
        return "trap"
    branches = mnemonic.startswith(("j", "loop", "xbegin"))
    return _KINDS.get(mnemonic, "branch" if branches else "other")


class Graph(graph.Graph):
    def is_by_table(self, block: Block) -> bool:
        return any(re.search(r"\*[48]", last.operands) for last in block.instructions[-4:])

    def _disassemble(self, data: bytes, address: int) -> Iterator[Instruction]:
        disassembler = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        for at, size, mnemonic, operands in disassembler.disasm_lite(data, address):
            plain = _PREFIX.sub("", mnemonic) if " " in mnemonic else mnemonic
            kind, target, slot = _kind(plain), None, None
            if kind in ("call", "jump", "branch"):
                target = int(operands, 0) if operands[:1].isdigit() else None
                if match := _THROUGH_SLOT.fullmatch(operands):
                    slot = at + size + int(match[1] + match[2], 0)
            yield Instruction(at, at + size, plain, operands, kind, target, slot)

    def _cases(self, jump: Instruction) -> list[int]:
        before = [jump]
        while len(before) < 12 and before[-1].address in self._ending_at:
            before.append(self._ending_at[before[-1].address])
        return self._checked_cases(before) or self._unchecked_cases(before)

    def _unchecked_cases(self, before: list[Instruction]) -> list[int]:
        """Clang leaves the check out if every value has a case, as the kinds of a handle do.

        The table is taken to run up to the function's next one, for as long as its entries lead
        to instructions of the function. A case too many only loses what is known there.
        """
        bounds = self._bounds(before[0].address)
        if not bounds or (table := self._table_before(before[0])) is None:
            return []
        jumps = [
            one for one in self._instructions.values() if one.kind == "jump" and not one.target
        ]
        tables = filter(None, (self._table_before(jump) for jump in jumps))
        room = min((other - table for other in tables if other > table), default=4 * MOST_CASES)
        data = self._code.read(table, min(room, 4 * MOST_CASES))
        targets = (table + entry for entry in memoryview(data[: len(data) & ~3]).cast("i"))
        return sorted(set(takewhile(lambda at: at in bounds and at in self._instructions, targets)))

    def _table_before(self, jump: Instruction) -> int | None:
        """Its address, if a jump follows straight on from loading an entry of a table."""
        steps = [jump]
        while len(steps) < 4 and steps[-1].address in self._ending_at:
            steps.append(self._ending_at[steps[-1].address])
        text = "; ".join(f"{step.mnemonic} {step.operands}" for step in reversed(steps))
        match = _BY_TABLE.fullmatch(text)
        return steps[-1].end + int(match[2] + match[3], 0) if match else None

    def _checked_cases(self, before: list[Instruction]) -> list[int]:
        check = next(
            (i for i, instruction in enumerate(before[1:], 1) if instruction.mnemonic[0] in "jr"), 0
        )
        if not (0 < check < len(before) - 1 and before[check].mnemonic == "ja"):
            return []
        compare = before[check + 1]
        last = compare.operands.rpartition(", ")[2]
        if compare.mnemonic != "cmp" or not last[:1].isdigit() or int(last, 0) >= MOST_CASES:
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

    def _pads(self, instruction: Instruction) -> bool:
        return instruction.mnemonic in ("nop", "int3") or instruction.operands == "ax, ax"
