"""--watch: the loop that repeats any mode."""

from __future__ import annotations

import gc
import sys
import time
from typing import Callable

from padbpy.cli.output import print_error
from padbpy.errors import SchedulerError
from padbpy.features.request import Request

_CLEAR = "\033[H\033[2J"
_KEEP_ALIVE_SECONDS = 120  # well within the time for which an agent waits for a request


def repeat(request: Request, show: Callable[[], int]) -> int:
    """Show something that needs no agents: once, or under --watch until padbpy is ended."""

    def refresh(blank: bool) -> None:
        show()

    return watch(request, lambda: None, refresh) if request.watch else show()


def watch(
    request: Request,
    gather: Callable[[], None],
    show: Callable[[bool], int | None],
    keep_alive: Callable[[], None] = lambda: None,
) -> int:
    """`gather` does the slow work, while the screen still has the last refresh.

    `show` is told whether the screen is blank, and returns the exit status once all is over.
    """
    clears = request.settings.watch_clears_screen and not request.json and sys.stdout.isatty()
    first = True
    while True:
        try:
            gather()
            if clears:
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


def rest(seconds: float, keep_alive: Callable[[], None]) -> None:
    """Sleep, calling `keep_alive` now and then if it is for long."""
    gc.collect()  # which is otherwise off; errors and closed links do leave cycles
    end = time.monotonic() + seconds
    while end - time.monotonic() > _KEEP_ALIVE_SECONDS:
        time.sleep(_KEEP_ALIVE_SECONDS)
        keep_alive()
    time.sleep(max(0, end - time.monotonic()))
