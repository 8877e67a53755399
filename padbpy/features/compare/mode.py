"""--compare: pairing the launches of two snapshot files."""

from __future__ import annotations

import json
import sys
from datetime import datetime

from padbpy.errors import PadbError
from padbpy.features.compare.moves import Comparison, compare
from padbpy.features.compare.view import lines
from padbpy.features.mode import COMPLETE, JOB_FLAGS, PARTIAL, Flags, JobMode, Question, TextMode
from padbpy.features.request import Request
from padbpy.lazy import dataclass
from padbpy.model.snapshot import Snapshot
from padbpy.model.text import Name
from padbpy.privacy.masking import released
from padbpy.protocol.codec import encode
from padbpy.report import SCHEMA, overview
from padbpy.store import reader
from padbpy.store.format import Saved
from padbpy.store.narrow import only_ranks
from padbpy.text import terminal, words


@dataclass(frozen=True)
class ComparedFiles:
    times: tuple[Name, ...]  # when the old and the new were saved
    comparisons: tuple[Comparison, ...]  # one for each launch that both have
    latest: tuple[Snapshot, ...]  # of those launches
    partial: bool


def _compare_files(_: object, request: Request) -> ComparedFiles:
    files = [reader.load(path) for path in request.compare]
    old, new = (_launches(saved, path) for saved, path in zip(files, request.compare))
    pairs = _paired(old, new)
    if unpaired := len(old) + len(new) - 2 * len(pairs):
        _warn(f"left out launches that only one of them has: {unpaired}")
    wanted, comparisons = request.ranks(), []
    with reader.using(" or ".join(request.compare)):
        for pair in pairs:
            # Masked alike but not yet redacted, or a rank would seem still for lack of its values.
            sides = released([only_ranks(side, wanted) if wanted else side for side in pair])
            comparisons.append(compare(*sides))
    return ComparedFiles(
        tuple(released(saved.time) for saved in files),
        tuple(comparisons),
        tuple(latest for _, latest in pairs),
        bool(unpaired) or any(side.missing for pair in pairs for side in pair),
    )


def _launches(saved: Saved, path: str) -> dict[object, Snapshot]:
    found: dict[object, Snapshot] = {
        (snapshot.job.id, snapshot.launch and snapshot.launch.id): snapshot
        for snapshot in saved.snapshots()
        if snapshot.ranks and {"stacks", "queues"}.intersection(snapshot.collected)
    }
    if not found:
        raise PadbError(
            f"{path} has no stacks or queues", remedy="save it with --full-report or -x"
        )
    return found


def _paired(
    old: dict[object, Snapshot], new: dict[object, Snapshot]
) -> list[tuple[Snapshot, Snapshot]]:
    if pairs := [(old[key], new[key]) for key in new if key in old]:
        return pairs
    if len(old) == len(new) == 1:
        _warn("the snapshots are of different jobs or launches")
        return list(zip(old.values(), new.values()))
    raise PadbError("the snapshots have no launch in common", remedy="give two of one job")


def _show(found: ComparedFiles, request: Request) -> int:
    with reader.using(" or ".join(request.compare)):
        for index, (comparison, latest) in enumerate(zip(found.comparisons, found.latest)):
            if request.json:
                head = {"schema": SCHEMA, "job": encode(latest.job), "times": found.times}
                print(json.dumps({**head, "launch": encode(latest.launch), **encode(comparison)}))
                continue
            headline = overview.headline(latest, several=len(found.latest) > 1)
            terminal.write([*[""] * bool(index), headline, _interval(*found.times), ""], sys.stdout)
            terminal.write(lines(comparison), sys.stdout)
    return PARTIAL if found.partial else COMPLETE


def _interval(old: str, new: str) -> str:
    seconds = int((datetime.fromisoformat(new) - datetime.fromisoformat(old)).total_seconds())
    order = "later" if seconds >= 0 else "EARLIER: the old one should come first"
    return f"Saved at {old}, and {words.duration(abs(seconds))} {order}"


def _warn(text: str) -> None:
    terminal.write([f"padbpy: warning: {text}"], sys.stderr)


COMPARE = TextMode(
    "compare",
    "--compare",
    _compare_files,
    _show,
    Flags(refuses=(*JOB_FLAGS, "core_stack", "input_file", JobMode, Question)),
)
