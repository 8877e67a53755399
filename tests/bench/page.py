"""Writing the page for 100,000 made-up ranks beside the release, and opening it in Chromium."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

from tests.bench.side_by_side import EACH, RANKS, REPEATS, compare, interpreters
from tests.support.browser import chromium, opened

# Each job, and the most that it may take of the release's time.
JOBS = {
    "A ring": ("ring({size}, {each})", 0.25),
    "2,000 distinct stacks": ("scattered({size}, {each})", 1),
    "Every rank differs": (
        "launch([receive((n + 1) % {size}, n) for n in range({size})], {each})",
        1,
    ),
}
# Milliseconds since the navigation began, once a frame has been drawn.
DRAWN = """new Promise(done =>
    requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"""
CHOOSE_LAST = f"""async () => {{
    const start = performance.now();
    document.querySelector(".number").value = {RANKS - 1};
    document.querySelector("form").requestSubmit();
    return await {DRAWN} - start;
}}"""


def writing(run, path):
    run("gc.freeze()")  # or the collector would walk the snapshot again and again
    return run(f"Path({str(path)!r}).write_text(render([fresh(job)], Settings()))")


def visit(browser, path):
    with opened(browser, path) as page:
        return page.evaluate(DRAWN) / 1000, page.evaluate(CHOOSE_LAST) / 1000


def measure(show):
    print(f"The page for {RANKS:,} made-up ranks, {EACH} a node; medians of {REPEATS}")
    with tempfile.TemporaryDirectory(prefix="padbpy-page-") as folder, chromium() as browser:
        paths = [Path(folder) / f"{whose}.html" for whose in ("ours", "theirs")]
        for name, (job, most) in JOBS.items():
            print(f"  {name}")
            with interpreters(job.format(size=RANKS, each=EACH)) as runs:
                works = (partial(writing, *pair) for pair in zip(runs, paths))
                whole = compare(show, "to write", *works, most=most)
                runs[0](f"job = collected({job.format(size=RANKS // 10, each=EACH)})")
                tenth = writing(runs[0], Path(folder) / "tenth.html")
            show("    against a tenth of the ranks", whole.cpu / tenth.cpu, "times", most=20)
            ours, theirs = (path.stat().st_size / 1e6 for path in paths)
            show("  size", ours, "MB", most=theirs)
            visits = [visit(browser, paths[0]) for _ in range(REPEATS)]
            opening, choosing = map(statistics.median, zip(*visits))
            show("  to open and draw", opening, "s", most=2)
            show("  to show the last rank", choosing, "s")
