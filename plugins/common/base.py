"""The base classes, errors and times that several managers share."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from padbpy.errors import SchedulerError, UsageError
from padbpy.rmgr import Output, ResourceManager

if TYPE_CHECKING:
    from .processes import Processes

_MOST_LISTED = 10

T = TypeVar("T")
C = TypeVar("C", bound="BaseClient")


class BaseClient:
    """Runs a scheduler's commands for the parts of its plugin."""

    def __init__(self, manager: ResourceManager) -> None:
        self.name, self.settings, self.run = manager.name, manager.settings, manager.run
        self._cache: dict[object, tuple[float, Any]] = {}

    def cached(self: C, ask: Callable[[C], T], seconds: float = 60) -> T:
        """`ask(self)`, or what it gave less than `seconds` ago. A failure is not cached."""
        if ask not in self._cache or time.monotonic() - self._cache[ask][0] >= seconds:
            self._cache[ask] = time.monotonic(), ask(self)
        answer: T = self._cache[ask][1]
        return answer


class PidManager(ResourceManager):
    """A manager with no scheduler, whose job ids are pids on this host."""

    lists_every_host = False

    def detect(self) -> bool:
        return True


def processes(manager: ResourceManager) -> Processes:
    from .processes import Processes

    return Processes(manager.name, manager.settings.mpirun)


def with_timeout(manager: ResourceManager, seconds: float) -> ResourceManager:
    """The same manager, for a command that is worth less of a wait."""
    return type(manager)(replace(manager.settings, timeout=seconds))


def failed(
    command: str, output: Output, check: str, unreadable: str = "gave no readable answer"
) -> SchedulerError:
    """`check` is a command by which the user can see whether the scheduler answers."""
    lines = (output.stderr.strip() or output.stdout.strip()).splitlines()
    what = f"failed with status {output.status}" if output.status else unreadable
    return SchedulerError(
        f"{command} {what}" + (f": {lines[-1][:200]!r}" if lines else ""),
        remedy=f"check that `{check}` works here, or choose another manager with -Ormgr=",
    )


@contextmanager
def reading_hosts(where: str, remedy: str) -> Iterator[None]:
    """A malformed host list in a job's record is the scheduler's fault, not the user's."""
    try:
        yield
    except UsageError as error:
        raise SchedulerError(f"in {where}, {error.message}", remedy=remedy) from None


def whole_array(job_id: str, running: Sequence[str], example: str) -> UsageError:
    """The error for an array's id where one element's is needed."""
    listed = ", ".join(running[:_MOST_LISTED]) + (", ..." if len(running) > _MOST_LISTED else "")
    return UsageError(
        f"job {job_id} is an array, with {len(running) or 'none'} of its elements running",
        remedy=f"name one: {listed}" if running else f"name one, as in {example}",
    )


def iso(epoch: float | None) -> str | None:
    """As ISO 8601, with this host's offset from UTC."""
    if not epoch:
        return None
    try:
        return datetime.fromtimestamp(int(epoch)).astimezone().isoformat()
    except (ValueError, OverflowError, OSError):
        return None


def iso_now() -> str:
    return iso(time.time()) or ""


def iso_if_ahead(epoch: float | None) -> str | None:
    """An estimate stays in a job's record after its time has passed, and then says nothing."""
    return iso(epoch) if epoch and epoch >= time.time() - 60 else None
