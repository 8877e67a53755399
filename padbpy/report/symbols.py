"""Frames that lack a name or a line: taking one from another node, and saying how to get them."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from padbpy import stacks
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame
from padbpy.runtimes import is_runtime
from padbpy.runtimes.packages import origin
from padbpy.stacks import LikeThreads, Stack
from padbpy.text import words

_PACKAGED = ("/usr/bin/", "/usr/lib/", "/usr/lib64/", "/usr/libexec/", "/bin/")
_MOST_COMPARED = 200  # stacks of one shape; more are those of ranks that compute

_Detail = dict[object, int]  # by library: the most that any of its frames has


def share_names(snapshot: Snapshot, threads: list[LikeThreads]) -> list[int]:
    """Give a stack the names of the only one like it, if its nodes lack them for a whole library.

    One node may have no debug package, or have run out of time. Returns the ranks so changed.
    """
    shapes: dict[object, list[int]] = defaultdict(list)
    for index, (thread, _, _) in enumerate(threads):
        shapes[tuple(frame.library for frame in _real(thread.frames or ()))].append(index)
    rivals = [indexes for indexes in shapes.values() if 1 < len(indexes) <= _MOST_COMPARED]
    known = _detail_by_host(snapshot) if rivals else {}
    if len({frozenset(detail.items()) for detail in known.values()}) < 2:
        return []
    bare = {i: _bare(threads[i].thread.frames or ()) for indexes in rivals for i in indexes}
    matches: dict[int, Stack] = {}
    for indexes in rivals:
        for index in indexes:
            detail = _most(
                known[name] for name in set(map(snapshot.table.host, threads[index].ranks))
            )
            fitting = {bare[i] for i in indexes if _names(bare[i], bare[index], detail)}
            if len(fitting) == 1:
                matches[index] = fitting.pop()
    # Two stacks that differ cannot both be the same one.
    claims = Counter(better for better, _ in {(b, bare[i]) for i, b in matches.items()})
    changed: list[int] = []
    for index, better in matches.items():
        if claims[better] == 1:
            thread, ranks, position = threads[index]
            threads[index] = LikeThreads(replace(thread, frames=better), ranks, position)
            changed += ranks
    return changed


def matched_by_shape(ranks: Iterable[int]) -> str:
    return (
        f"(for {words.ranks(set(ranks))}, some names or lines are guessed from other nodes' stacks"
        " of the same shape; see -x)"
    )


def _real(frames: Stack) -> Stack:
    return tuple(frame for frame in frames if not frame.inlined)


def _bare(frames: Stack) -> Stack:
    return tuple(replace(f, params=None, locals=None) if f.line else f for f in frames)


def _detail(frame: Frame) -> int:
    return 2 if frame.line else 1 if frame.function else 0


def _most(details: Iterable[_Detail]) -> _Detail:
    most: _Detail = {}
    for detail in details:
        most.update({library: max(n, most.get(library, 0)) for library, n in detail.items()})
    return most


def _detail_by_host(snapshot: Snapshot) -> dict[str, _Detail]:
    details = [_most({f.library: _detail(f)} for f in frames or ()) for frames in snapshot.stacks]
    own = {g: frozenset(_most(details[i] for i in g.stacks).items()) for g in snapshot.groups}
    if len(set(own.values())) < 2:  # so that no host knows more than another
        return {}
    hosts: dict[frozenset[tuple[object, int]], set[str]] = defaultdict(set)
    for like in snapshot.table.like:
        hosts[own[snapshot.group_of[like.first.rank]]].update((like.first.host,), like.hosts)
    found: dict[str, list[_Detail]] = defaultdict(list)
    for detail, names in hosts.items():
        for name in names:
            found[name].append(dict(detail))
    return {name: _most(own) for name, own in found.items()}


def _names(better: Stack, vague: Stack, detail: _Detail) -> bool:
    """Whether they differ only in what the nodes of `vague`, which have `detail`, cannot know."""
    differing = [(b, v) for b, v in zip(_real(better), _real(vague)) if b != v]
    return bool(differing) and all(
        _detail(b) > detail.get(v.library, 2) and v.function in (None, b.function)
        for b, v in differing
    )


def advice(snapshot: Snapshot, threads: Iterable[LikeThreads]) -> Iterator[str]:
    """Only where the program's own place has no line. A library's lines would seldom help."""
    with_lines = {f.library for frames in snapshot.stacks for f in frames or () if f.line}
    lacking: dict[str, int] = {}
    for thread, ranks, _ in threads:
        frames = thread.frames or ()
        if all(frame.line or origin(frame) == "system" for frame in frames):
            continue
        if (frame := stacks.own_frame(frames)) and not frame.line:
            # Under a well-known library, it is the caller's lines that are wanted.
            own = (f for f in frames[frames.index(frame) :] if origin(f) == "local")
            if (library := next(own, frame).library) and library not in with_lines:
                lacking.setdefault(library, ranks[0])
    if not lacking:
        return
    exe = snapshot.group_of[min(lacking.values())].first.exe or ""
    if is_runtime(os.path.basename(exe)):  # an interpreter, whose script's lines are what is wanted
        return
    files = sorted(lacking)[:3]
    it, package = ("those", "their debug packages") if files[1:] else ("it", "its debug package")
    how = f"build {it} with -g, and do not strip {'them' if files[1:] else 'it'}"
    if exe.startswith(_PACKAGED):
        how = f"install {package} (-dbgsym or -debuginfo) on the nodes, and look again"
    yield f"No line numbers were found in {' or '.join(files)}. To get them, {how}."
