"""The job's output, from what each node saw of it, and which rank met a Python exception."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.progress import NodeOutput, Raised

HANDLING = " (being handled)"  # ends an exception that a rank has raised, and not yet printed
_HANDLED = "sys.exception()"  # the local in which the agent gives it
_FINALIZING = ("Py_FinalizeEx", "Py_Finalize", "Py_Exit")
_SCRIPT_STARTS = ("<module>", "_run_module_as_main")
_DEEPEST = 1000  # a stack with more frames may have lost its outermost


def with_output(snapshot: Snapshot, outputs: Collection[NodeOutput]) -> Snapshot:
    if not snapshot.progress:
        return snapshot
    newest = sorted(outputs, key=lambda output: output.age)
    lines = next((output.lines for output in newest if output.lines), ())
    raised = [one for output in newest for one in output.raised]
    error, rank = _cause(snapshot, raised) if raised else (None, None)
    if error is None:
        error, rank = _in_flight(snapshot)
    progress = replace(
        snapshot.progress,
        output_age=int(newest[0].age) if newest else None,
        output=lines,
        exception=error,
        raised_by=rank,
    )
    return replace(snapshot, progress=progress)


def _in_flight(snapshot: Snapshot) -> tuple[str | None, int | None]:
    """The rarest exception that ranks are handling, and the first of them, unless all are."""
    handling: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for group in snapshot.groups:
        frames = (group.first.threads[0].frames or ()) if group.first.threads else ()
        for local in (v for frame in frames if frame.language for v in frame.locals or ()):
            if local.name == _HANDLED and local.type:
                message = (local.value or "")[1:-1].partition("\n")[0]
                handling[local.type] += ((number, message) for number in group.numbers)
    if not handling:
        return None, None
    kind, ranks = min(handling.items(), key=lambda item: len(item[1]))
    if len(ranks) > 1 and snapshot.launch and len(ranks) == snapshot.launch.size:
        return None, None  # the whole program may run in an `except ImportError`
    first, message = min(ranks)
    return f"{kind}: {message}".rstrip() + HANDLING, first


def _cause(snapshot: Snapshot, raised: Sequence[Raised]) -> tuple[str | None, int | None]:
    """The latest exception that agrees with where the ranks are, and its rank if that is known.

    One that rose to the top of a script ended it. So it is not that of a rank which is still there.
    """
    left, inside = set[int](), set[int]()
    for group in snapshot.groups:
        if has_left_script(group.first):
            left.update(group.numbers)
        elif group.first.threads and group.first.threads[0].frames:
            inside.update(group.numbers)
    left.update(rank for gap in snapshot.missing if gap.gone for rank in gap.ranks or ())
    size = (snapshot.launch and snapshot.launch.size) or 0
    all_seen = len(left) + len(inside) == size
    for one in raised:
        # Each node sees only its own writers of a file that they share.
        shared = one.file and any(o.file == one.file and o.rank != one.rank for o in raised)
        if one.rank is not None and not shared:
            if one.rank < size and not (one.ended_script and one.rank in inside):
                return one.error, one.rank
        elif not one.ended_script:
            return one.error, None
        elif left or not all_seen:
            return one.error, min(left) if all_seen and len(left) == 1 else None
    return None, None


def has_left_script(rank: Rank) -> bool:
    """Whether Python is seen to be shutting down."""
    frames = (rank.threads[0].frames or ()) if rank.threads else ()
    if script := [frame.function for frame in frames if frame.language]:
        # Only for a hook, such as one of atexit's, does Python itself call a function.
        is_python = os.path.basename(rank.exe or "").startswith("python")
        return is_python and script[-1] not in _SCRIPT_STARTS and len(script) < _DEEPEST
    # Python's frames may only be unread. Its exit can be inlined into what also runs the script.
    names = {frame.function for frame in frames}
    inlined = "Py_RunMain" in names and "_PyEval_EvalFrameDefault" not in names
    return inlined or not names.isdisjoint(_FINALIZING)
