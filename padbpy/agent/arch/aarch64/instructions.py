"""aarch64 code as instructions, operands and basic blocks, by capstone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice

import capstone

from padbpy.agent.arch import graph
from padbpy.agent.arch.graph import FAR, MOST_CASES, Block, Instruction, Kind, Operand
from padbpy.agent.arch.interface import Code

_KINDS: dict[Kind, str] = {
    "call": r"bl|blr(a[ab]z?)?",
    "jump": r"b|br(a[ab]z?)?",
    "branch": r"bc?\.\w+|[ct]bn?z",
    "return": r"ret(a[ab])?",
    "trap": r"brk|udf|hlt",
    "nop": r"nop",
}
_WRITES_NOTHING = re.compile(
    r"f?c?cm[pn]e?|tst|prf\w+|msr|sys|[di]c|[di]s?m?b|bti|hint|(pac|aut)i[ab](sp|z|1716)|xpaclri"
)
_SETS_FLAGS = re.compile(r"f?c?cm[pn]e?|tst|(add|sub|and|bic|neg|adc|sbc)s")
_OPERAND = re.compile(r"\[[^]]*\]|\{[^}]*\}(?:\[\d+\])?|[^, ][^,]*")
_NUMBER = re.compile(r"#(-?(?:0x[0-9a-f]+|[1-9]\d*|0))")
_VECTOR_BYTES = {"b": 1, "h": 2, "s": 4, "d": 8, "q": 16}
_REGISTERS = {
    "sp": Operand(8, "sp"),
    "wsp": Operand(4, "sp"),
    "xzr": Operand(8, number=0),
    "wzr": Operand(4, number=0),
    **{f"x{number}": Operand(8, f"x{number}") for number in range(31)},
    **{f"w{number}": Operand(4, f"x{number}") for number in range(31)},
    "fp": Operand(8, "x29"),
    "lr": Operand(8, "x30"),
    **{f"{x}{number}": Operand(size) for x, size in _VECTOR_BYTES.items() for number in range(32)},
}
_LONGEST_STUB = 6  # instructions
_FARTHEST = 24  # instructions, from a `switch`'s test of its range to its jump
# The `struct` module's letter for a table's entry, by the instruction that loads it.
_ENTRIES = {"ldrb": "B", "ldrh": "H", "ldr": "I", "ldrsw": "i"}


@cache
def operands_of(text: str) -> tuple[Operand, ...]:
    """A constant includes its shift. What is not understood is of any size, and has no value."""
    text = re.sub(r"#(\w+), lsl #(\d+)$", lambda x: f"#{int(x[1], 0) << int(x[2])}", text)
    return tuple(map(_operand, _OPERAND.findall(text.rstrip("!"))))


def _operand(text: str) -> Operand:
    if not text.startswith("["):
        number = _NUMBER.fullmatch(text)
        return (
            Operand(8, number=int(number[1], 0)) if number else _REGISTERS.get(text, Operand(FAR))
        )
    base, *rest = map(_operand, text[1:-1].split(", "))
    if not rest or (len(rest) == 1 and rest[0].number is not None):
        return Operand(FAR, None, rest[0].number if rest else 0, True, base.register)
    # By a register, or by a multiple of a vector's length.
    return Operand(FAR, None, 0, True, base.register, rest[0].register or "vector")


@cache
def _kind(mnemonic: str) -> Kind:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, mnemonic)), "other")


@cache
def writes_nothing(mnemonic: str) -> bool:
    """Signing a pointer and checking it leave the same address."""
    return _kind(mnemonic) not in ("call", "other") or bool(_WRITES_NOTHING.fullmatch(mnemonic))


def _defines(instruction: Instruction, register: str | None) -> bool:
    if writes_nothing(instruction.mnemonic) or instruction.mnemonic.startswith("st"):
        return False
    first = operands_of(instruction.operands)[: 1 + instruction.mnemonic.startswith("ldp")]
    return any(operand.register == register for operand in first)


class Graph(graph.Graph):
    def __init__(self, code: Code, start: int) -> None:
        self._sources: dict[int, list[Instruction]] = defaultdict(list)  # by where they jump to
        super().__init__(code, start)

    def is_by_table(self, block: Block) -> bool:
        jump = block.instructions[-1]
        if not (last := self._definition(jump, operands_of(jump.operands)[0].register)):
            return False
        return last.mnemonic == "add" or any(one.scaled for one in operands_of(last.operands))

    def _disassemble(self, data: bytes, address: int) -> Iterator[Instruction]:
        # capstone 6 renames the architecture.
        processor = getattr(capstone, "CS_ARCH_AARCH64", None) or capstone.CS_ARCH_ARM64
        disassembler = capstone.Cs(processor, capstone.CS_MODE_ARM)
        for at, size, mnemonic, operands in disassembler.disasm_lite(data, address):
            kind = _kind(mnemonic)
            direct = kind in ("call", "jump", "branch") and "#" in operands
            target = int(operands.rpartition("#")[2], 0) if direct else None
            instruction = Instruction(at, at + size, mnemonic, operands, kind, target)
            if target is not None and kind != "call":
                self._sources[target].append(instruction)
            yield instruction

    def _bounds(self, address: int) -> range | None:
        """The linker's stubs and veneers have no unwind records. Each ends in a jump."""
        if bounds := self._code.bounds(address):
            return bounds
        for instruction in self._disassemble(self._code.read(address, 4 * _LONGEST_STUB), address):
            if instruction.kind not in ("other", "nop"):
                return range(address, instruction.end) if instruction.kind == "jump" else None
        return None

    def _pads(self, instruction: Instruction) -> bool:
        return instruction.mnemonic in ("nop", "udf")

    def _cases(self, jump: Instruction) -> list[int]:
        """ldrb entry, [table, index]; adr anchor; add target, anchor, entry, sxtb #2; br target"""
        add = self._definition(jump, operands_of(jump.operands)[0].register)
        form = add and re.fullmatch(r"\w+, (\w+), (\w+)(?:, (\w+)(?: #(\d))?)?", add.operands)
        if not (add and form and add.mnemonic == "add"):
            return []
        anchor = self._constant(add, _operand(form[1]).register)
        load = self._definition(add, _operand(form[2]).register)
        if not (anchor and load and load.mnemonic in _ENTRIES):
            return []
        entry, place = operands_of(load.operands)[:2]
        table, count = self._constant(load, place.base), self._count(load, place.scaled)
        if not (table and count) or (load.mnemonic, entry.size) == ("ldr", 8):
            return []
        letter = _ENTRIES[load.mnemonic]
        letter = letter.lower() if (form[3] or "").startswith("sxt") else letter
        return self._table(table, count, letter, anchor, 1 << int(form[4] or 0))

    def _predecessors(self, instruction: Instruction) -> list[Instruction]:
        before = self._ending_at.get(instruction.address)
        falling = [before] if before and self._falls_through(before) else []
        # What follows a jump and has no label is padding.
        while before and before.kind == "nop" and before.address not in self._sources:
            before = self._ending_at.get(before.address)
        if before and not self._falls_through(before):
            falling = []
        return falling + self._sources.get(instruction.address, [])

    def _definition(self, use: Instruction, register: str | None) -> Instruction | None:
        """The nearest instruction that gives a register the value that another finds there."""
        pending, seen = self._predecessors(use), {use.address}
        for instruction in pending if register else ():
            if instruction.address not in seen:
                seen.add(instruction.address)
                if _defines(instruction, register):
                    return instruction
                pending += self._predecessors(instruction)
        return None

    def _constant(self, use: Instruction, register: str | None) -> int | None:
        """An address that a `switch` needs, and that is therefore the same on every path."""
        found = self._definition(use, register)
        _, *sources = operands_of(found.operands) if found else (None,)
        if not (found and sources and sources[-1].number is not None):
            return None
        if found.mnemonic == "add":
            page = self._definition(found, sources[0].register)
            is_page = page and page.mnemonic in ("adr", "adrp")
            start = operands_of(page.operands)[1].number if page and is_page else None
            return None if start is None else start + sources[-1].number
        return sources[0].number if found.mnemonic in ("adr", "adrp") else None

    def _count(self, load: Instruction, index: str | None) -> int | None:
        """How many entries a table has, by the test of the index that guards it."""
        tested, after = False, load
        for instruction in islice(self._only_way_to(load), _FARTHEST):
            name, operands = instruction.mnemonic, operands_of(instruction.operands)
            if instruction.kind == "branch" and not tested:
                taken = instruction.target == after.address
                if name != ("b.ls" if taken else "b.hi"):
                    return None
                tested = True
            elif tested and _SETS_FLAGS.fullmatch(name):
                last = operands[-1].number if name in ("cmp", "subs") else None
                fits = last is not None and 0 <= last < MOST_CASES
                return (last or 0) + 1 if fits and operands[-2].register == index else None
            elif _defines(instruction, index):
                index = operands[1].register if name == "mov" else None
            after = instruction
        return None

    def _only_way_to(self, instruction: Instruction) -> Iterator[Instruction]:
        while len(before := self._predecessors(instruction)) == 1:
            yield (instruction := before[0])
