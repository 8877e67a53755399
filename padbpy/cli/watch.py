"""--watch: the loop that repeats any mode."""

from __future__ import annotations

import gc
import sys
import time
from typing import Callable

from padbpy.cli.output import OutputGate
from padbpy.cli.show import complain, write_files
from padbpy.errors import SchedulerError

_CLEAR = "\033[H\033[2J"
_KEEP_ALIVE_SECONDS = 120  # well within the time for which an agent waits for a request


class Subject:
    """What is watched. One that needs no agents has only to say how it is shown."""

    def __init__(
        self,
        show: Callable[[], int] | None = None,
        gather: Callable[[], None] | None = None,
        is_over: Callable[[], bool] | None = None,
    ) -> None:
        self._show, self._gather, self._is_over = show, gather, is_over

    def gather(self) -> None:
        """Do the slow work, while the screen still has the last refresh."""
        if self._gather:
            self._gather()

    def show(self, *, blank: bool) -> int | None:
        """The exit status, once there is no more to watch. `blank`: nothing earlier is in view."""
        status = self._show() if self._show else None
        return status if self._is_over and self._is_over() else None

    def once(self) -> int:
        """The exit status of one showing, with no --watch."""
        assert self._show
        self.gather()
        return self._show()

    def keep_alive(self) -> None:
        """Called now and then during a long interval."""


def watch(subject: Subject, keeper: OutputGate, *, as_json: bool) -> int:
    settings = keeper.settings
    clears = settings.watch_clears_screen and not as_json and sys.stdout.isatty()
    first = True
    while True:
        try:
            subject.gather()
            if clears:
                print(_CLEAR, end="", flush=True)
            status = subject.show(blank=first or clears)
        except SchedulerError as error:
            if first:
                raise
            status = None  # a busy scheduler may well answer next time
            complain(error)
        sys.stdout.flush()
        write_files(keeper)
        if status is not None:
            return status
        first = False
        rest(settings.interval, subject.keep_alive)


def rest(seconds: float, keep_alive: Callable[[], None]) -> None:
    gc.collect()  # which is otherwise off; errors and closed links do leave cycles
    end = time.monotonic() + seconds
    while end - time.monotonic() > _KEEP_ALIVE_SECONDS:
        time.sleep(_KEEP_ALIVE_SECONDS)
        keep_alive()
    time.sleep(max(0, end - time.monotonic()))
