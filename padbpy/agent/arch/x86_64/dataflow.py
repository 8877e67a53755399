"""What x86-64's instructions do to the values that `flow` follows."""

from __future__ import annotations

from padbpy.agent.arch import flow
from padbpy.agent.arch.flow import narrowed
from padbpy.agent.arch.graph import Instruction, Operand
from padbpy.agent.arch.interface import Code, Flow, Value
from padbpy.agent.arch.x86_64 import ARGUMENT_REGISTERS, X86_64
from padbpy.agent.arch.x86_64.instructions import Graph, implied_by, operands_of

_WRITES_BOTH = ("xchg", "xadd", "mulx")
_RAX, _RSP, _RBP = Operand(8, "rax"), Operand(8, "rsp"), Operand(8, "rbp")
_TOP = Operand(8, None, 0, True, "rsp")


def flow_from(code: Code, start: int) -> Flow | None:
    return flow.flow_from(_State, code, start)


def getter_variable(code: Code, start: int) -> int | None:
    return flow.getter_variable(_State, code, start)


class _State(flow.State):
    GRAPH = Graph
    SP, FP, PC = X86_64.sp, X86_64.fp, X86_64.pc
    ARGUMENTS = ARGUMENT_REGISTERS
    PRESERVED = frozenset(X86_64.preserved)
    RETURN_ADDRESS_BYTES = 8

    def pointer(self, instruction: Instruction) -> Value | None:
        return self.read(operands_of(instruction.operands)[0], instruction)

    def run(self, instruction: Instruction) -> None:
        name, operands = instruction.mnemonic, operands_of(instruction.operands)
        implied = implied_by(name)
        if implied is None:
            return
        if name in ("mov", "movabs", "movsxd"):
            value = self.read(operands[1], instruction)
            self.write(operands[0], value and narrowed(value, operands[1].size), instruction)
        elif name == "lea":
            self.write(operands[0], self.address(operands[1], instruction), instruction)
        elif name == "cdqe" and "rax" in self.registers:
            self.write(_RAX, narrowed(self.registers["rax"], 4), instruction)
        elif name == "xor" and operands[0] == operands[1]:
            self.write(operands[0], Value("number", 0), instruction)
        elif name in ("push", "pop", "leave"):
            self._push_or_pop(instruction, operands)
        elif name in ("add", "sub") and operands[0] == _RSP and _is_immediate(operands[1]):
            amount = ((operands[1].number or 0) + (1 << 63)) % (1 << 64) - (1 << 63)
            self._move_sp(amount if name == "add" else -amount)
        else:
            self._clobber(instruction, operands, implied)

    def _push_or_pop(self, instruction: Instruction, operands: tuple[Operand, ...]) -> None:
        if instruction.mnemonic == "push":
            value = self.read(operands[0], instruction)
            self._move_sp(-8)
            self.write(_TOP, value, instruction)
            if (sp := self.offset("rsp")) is not None:
                self.pushed |= {sp}
            return
        if instruction.mnemonic == "leave":
            self.write(_RSP, self.registers.get("rbp"), instruction)
        self.write(operands[0] if operands else _RBP, None, instruction)
        self._move_sp(8)

    def _clobber(
        self, instruction: Instruction, operands: tuple[Operand, ...], implied: tuple[str, ...]
    ) -> None:
        for operand in operands:
            # Arithmetic on an address in the frame. On rsp itself, it aligns or allocates.
            if (offset := self.offset(operand.register)) is not None and operands[0] != _RSP:
                self.expose(offset)
        for operand in operands[: 2 if instruction.mnemonic in _WRITES_BOTH else 1]:
            self.write(operand, None, instruction)
        if instruction.mnemonic == "imul" and len(operands) == 1:
            implied = ("rax", "rdx")
        if instruction.mnemonic == "movsd" and "xmm" in instruction.operands:
            implied = ()  # not the string instruction
        if "rdi" in implied:
            self.forget_exposed()
        for name in implied:
            self.registers.pop(name, None)

    def _move_sp(self, distance: int) -> None:
        sp = self.offset("rsp")
        self.registers.pop("rsp", None)
        if sp is not None:
            self.registers["rsp"] = Value("stack", sp + distance)
            if distance > 0:
                self.pushed = frozenset(at for at in self.pushed if at >= sp + distance)


def _is_immediate(operand: Operand) -> bool:
    return operand.number is not None and not operand.memory
