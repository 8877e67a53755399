"""The library's own counts of completed receives, where the probe has proven some."""

from __future__ import annotations

from collections.abc import Sequence

from padbpy.agent.mpi.mpich.library import COMM, REQUEST, Globals


def landmarks(state: Globals) -> tuple[int, ...]:
    """Where other variables are, from MPI_COMM_WORLD. A rebuild that moves a count moves these."""
    assert state.layout
    header = state.module.image.elf.header
    places = (
        state.process,
        state.pools(COMM, state.comm_size)[0],
        state.pools(REQUEST, state.layout.request.size)[0],
        state.module.bias + header.end,
    )
    return tuple(place - state.world for place in places)


def read_counts(state: Globals, paths: Sequence[str]) -> tuple[int, ...] | None:
    """None unless there are counts for each of the ways by which the rank's messages go."""
    layout = state.layout
    if not (layout and layout.counts and layout.version == state.library.build.version):
        return None
    fields = layout.counts.fields
    if not set(paths) <= fields.keys() or layout.counts.landmarks != landmarks(state):
        return None
    wanted = dict.fromkeys(field for path in paths for field in fields[path])
    return tuple(state.memory.integer(state.world + field.offset, field.size) for field in wanted)
