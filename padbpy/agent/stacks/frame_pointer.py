"""Finding the frame pointer of a thread that is left asleep, on x86-64.

/proc gives only sp and pc, and unoptimised code needs rbp too, as does a frame that holds an array
of varying length. It points just below the frame's return address, which can be recognised.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from padbpy.agent.arch.x86_64 import linkage
from padbpy.agent.capture.code import code_of
from padbpy.agent.capture.memory import PAGE, Memory, Unreadable
from padbpy.agent.capture.target import Target
from padbpy.runtimes import is_c_library

if TYPE_CHECKING:
    from padbpy.agent.stacks.unwind import Step

_FARTHEST = 1 << 20  # from the stack pointer
_MOST_TRIED = 2000
_LONGEST_FUNCTION = 1 << 20
# In a function's first bytes: sub rsp, N; or add rsp, -128, which is shorter.
_ALLOCATES = re.compile(rb"\x48(?:\x83\xec([\0-\x7f])|\x81\xec(....)|\x83\xc4(\x80))", re.DOTALL)
_PROLOGUE_BYTES = 128
# sub rsp, REGISTER; and rsp, N; or mov rsp, REGISTER: the frame's size is not a constant.
_RESIZES = re.compile(
    rb"[\x48\x4c][\x29\x89][\xc4\xcc\xd4\xdc\xf4\xfc]|\x4c[\x29\x89][\xe4\xec]|\x48[\x81\x83]\xe4"
)
_POP_ARGUMENTS = re.compile(rb"\x48\x83\xc4([\0-\x7f])")  # add rsp, N, just after a call


def candidates(target: Target, step: Step, saved: int, memory: Memory) -> Iterator[int]:
    """The likeliest first. The caller keeps one from which the whole stack unwinds.

    `saved` is the number of registers that the function has pushed after the frame pointer.
    """
    code = step.image and code_of(step.image)
    bounds = code and code.bounds(step.address)
    if not (code and bounds):
        return
    function, sp = step.bias + bounds.start, step.registers["rsp"]
    body = code.read(bounds.start, min(len(bounds), _LONGEST_FUNCTION))
    pushed = _POP_ARGUMENTS.match(code.read(step.pc - step.bias, 4))
    guess = sp + frame_size(body, saved) + (pushed[1][0] if pushed else 0)
    with suppress(Unreadable):
        called = _callee(target, memory.pointer(guess + 8))
        # A call through a pointer does not say where it went, so the frame's size must.
        if called == function or (called is None and not _RESIZES.search(body)):
            yield guess
        # The frame may hold what dead ones left, so only a call to this very function counts.
        from_c_library = []
        for slot in _return_addresses(target, sp + 8, memory):
            caller = target.module_at(memory.pointer(slot))
            called = _callee(target, memory.pointer(slot))
            if called == function:
                yield slot - 8
            elif called is None and caller and is_c_library(caller.image.name):
                from_c_library.append(slot - 8)
        if "main" in code.names(bounds.start):  # the first that the C library calls by a pointer
            yield from from_c_library[::-1]


def frame_size(code: bytes, saved: int) -> int:
    """How far a function's prologue puts its frame pointer above its stack pointer."""
    match = _ALLOCATES.search(code, 0, _PROLOGUE_BYTES)
    return 8 * saved + (int.from_bytes(match[match.lastindex or 0], "little") if match else 0)


def _callee(target: Target, return_address: int) -> int | None:
    module = target.module_at(return_address)
    return linkage.callee(target, module, return_address) if module else None


def _return_addresses(target: Target, start: int, memory: Memory) -> Iterator[int]:
    """The slots that may hold one: a frame pointer is aligned, and code is in few mappings."""
    stack = target.maps.at(start)
    code = [range(one.start, one.end) for one in target.maps.matching(" r-xp ")]
    regions, tried = {one.start >> 32 for one in code} | {one.stop >> 32 for one in code}, 0
    end = min(stack.end, start + _FARTHEST) if stack else start
    for page in range(start - start % PAGE, end, PAGE):
        for index, word in enumerate(memoryview(memory.page(page)).cast("Q")[1::2]):
            slot = page + 16 * index + 8
            if word > PAGE and word >> 32 in regions and slot >= start:
                if (tried := tried + 1) > _MOST_TRIED:
                    return
                if any(word in one for one in code):
                    yield slot
