"""--print on a node: an expression's value in each rank, whatever its languages."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from padbpy.agent.gdb.sessions import gdb_limits
from padbpy.agent.inspect import python_expressions
from padbpy.agent.inspect.compiled_expressions import CompiledRanks, Found
from padbpy.agent.inspect.examine import InspectedRanks
from padbpy.agent.inspect.own_code import own_libraries, program_frames
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.ranks.node import SECRETS, Node
from padbpy.agent.stacks.python import is_python
from padbpy.model.job import Note
from padbpy.model.stack import Thread
from padbpy.privacy.masking import masked_value
from padbpy.protocol.source import Evaluate, Evaluated, LikeOutcomes, Outcome
from padbpy.runtimes.packages import own_index

_LONGEST_VALUE = 1000
_RANK_SECONDS, _NODE_SECONDS = 0.5, 4.0  # for Python's values to hold still
_MARGIN = 1.0  # lets each gdb meet the deadline itself, and so be cleaned up
_NO_COPY = Outcome(
    "unknown",
    reason="its registers could not be copied",
    remedy="--print needs a known processor, and an unwinder other than gdb-attach",
)


def evaluate(node: Node, request: Evaluate, deadline: float) -> Evaluated:
    ranks, expression = node.recall(InspectedRanks), request.expression
    if not (ranks and node.inspected):
        return Evaluated()
    deadline -= min(_MARGIN, (deadline - time.monotonic()) / 4)
    seconds = min(_RANK_SECONDS, _NODE_SECONDS / max(1, len(ranks.targets)))

    def in_python(pid: int) -> Found | None:
        target = ranks.targets[pid]
        return (
            python_expressions.evaluate(target, expression, seconds) if is_python(target) else None
        )

    scripted = timeout.by_key(in_python, ranks.targets, deadline, ranks.patience, linger=deadline)
    pids = [pid for pid, found in scripted.items() if not found or _has_compiled(ranks, pid, found)]
    compiled = _by_gdb(node, ranks, expression, pids, deadline) if pids else {}
    groups = defaultdict(list)
    for pid, target in ranks.targets.items():
        answers = [_found(one) for one in (scripted[pid], compiled.get(pid)) if one]
        outcome = _first(answers, ranks.threads.get(pid, ()))
        if not procfs.lives(pid, target.started):
            outcome = Outcome("unknown", reason="it exited while padbpy was looking")
        groups[_released(outcome, expression)].append(pid)
    return Evaluated(tuple(LikeOutcomes(tuple(pids), outcome) for outcome, pids in groups.items()))


def _has_compiled(ranks: InspectedRanks, pid: int, scripted: Found | Exception) -> bool:
    """Whether a Python rank has compiled code of the user's that may have the name."""
    stacks = [thread.frames or () for thread in ranks.threads.get(pid, ())]
    if any(own for _, _, own in program_frames(ranks.targets[pid], stacks)):
        return True
    return _found(scripted).outcome.kind != "value" and any(own_libraries(ranks.targets[pid]))


def _by_gdb(
    node: Node, ranks: InspectedRanks, expression: str, pids: list[int], deadline: float
) -> dict[int, Found | Exception]:
    allowed = gdb_limits(node.options)
    if isinstance(allowed, Note):
        return dict.fromkeys(
            pids, Found(Outcome("unknown", None, None, allowed.text, allowed.remedy))
        )
    copied = [pid for pid in pids if pid in ranks.seen]
    with contextlib.closing(CompiledRanks(ranks, expression, allowed, deadline)) as compiled:
        end = deadline + _MARGIN / 2
        found = timeout.by_key(
            compiled.evaluate, copied, end, end - time.monotonic(), allowed.width
        )
    return {pid: found.get(pid, Found(_NO_COPY)) for pid in pids}


def _found(answer: Found | Exception) -> Found:
    if isinstance(answer, Found):
        return answer
    logging.getLogger(__name__).debug("evaluating", exc_info=answer)
    late = isinstance(answer, timeout.Overdue) or "out of time" in str(answer)
    remedy = "allow longer with -Otimeout=, or ask about fewer ranks with -r" if late else None
    return Found(Outcome("unknown", None, None, str(answer) or type(answer).__name__, remedy))


def _first(answers: list[Found], threads: Sequence[Thread]) -> Outcome:
    """Of a rank's languages, the one in which the search comes to the name first."""
    places = [(f.function, f.path) for thread in threads for f in thread.frames or ()]

    def order(found: Found) -> tuple[int, int]:
        if not (frame := found.frame):
            return 1, ("value", "unknown", "absent", "invalid").index(found.outcome.kind)
        place = (frame.function, frame.path)
        return 0, places.index(place) if place in places else 0

    best = min(answers, key=order)
    # Frames that were not seen may have the name, and would hide a global.
    main = threads[0] if threads else None
    if main and main.incomplete and not best.frame and best.outcome.kind in ("value", "absent"):
        frames = main.frames or ()
        unseen = own_index(frames) is None or best.outcome.kind == "absent"
        if unseen and not any(frame.function == "main" or frame.language for frame in frames):
            return Outcome("unknown", reason=f"its stack could not be searched: {main.incomplete}")
    return best.outcome


def _released(outcome: Outcome, expression: str) -> Outcome:
    """It is masked before it is cut, since a secret that is cut may escape its mask."""
    if outcome.value is None:
        return outcome
    text = masked_value(expression, outcome.value, SECRETS)
    return replace(outcome, value=text[:_LONGEST_VALUE] + "..." * (len(text) > _LONGEST_VALUE))
