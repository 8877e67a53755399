"""Saving a snapshot of 100,000 made-up ranks, and reporting from it."""

import os
import tempfile
from functools import partial
from pathlib import Path

from padbpy import api
from tests.bench.timing import timed
from tests.support import page_samples
from tests.support.command import padbpy

RANKS = int(os.environ.get("BENCH_RANKS", 100_000))


def report(path):
    assert "HUNG" in padbpy("-i", path).out


def measure(show):
    print(f"A snapshot of a ring of {RANKS:,} made-up ranks, with their usage")
    snapshot = page_samples.ring(RANKS, 128)
    with tempfile.TemporaryDirectory(prefix="padbpy-snapshot-") as folder:
        for path in (Path(folder) / "ring.json", Path(folder) / "ring.json.gz"):
            saving = timed(partial(api.save, snapshot, path))
            show(f"{path.name}: size", path.stat().st_size / 1e6, "MB")
            show("  to save", saving, "s")
            show("  to open and report", timed(partial(report, path)), "s")
