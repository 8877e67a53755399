"""What calls that are not followed do to a State, under the System V calling convention."""

from __future__ import annotations

from padbpy.agent.arch import X86_64
from padbpy.agent.polling import terms
from padbpy.agent.polling.callees import Callee
from padbpy.agent.polling.polls import POLLS
from padbpy.agent.polling.state import POLLED
from padbpy.agent.polling.x86_access import Access

_ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
_STATIC_CHAIN = "r10"  # by which a contained procedure reaches its host's variables
_KEPT = frozenset({*X86_64.preserved, "rsp", "rbp", "fs"})


def call(at: Access, callee: Callee, *, polls_fail: bool) -> None:
    fails = polls_fail and callee.kind == "poll"
    if fails:
        _fail(at, callee)
    elif callee.kind not in ("sleep", "errno"):
        at.work()
        _lend(at, keeps=callee.kind not in ("poll", "plain"))
    state = at.state
    for place in [*state.values, *state.origins]:
        if isinstance(place, str) and place not in _KEPT:
            state.forget(place)
    state.flags = None
    if fails:
        state.put("rax", 0)


def leave(at: Access) -> None:
    """Return from a function that was followed."""
    base, top = terms.split(at.move_stack(8))
    for place in [*at.state.values, *at.state.origins]:
        if isinstance(place, tuple) and place[0] == base and place[1] < top:
            at.state.forget(place)


def _fail(at: Access, callee: Callee) -> None:
    assert callee.function
    poll = POLLS[callee.function.name]
    outputs = dict(poll.outputs)
    if callee.function.binding in ("fortran", "f08") and poll.error < len(_ARGUMENTS):
        outputs[poll.error] = 0
    for index, number in outputs.items():
        place = (*terms.split(at.held(_ARGUMENTS[index])), 4)
        at.state.put(place, terms.narrow(number, 4), frozenset({POLLED}))


def _lend(at: Access, *, keeps: bool) -> None:
    """The callee may write through any pointer that is passed or stored on the stack."""
    state = at.state
    places = [place for place in state.memory() if place[0] == terms.FRAME]
    # A saved register is not the callee's to read. An argument is pushed last.
    base, top = terms.split(at.held("rsp"))
    passed = [p for p in places if p[1] not in state.pushed or (base == p[0] and p[1] < top + 48)]
    pointers = [state.values.get(name, 0) for name in (*_ARGUMENTS, _STATIC_CHAIN)]
    pointers += [state.values[place] for place in passed]
    starts = {start for one in pointers if (start := terms.in_frame(one)) is not None}
    for start in starts:
        state.overwrite(start)
    if keeps:
        state.shared |= starts
    for place in state.memory():
        if not state.is_private(place[0], place[1]) and place[1] not in state.pushed:
            state.forget(place)
