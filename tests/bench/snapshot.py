"""Saving a snapshot of 100,000 made-up ranks, and reporting from it, beside the release."""

import tempfile
from functools import partial
from pathlib import Path

from tests.bench import release
from tests.bench.side_by_side import EACH, RANKS, REPEATS, compare, interpreters
from tests.bench.timing import timed
from tests.support.command import PADBPY, Result


def saving(run, path):
    return run(f"api.save(fresh(job), {str(path)!r})")


def opening(program, path):
    def report():
        assert "HUNG" in Result.of([program, "-i", path]).expect().out

    return timed(report)


def measure(show):
    print(f"A snapshot of a ring of {RANKS:,} made-up ranks and their usage; medians of {REPEATS}")
    with (
        tempfile.TemporaryDirectory(prefix="padbpy-snapshot-") as folder,
        interpreters(f"ring({RANKS}, {EACH})") as runs,
    ):
        for name in ("ring.json", "ring.json.gz"):
            print(f"  {name}")
            paths = [Path(folder) / f"{whose}-{name}" for whose in ("our", "their")]
            works = (partial(saving, *pair) for pair in zip(runs, paths))
            compare(show, "to save", *works, most=0.25)
            works = (partial(opening, *pair) for pair in zip((PADBPY, release.command()), paths))
            compare(show, "to open and report", *works, most=0.25)
            ours, theirs = (path.stat().st_size / 1e6 for path in paths)
            show("  size", ours, "MB", most=theirs)
