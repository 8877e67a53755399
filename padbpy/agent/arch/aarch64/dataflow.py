"""What aarch64's instructions do to the values that `flow` follows."""

from __future__ import annotations

import re

from padbpy.agent.arch import flow
from padbpy.agent.arch.aarch64 import AARCH64
from padbpy.agent.arch.aarch64.instructions import Graph, operands_of, writes_nothing
from padbpy.agent.arch.graph import FAR, Instruction, Operand
from padbpy.agent.arch.interface import Code, Flow, Site, Value

# Plain loads and stores of one register or a pair, with the size of each in memory if it differs.
_TRANSFER = re.compile(r"(ld|st)(?:u?r|n?p|ar|apr|lr)s?([bhw]?)")
_BYTES = {"b": 1, "h": 2, "w": 4}
_ONLY_LOADS = re.compile(r"ld(a?x[rp][bh]?|n?f?t?[1-4]\w*|ra[ab]|apur\w*|g)")
_ADDRESSES = ("stack", "image", "number")


def flow_from(code: Code, start: int) -> Flow | None:
    return flow.flow_from(_State, code, start)


def getter_variable(code: Code, start: int) -> int | None:
    return flow.getter_variable(_State, code, start)


class _State(flow.State):
    GRAPH = Graph
    SP, FP, PC = AARCH64.sp, AARCH64.fp, AARCH64.pc
    ARGUMENTS = tuple(f"x{number}" for number in range(8))
    PRESERVED = frozenset(AARCH64.preserved)
    RETURN_ADDRESS_BYTES = 0

    def pointer(self, instruction: Instruction) -> Value | None:
        return self.read(operands_of(instruction.operands)[0], instruction)

    def call(self, instruction: Instruction) -> Site:
        before = dict(self.registers)
        site = super().call(instruction)
        # A thread-local variable's descriptor is passed to its own function, which keeps all else.
        callee, first = site.callee, site.arguments.get(0)
        loaded_from = callee.what[1] if callee and callee.kind == "loaded" else None
        if first and first.kind == "image" and first == loaded_from:
            self.registers = {name: before[name] for name in before.keys() - {"x0", "x1", "x30"}}
        return site

    def run(self, instruction: Instruction) -> None:
        name, operands = instruction.mnemonic, operands_of(instruction.operands)
        if name == "dc":  # which may zero a cache line
            self.forget_exposed()
        elif name == "svc":
            self.forget_exposed()
            self.registers.pop("x0", None)
        elif writes_nothing(name) or not operands:
            return
        elif any(operand.memory for operand in operands):
            self._access(instruction, operands)
        else:
            value = self._result(instruction, operands) if operands[0].register else None
            # Arithmetic on an address in the frame. On sp itself, it aligns or allocates.
            for operand in operands[1:] if not value and operands[0].register != self.SP else ():
                self._expose_register(operand.register)
            self.write(operands[0], value, instruction)

    def _result(self, instruction: Instruction, operands: tuple[Operand, ...]) -> Value | None:
        """Of an instruction that copies a value or builds a constant."""
        name, (first, *sources) = instruction.mnemonic, operands
        if name in ("mov", "sxtw") and len(sources) == 1:
            return self.read(sources[0], instruction)
        if name in ("adr", "adrp"):
            return Value("image", sources[0].number)
        if name == "movk":
            old, shift = self._number(first), int(instruction.operands.partition("lsl #")[2] or 0)
            part = sources[0].number or 0
            return None if old is None else Value("number", old & ~(0xFFFF << shift) | part)
        if name in ("add", "sub") and len(sources) == 2 and first.size == sources[1].size == 8:
            amount = self._number(sources[1])
            if amount is not None:
                return self._moved(sources[0].register, amount if name == "add" else -amount)
        return None

    def _number(self, operand: Operand) -> int | None:
        if not operand.register:
            return operand.number
        value = self.registers.get(operand.register)
        return value.what if value and value.kind == "number" and value.width == 8 else None

    def _moved(self, register: str | None, distance: int) -> Value | None:
        value = self.registers.get(register or "")
        if value and value.kind in _ADDRESSES and value.width == 8:
            return Value(value.kind, value.what + distance)
        return None

    def _expose_register(self, register: str | None) -> None:
        if (offset := self.offset(register)) is not None:
            self.expose(offset)

    def _access(self, instruction: Instruction, operands: tuple[Operand, ...]) -> None:
        """A load or store, which may move its base register before or after."""
        index = next(index for index, operand in enumerate(operands) if operand.memory)
        registers, place, step = operands[:index], operands[index], operands[index + 1 :]
        distance = self._number(step[0]) if step else place.number
        moved = None if distance is None else self._moved(place.base, distance)
        if form := _TRANSFER.fullmatch(instruction.mnemonic):
            size = _BYTES.get(form[2], registers[0].size)
            transfer = self._load if form[1] == "ld" else self._save
            transfer(instruction, registers, place._replace(size=size))
        else:
            self._clobber(instruction, registers, place)
        if step or instruction.operands.endswith("!"):
            self.write(Operand(8, place.base), moved, instruction)

    def _load(self, at: Instruction, registers: tuple[Operand, ...], place: Operand) -> None:
        values = [self.read(one, half) for one, half in _halves(place, at, len(registers))]
        for register, value in zip(registers, values):
            self.write(register, value, at)

    def _save(self, at: Instruction, registers: tuple[Operand, ...], place: Operand) -> None:
        below = place.number or 0
        if below < 0 and self.exposed != (0, FAR) and not self.address(place, at):
            # An array's element may be reached from an address above it, such as the frame's top.
            exposed = self.exposed
            self.expose(exposed[0] + below)
            self.forget_exposed()
            self.exposed = exposed
        for register, (one, half) in zip(registers, _halves(place, at, len(registers))):
            self.write(one, self.read(register, half), half)

    def _clobber(self, at: Instruction, registers: tuple[Operand, ...], place: Operand) -> None:
        """Atomics and the transfers of vectors: any register that they name may change."""
        for register in registers:
            self._expose_register(register.register)
            self.write(register, None, at)
        for name in re.findall(r"(x\d+)\]?!", at.operands):  # as in copying a block of memory
            self.registers.pop(name, None)
        if not _ONLY_LOADS.fullmatch(at.mnemonic):
            self.write(place, None, at)


def _halves(place: Operand, at: Instruction, count: int) -> list[tuple[Operand, Instruction]]:
    """What a pair's second half copies is not what its first does, so it has an address too."""
    second = place._replace(number=(place.number or 0) + place.size)
    return [(place, at), (second, at._replace(address=at.address + 2))][:count]
