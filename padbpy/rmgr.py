"""The interface of a resource manager plugin. See docs/reference/plugins.md."""

from __future__ import annotations

import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from padbpy.agent.ranks.daemons import daemon_hosts
from padbpy.config.settings import Settings
from padbpy.errors import PadbError, SchedulerError
from padbpy.lazy import dataclass
from padbpy.model.job import Job, Marks, State

if TYPE_CHECKING:
    from padbpy.model.accounting import Account
    from padbpy.model.cluster import Cluster
    from padbpy.model.details import Details, JobList
    from padbpy.model.history import History
    from padbpy.model.usage import Allotment
    from padbpy.protocol.memory import MemoryRules

__all__ = [
    "Job",
    "Marks",
    "Output",
    "QueuedJob",
    "RemoteCommand",
    "ResourceManager",
    "Settings",
    "State",
    "daemon_hosts",
]


@dataclass(frozen=True)
class Output:
    """What a scheduler's command printed."""

    status: int
    stdout: str
    stderr: str


@dataclass(frozen=True)
class RemoteCommand:
    """A command that starts one copy of a program on each of `hosts`.

    The program and its arguments are appended to `argv`. Every copy must get the command's whole
    standard input, and their output lines must come back on its standard output.
    """

    hosts: tuple[str, ...]
    argv: tuple[str, ...]
    environ: Mapping[str, str]  # the command's whole environment
    host_variable: str  # the variable that tells each copy which of `hosts` it is on


@dataclass(frozen=True)
class QueuedJob:
    """A job in the list that --sweep asks for."""

    job: Job  # as `job()` would give it
    cpus: int | None = None  # that it holds
    count: int = 1  # the elements of an array that it stands for, if they have not started


class ResourceManager(ABC):
    """Register a subclass in the entry point group `padbpy.rmgr`, under its `name`."""

    name: ClassVar[str]
    # Detected managers are asked for a job in rising order of this. Schedulers have 50 or less.
    order: ClassVar[int] = 50
    # It takes any pid for a job, so unless chosen it is asked only where there is no scheduler.
    last_resort: ClassVar[bool] = False
    # The variable that holds the job's id within an allocation, if `remote_commands` can enter one.
    job_variable: ClassVar[str | None] = None
    # Whether `job()` lists all of a job's hosts, so that a rank on none of them has exited.
    lists_every_host: ClassVar[bool] = True
    # Whether its jobs have steps, of which the slurm-job-step setting chooses one.
    has_steps: ClassVar[bool] = False
    # Whether its jobs are bare launchers, which may run within a scheduler's job. Nothing else
    # ends their ranks.
    jobs_are_launchers: ClassVar[bool] = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def detect(self) -> bool:
        """Whether this manager is in use here. Be quick, and contact no server."""

    @abstractmethod
    def job(self, job_id: str) -> Job:
        """Describe anyone's job in any state, touching no node, or raise `UnknownJob`."""

    @abstractmethod
    def running_jobs(self, user: str) -> list[str]:
        """The ids of the user's running jobs."""

    @abstractmethod
    def marks(self, job: Job) -> Marks:
        """How to recognise the processes of a job that `job()` returned."""

    def remote_commands(self, job: Job, hosts: Sequence[str]) -> list[RemoteCommand]:
        """The manager's own way onto those of `hosts` that it can reach, if it has one."""
        return []

    def own_job_id(self) -> str | None:
        """The job within which padbpy runs, if any."""
        return os.environ.get(self.job_variable) if self.job_variable else None

    def started_by(self, pid: int) -> tuple[str, str | None] | None:
        """For --run: the ids of the job and the step, if any, that a launcher here has started.

        None if the process is not this manager's launcher, or has started nothing yet.
        """
        return None

    def jobs_to_sweep(self, user: str | None) -> list[QueuedJob | PadbError] | None:
        """A user's unfinished jobs, or with None everyone's, in as few queries as can be.

        An error in the list stands for a job that could not be described. Without a list, --sweep
        asks `running_jobs` and `job`.
        """
        return None

    # The next nine are for padbpy's own plugins: they and their types are private, and may change.
    # None means that the manager cannot answer.

    def whole(self, job: Job) -> Job | None:
        """The job of which this one is a component, whose launches may span them all."""
        return None

    def memory_rules(self, job: Job) -> MemoryRules | None:
        """Before agents start: what counts against the job's memory, and where that is short."""
        return None

    def details(self, job: Job) -> Details | None:
        """For --job-info: what else the manager knows of a job."""
        return None

    def allotment(self, job: Job) -> Allotment | None:
        """For --usage: the processors, memory and time that a running job was given."""
        return None

    def killed_steps(self, job: Job) -> dict[str, tuple[str, ...]]:
        """For --usage: the hosts of each step that is known to have run out of memory."""
        return {}

    def account(self, job: Job) -> Account | None:
        """For --usage: what a finished job used."""
        return None

    def job_list(self, user: str, *, finished: bool) -> JobList | None:
        """For --jobs. With `finished`, also those that ended within the `recent` setting."""
        return None

    def cluster(self) -> Cluster | None:
        """For --node-map: every node and partition, and the jobs on them."""
        return None

    def history(self, job_id: str) -> History | None:
        """For --trace: the events of a job, which may have left the queue long ago."""
        return None

    def run(self, *argv: str, environ: Mapping[str, str] | None = None) -> Output:
        """Run a scheduler's command, with no shell and within the `timeout` setting."""
        try:
            done = subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.settings.timeout,
                env={**(os.environ if environ is None else environ), "LC_ALL": "C"},
            )
        except OSError as error:
            raise SchedulerError(
                f"cannot run {argv[0]}: {error.strerror}",
                remedy=f"put {argv[0]} on PATH, or choose another resource manager with -Ormgr=",
            ) from None
        except subprocess.TimeoutExpired:
            raise SchedulerError(
                f"{argv[0]} did not answer within {self.settings.timeout:g} s",
                remedy="check that the scheduler is up, or allow longer with -Otimeout=",
            ) from None
        # Decoded by hand because text mode would turn a carriage return in a name into a newline.
        stdout, stderr = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        return Output(done.returncode, stdout, stderr)
