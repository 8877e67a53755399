"""What several managers share: base classes, errors, times, and telling whose qstat it is."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, Callable, Literal, TypeVar

from padbpy.errors import PadbError, SchedulerError, UsageError
from padbpy.rmgr import Output, QueuedJob, ResourceManager

from .processes import Processes

T = TypeVar("T")
C = TypeVar("C", bound="BaseClient")
_Qstat = Literal["pbs", "gridengine", "slurm"]

_MOST_LISTED = 10
_MOST_READ = 32 << 20
# A function that qstat calls, its library, its configuration, or what --version prints.
_PBS_SIGNS = (b"pbs_statjob", b"libtorque", b"PBS_CONF_FILE", b"PBS_EXEC", b"pbs_version")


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
    return Processes(manager.name, manager.settings.mpirun)


def with_timeout(manager: ResourceManager, seconds: float) -> ResourceManager:
    """The same manager, for a command that is worth less of a wait."""
    return type(manager)(replace(manager.settings, timeout=seconds))


def each_queued(
    describe: Callable[[T], QueuedJob], records: Iterable[T]
) -> list[QueuedJob | PadbError]:
    """For `jobs_to_sweep`: a record that cannot be read costs no other."""
    found: list[QueuedJob | PadbError] = []
    for record in records:
        try:
            found.append(describe(record))
        except SchedulerError as error:
            found.append(error)
    return found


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


def unfamiliar_state(source: str, job_id: str, state: str, remedy: str) -> SchedulerError:
    text = f"{source} gives job {job_id} the unfamiliar state {state[:20]!r}"
    return SchedulerError(text, remedy=remedy)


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


def qstat_on_path() -> tuple[_Qstat, str] | None:
    """Which of the three programs called qstat is on PATH, and its real path. It is not run."""
    found = shutil.which("qstat")
    if found is None:
        return None
    path = os.path.realpath(found)
    return _qstat_by_content(path) or _qstat_by_surroundings(path), path


def _qstat_by_content(path: str) -> _Qstat | None:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_READ)
    except OSError:
        return None
    script = content.startswith(b"#!")
    if script and re.search(rb"^\s*use Slurm\b", content, re.MULTILINE):
        return "slurm"
    grid_engine, pbs = b"SGE_ROOT" in content, any(sign in content for sign in _PBS_SIGNS)
    if grid_engine != pbs:
        return "gridengine" if grid_engine else "pbs"
    if script and not pbs and re.search(rb"^[^#\n]*\b(squeue|scontrol)\b", content, re.MULTILINE):
        return "slurm"
    return None


def _qstat_by_surroundings(path: str) -> _Qstat:
    """For a site's own wrapper. Only Grid Engine has a qconf, and it needs SGE_ROOT."""
    beside = os.path.join(os.path.dirname(path), "qconf")
    return "gridengine" if os.environ.get("SGE_ROOT") or os.path.exists(beside) else "pbs"
