"""The part of a stack that a reader wants. Stacks here run outermost first."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from padbpy.model.stack import Frame, is_gpu, is_own_code, is_runtime

Stack = tuple[Frame, ...]

_MPI_ENTRY = re.compile(r"P?(MPIX?_[A-Z][a-z_0-9]*)")
_SUPPLIED = re.compile(r"^/usr/include/|/include/c\+\+/|/lib/python3[\d.]*/(?!site-|dist-)")
_MPI_LIBRARY = re.compile(r"lib(p?mpi|mpich|mpifort|open-pal|open-rte)\b|libmpi_|mca_")


def from_main(frames: Sequence[Frame], names: Collection[str]) -> Stack:
    """Drop what called `main`, or whichever of `names` comes last among the start-up frames."""
    start = 0
    for index, frame in enumerate(frames):
        if frame.function in names:
            start = index
            if frame.function == "main":
                break
    return tuple(frames[start:])


def up_to(frames: Sequence[Frame], names: Collection[str]) -> Stack:
    """Drop what one of `names` called, unless the program's own code is running under it."""
    for index, frame in enumerate(frames):
        named = frame.function in names or (frame.function or "").replace("PMPI_", "MPI_") in names
        if named and not _interrupted(frames, index):
            return tuple(frames[: index + 1])
    return tuple(frames)


def up_to_mpi(frames: Sequence[Frame], call: str | None = None) -> Stack:
    """End at the MPI call. A waiting rank spins, so what lies within differs at every look.

    `call` is its standard name, where that is known.
    """
    for index, frame in enumerate(frames):
        entered = _MPI_ENTRY.fullmatch(frame.function or "") or _MPI_LIBRARY.match(
            frame.library or ""
        )
        if entered and not _interrupted(frames, index):
            # Fortran's bindings come first, and call the C function.
            names = (
                _MPI_ENTRY.fullmatch(inner.function or "") for inner in frames[index : index + 4]
            )
            name = next((match[1] for match in names if match), None)
            named = call or name or frame.function
            return (*frames[:index], Frame(named, None, None, frame.library))
    return tuple(frames)


def own_frame(innermost_first: Sequence[Frame]) -> Frame | None:
    """Where the program itself is: its innermost frame, with a line if one is near."""
    own = [
        frame
        for frame in innermost_first
        if not (frame.signal or is_runtime(frame.library) or is_gpu(frame.library))
        if not _SUPPLIED.search(frame.path or "") and not _MPI_ENTRY.fullmatch(frame.function or "")
    ]
    return next((frame for frame in own if frame.line), own[0] if own else None)


def is_background(frames: Sequence[Frame]) -> bool:
    """Whether a thread is one of MPI's own, running none of the program."""
    inside = any(_MPI_LIBRARY.match(f.library or "") or _is_transport(f) for f in frames)
    return inside and all(is_runtime(frame.library) for frame in frames)


def _is_transport(frame: Frame) -> bool:
    return (frame.library or "").startswith(
        ("libpmix", "libevent", "libucs", "libfabric", "libpsm")
    )


def _interrupted(frames: Sequence[Frame], index: int) -> bool:
    """Whether a signal handler or a callback of the program's runs within this frame."""
    within = frames[index + 1 :]
    shared = is_runtime(frames[index].library)  # a static MPI cannot be told from the program
    return any(frame.signal or (shared and is_own_code(frame)) for frame in within)
