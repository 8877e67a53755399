"""The round that fetches the source lines around the program's own frames."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from padbpy.analysis.trim import own_frame
from padbpy.launch.fleet import Fleet
from padbpy.model.snapshot import Rank, Snapshot
from padbpy.model.sources import Mention, Quote, Quoted, SourceFile

_SECONDS = 3.0
_MOST_FILES = 200
_MOST_PLACES = 2000

Place = tuple[str, "str | None", int]  # path, library and line


def quoted(fleet: Fleet, snapshots: list[Snapshot], timeout: float) -> list[Snapshot]:
    places = [_places(snapshot, fleet) for snapshot in snapshots]
    askers: dict[str, Rank] = {}
    lines: dict[str, dict[str | None, list[int]]] = defaultdict(lambda: defaultdict(list))
    every = {place: rank for some in places for place, rank in some.items()}
    for (path, library, line), rank in list(every.items())[:_MOST_PLACES]:
        if path in askers or len(askers) < _MOST_FILES:
            askers.setdefault(path, rank)
            lines[path][library].append(line)
    files = defaultdict(list)
    for path, rank in askers.items():
        mentions = tuple(Mention(library, tuple(some)) for library, some in lines[path].items())
        files[fleet.machines[rank.host]].append(SourceFile(path, rank.pid, mentions))
    if not files:
        return snapshots
    request = Quote({machine: tuple(some) for machine, some in files.items()})
    answers = fleet.ask(request, Quoted, min(_SECONDS, timeout))
    found = {one for answer in answers.values() for one in answer.excerpts}
    excerpts = sorted(found, key=lambda one: (one.path, one.first_line))
    paths = [{path for path, _, _ in some} for some in places]
    return [
        replace(snapshot, sources=tuple(one for one in excerpts if one.path in own))
        for snapshot, own in zip(snapshots, paths)
    ]


def _places(snapshot: Snapshot, fleet: Fleet) -> dict[Place, Rank]:
    """A rank for each, on a node that still answers. The innermost frames come first."""
    stacks = {
        id(thread.frames): (thread.frames, rank)
        for rank in reversed(snapshot.ranks)
        if rank.host not in fleet.failures
        for thread in rank.threads or ()
    }
    found: list[tuple[int, Place, Rank]] = []
    for frames, rank in stacks.values():
        own = [
            (frame.path, frame.library, frame.line)
            for frame in frames or ()
            # Python names code that has no file <string>, <stdin> and so on.
            if frame.line and frame.path and not frame.path.startswith("<") and own_frame([frame])
            if frame.library or frame.language
        ]
        found += ((depth, place, rank) for depth, place in enumerate(own))
    places: dict[Place, Rank] = {}
    for _, place, rank in sorted(found, key=lambda item: (item[0], item[2].rank)):
        places.setdefault(place, rank)
    return places
