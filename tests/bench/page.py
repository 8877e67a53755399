"""Writing the page for 100,000 made-up ranks, and opening it in Chromium."""

import gc
import os
import statistics
import tempfile
import time
from pathlib import Path

from padbpy.config.settings import Settings
from padbpy.page.document import render
from tests.support import page_samples
from tests.support.browser import chromium, opened

RANKS, EACH = 100_000, 128
REPEATS = int(os.environ.get("BENCH_REPEATS", 3))
# Milliseconds since the navigation began, once a frame has been drawn.
DRAWN = """new Promise(done =>
    requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"""
CHOOSE_LAST = f"""async () => {{
    const start = performance.now();
    document.querySelector(".number").value = {RANKS - 1};
    document.querySelector("form").requestSubmit();
    return await {DRAWN} - start;
}}"""


def written(shape, size, path):
    """The CPU time that it took."""
    snapshot = shape(size, EACH)
    gc.freeze()  # or the collector would walk the snapshot again and again
    start = time.process_time()
    path.write_text(render([snapshot], Settings()))
    seconds = time.process_time() - start
    gc.unfreeze()
    return seconds


def visit(browser, path):
    with opened(browser, path) as page:
        return page.evaluate(DRAWN) / 1000, page.evaluate(CHOOSE_LAST) / 1000


def measure(show):
    print(f"The page for {RANKS:,} made-up ranks, {EACH} a node; medians of {REPEATS} openings")
    with tempfile.TemporaryDirectory(prefix="padbpy-page-") as folder, chromium() as browser:
        path = Path(folder) / "page.html"
        for shape in (page_samples.ring, page_samples.scattered):
            tenth, whole = (written(shape, size, path) for size in (RANKS // 10, RANKS))
            visits = [visit(browser, path) for _ in range(REPEATS)]
            opening, choosing = map(statistics.median, zip(*visits))
            show(f"{shape.__name__}: CPU time to write", whole, "s")
            show("  against a tenth of the ranks", whole / tenth, "times", most=20)
            show("  size", path.stat().st_size / 1e6, "MB")
            show("  to open and draw", opening, "s", most=2)
            show("  to show the last rank", choosing, "s")
