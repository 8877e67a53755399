"""--watch: the loop that repeats any mode, and keeping the top of a report on the screen."""

from __future__ import annotations

import gc
import math
import os
import sys
import time
from collections.abc import Iterable
from itertools import accumulate
from typing import Callable

from padbpy.cli.output import print_error
from padbpy.errors import SchedulerError
from padbpy.features.request import Request
from padbpy.text import terminal, words
from padbpy.text.layout import cells, line_spans

_CLEAR = "\033[H\033[2J"
_KEEP_ALIVE_SECONDS = 120  # well within the time for which an agent waits for a request
_SPARE_ROWS = 2  # for the cursor, and for the news that the job has ended
_LEAST_ROWS_WITH_GAPS = 8


def repeat(request: Request, show: Callable[[], int]) -> int:
    """Show something that needs no agents: once, or under --watch until padbpy is ended."""

    def refresh(blank: bool) -> None:
        show()

    return watch(request, lambda: True, refresh) if request.watch else show()


def watch(
    request: Request,
    gather: Callable[[], bool],
    show: Callable[[bool], int | None],
    keep_alive: Callable[[], None] = lambda: None,
) -> int:
    """`gather` does the slow work, while the screen still has the last refresh, and says whether
    there is anything to replace that with.

    `show` is told whether the screen is blank, and returns the exit status once all is over.
    """
    first = True
    while True:
        try:
            if clears := gather() and _clears_screen(request):
                print(_CLEAR, end="", flush=True)
            status = show(first or clears)
        except SchedulerError as error:
            if first:
                raise
            status = None  # a busy scheduler may well answer next time
            print_error(error)
        sys.stdout.flush()
        if status is not None:
            return status
        first = False
        rest(request.settings.interval, keep_alive)


def _clears_screen(request: Request) -> bool:
    wanted = request.watch and request.settings.watch_clears_screen and not request.json
    return wanted and sys.stdout.isatty()


def fitted(lines: Iterable[str], request: Request, *, shares: int) -> Iterable[str]:
    """As much of a report as fits its share of a screen that is cleared for each refresh."""
    size = _clears_screen(request) and os.get_terminal_size(sys.stdout.fileno())
    if not (size and size.lines and size.columns):
        return lines
    room = (size.lines - _SPARE_ROWS) // shares
    every = [line for line in lines if line or room >= _LEAST_ROWS_WITH_GAPS]
    used = list(accumulate(_rows(line, size.columns) for line in every[: max(room, 2) + 1]))
    if sum(used[-1:]) <= room:
        return every
    count = max(2, sum(rows < room for rows in used))  # at least the job and its verdict
    notice = f"({words.count(len(every) - count, 'more line')}; without --watch all are shown)"
    return every[:count] + [notice[: size.columns]] * (used[:count][-1] < room)


def _rows(line: str, columns: int) -> int:
    """How many a line takes, once padbpy and then the terminal have wrapped it."""
    text = terminal.printable(line)
    spans = line_spans(text, columns) if isinstance(line, terminal.Prose) else [(0, 0, len(text))]
    widths = (indent + cells(text[start:end].expandtabs()) for indent, start, end in spans)
    return sum(max(1, math.ceil(width / columns)) for width in widths)


def rest(seconds: float, keep_alive: Callable[[], None]) -> None:
    """Sleep, calling `keep_alive` now and then if it is for long."""
    gc.collect()  # which is otherwise off; errors and closed links do leave cycles
    end = time.monotonic() + seconds
    while end - time.monotonic() > _KEEP_ALIVE_SECONDS:
        time.sleep(_KEEP_ALIVE_SECONDS)
        keep_alive()
    time.sleep(max(0, end - time.monotonic()))
