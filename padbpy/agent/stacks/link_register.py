"""Working out the return address of a thread that is left at rest in a function with no frame.

Where a call leaves that address in a register, /proc does not give it. But the caller has saved its
own, and the call before that one names the caller, whose calls can then be searched.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from padbpy.agent.capture.code import callee_before, code_of, flow_from
from padbpy.agent.capture.memory import Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.runtimes import is_c_library

_FARTHEST = 16 << 10  # from the stack pointer to the caller's return address
_MOST_CALLERS = 16


def guesses(
    target: Target, memory: Memory, pc: int, sp: int, code_mask: int
) -> Iterator[tuple[int, list[int]]]:
    """Each return address on the stack, and what the leaf's may be if that one is its caller's.

    Dead frames leave such addresses too, so unwinding from a guess must arrive at the same one.
    """
    module = target.module_at(pc)
    bounds = code_of(module.image).bounds(pc - module.bias) if module else None
    if not (module and bounds):
        return
    leaf = module.bias + bounds.start
    for _, (outer, caller) in zip(range(_MOST_CALLERS), _callers(target, memory, sp, code_mask)):
        if (module := target.module_at(caller)) and (flow := flow_from(module, caller)):
            ends = sorted(module.bias + end for end in flow.sites)
            found = [end for end in ends if callee_before(target, module, end) == leaf]
            # The C library's frames have no lines, so any of a function's calls will do.
            yield outer, found[:1] if is_c_library(module.image.name) else found


def _callers(target: Target, memory: Memory, sp: int, code_mask: int) -> Iterator[tuple[int, int]]:
    """Return addresses, each with the function that would return there."""
    stack = target.maps.at(sp)
    with suppress(Unreadable):
        for slot in range(sp + 8, min(stack.end if stack else sp, sp + _FARTHEST), 8):
            address = memory.pointer(slot) & code_mask
            is_code = address and "x" in target.maps.permissions(address)
            if is_code and (module := target.module_at(address)):
                called = callee_before(target, module, address)
                if called is None and is_c_library(module.image.name):
                    program = target.executable()
                    called = program.symbol("main") if program else None  # through a pointer
                if called:
                    yield address, called
