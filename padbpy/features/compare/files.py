"""--compare: pairing the launches of two snapshot files."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime

from padbpy.cli import modes
from padbpy.cli.output import OutputGate
from padbpy.cli.parser import refuse_with
from padbpy.cli.questions import QUESTIONS
from padbpy.cli.replay import trusting
from padbpy.cli.show import COMPLETE, PARTIAL, wanted_ranks
from padbpy.errors import PadbError
from padbpy.features.compare.moves import compare
from padbpy.features.compare.view import lines
from padbpy.model.saved import Saved
from padbpy.model.snapshot import Snapshot
from padbpy.privacy.gate import released
from padbpy.protocol.codec import encode
from padbpy.report import overview
from padbpy.report.document import SCHEMA
from padbpy.store import reader
from padbpy.store.narrow import only_ranks
from padbpy.text import terminal, words

_OTHERS = ("jobs", "all", "any", "hosts", "demo", "core_stack", "input_file")


def show(arguments: Namespace, keeper: OutputGate) -> int:
    refuse_with("--compare", arguments, (*_OTHERS, *modes.MODES, *QUESTIONS))
    files = [reader.load(path) for path in arguments.compare]
    old, new = (_launches(*pair) for pair in zip(files, arguments.compare))
    pairs = [(old[key], new[key]) for key in new if key in old]
    if not pairs and len(old) == len(new) == 1:
        pairs = list(zip(old.values(), new.values()))
        _warn("the snapshots are of different jobs or launches")
    if not pairs:
        raise PadbError("the snapshots have no launch in common", remedy="give two of one job")
    if alone := len(old) + len(new) - 2 * len(pairs):
        _warn(f"left out launches that only one of them has: {alone}")
    wanted, times = wanted_ranks(arguments.rank), released([one.time for one in files])
    with trusting(" or ".join(arguments.compare)):
        for index, pair in enumerate(pairs):
            # Redacting comes last, or a rank would seem still because its values are left out.
            seen = released([only_ranks(one, wanted) if wanted else one for one in pair])
            found, latest = keeper.release((compare(*seen), pair[1]))
            if arguments.json:
                head = {"schema": SCHEMA, "job": encode(latest.job), "times": times}
                print(json.dumps({**head, "launch": encode(latest.launch), **encode(found)}))
                continue
            headline = overview.headline(latest, several=len(pairs) > 1)
            terminal.write([*[""] * bool(index), headline, *_interval(*times), ""], sys.stdout)
            terminal.write(lines(found), sys.stdout)
    return PARTIAL if alone or any(one.missing for pair in pairs for one in pair) else COMPLETE


def _launches(saved: Saved, path: str) -> dict[object, Snapshot]:
    found: dict[object, Snapshot] = {
        (one.job.id, one.launch and one.launch.id): one
        for one in saved.snapshots()
        if one.ranks and {"stacks", "queues"}.intersection(one.collected)
    }
    if not found:
        raise PadbError(
            f"{path} has no stacks or queues", remedy="save it with --full-report or -x"
        )
    return found


def _interval(old: str, new: str) -> Iterator[str]:
    seconds = int((datetime.fromisoformat(new) - datetime.fromisoformat(old)).total_seconds())
    order = "later" if seconds >= 0 else "EARLIER: the old one should come first"
    yield f"Saved at {old}, and {words.duration(abs(seconds))} {order}"


def _warn(text: str) -> None:
    terminal.write([f"padbpy: warning: {text}"], sys.stderr)
