"""Flux: the jobs of the instance that `flux` talks to, and the instances nested in them."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence

from padbpy import hostlist, lazy
from padbpy.errors import PadbError, SchedulerError, UnknownJob
from padbpy.rmgr import Job, Marks, QueuedJob, RemoteCommand, ResourceManager, Settings, State

from .common import each_queued, failed, reading_hosts, unfamiliar_state

_DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
SYSTEM_SOCKETS = ("/run/flux/local", "/var/run/flux/local", "/usr/local/var/run/flux/local")
_STATES: dict[str, State] = {
    **dict.fromkeys(("NEW", "DEPEND", "PRIORITY", "SCHED"), "pending"),
    "RUN": "running",
    **dict.fromkeys(("CLEANUP", "INACTIVE"), "finished"),
}
# The name is last, as it alone is a user's text.
_FORMAT = "{id.dec}|{state}|{username}|{nnodes}|{nodelist}|{runtime}|{name}"
_ROW = lazy.pattern(r"^([0-9]{1,20})" + r"\|([^|\n]*)" * 5 + r"\|(.*)", re.MULTILINE)
_HOST_VARIABLE = "PADBPY_FLUX_HOST"


def decode(text: str) -> int | None:
    """Read F58 (with either prefix), decimal, hexadecimal or dotted hexadecimal."""
    if re.fullmatch(r"[0-9]{1,20}", text):
        number = int(text)
    elif re.fullmatch(r"0x[0-9a-fA-F]{1,16}|[0-9a-fA-F]{4}(\.[0-9a-fA-F]{4}){3}", text):
        number = int(text.replace(".", ""), 16)
    elif re.fullmatch(rf"[ƒf][{_DIGITS}]{{1,11}}", text):
        number = 0
        for digit in text[1:]:
            number = number * len(_DIGITS) + _DIGITS.index(digit)
    else:
        return None
    return number if number < 1 << 64 else None


def f58(number: int) -> str:
    """With the ASCII prefix, which anyone can type."""
    digits = ""
    while number or not digits:
        number, digit = divmod(number, len(_DIGITS))
        digits = _DIGITS[digit] + digits
    return f"f{digits}"


def pattern(number: int) -> str:
    """Matches the id in a variable, where the prefix depends on the locale of whoever set it."""
    # An agent in another locale reads the two bytes of ƒ as two characters.
    return rf"(?:(?:f|[^\x00-\x7f]{{1,2}}){f58(number)[1:]}|{number})"


class Flux(ResourceManager):
    name = "flux"
    # An instance often runs within another scheduler's job, and is then the one that is meant.
    order = 5

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._brokers: dict[str, int] = {}  # how many each job has, by id

    def detect(self) -> bool:
        # Other projects have a command called flux too.
        instance = os.environ.get("FLUX_URI") or any(map(os.path.exists, SYSTEM_SOCKETS))
        return bool(instance) and shutil.which("flux") is not None

    def job(self, job_id: str) -> Job:
        number = decode(job_id)
        if number is None:
            raise UnknownJob(
                f"{job_id!r} is not a Flux job id",
                remedy="give an id as flux jobs shows it, such as fD2e73NP, or in decimal",
            )
        output = self.run("flux", "jobs", "-no", _FORMAT, str(number))
        row = next((row for row in _ROW.findall(output.stdout) if int(row[0]) == number), None)
        if row is None:
            if re.search(r"(?i)job ?id \S+ unknown|unknown job", output.stderr):
                raise UnknownJob(
                    f"Flux knows no job {job_id}",
                    remedy="check the id with flux jobs -a; for a job within a batch job, give "
                    "the batch job's id, or run padbpy under flux proxy",
                )
            raise failed("flux jobs", output, "flux jobs")
        return self._describe(job_id, row)

    def _describe(self, job_id: str, row: Sequence[str]) -> Job:
        _, word, owner, brokers, nodes, runtime, name = (field.strip() for field in row)
        remedy = f"check `flux jobs {job_id}`"
        if word not in _STATES:
            raise unfamiliar_state("Flux", job_id, word, remedy)
        state = _STATES[word]
        with reading_hosts(f"the nodes of job {job_id}", remedy):
            hosts = () if state == "pending" or nodes == "-" else hostlist.expand(nodes)
        if state == "running" and not hosts:
            raise SchedulerError(f"Flux does not say where job {job_id} runs", remedy=remedy)
        self._brokers[job_id] = int(brokers) if re.fullmatch(r"[0-9]{1,9}", brokers) else 0
        seconds = re.fullmatch(r"([0-9]{1,10})(?:\.[0-9]*)?", runtime)
        return Job(
            id=job_id,
            rmgr=self.name,
            state=state,
            owner=owner or None,
            hosts=hosts,
            name=name or None,
            scheduler_state=word,
            elapsed_seconds=int(seconds[1]) if seconds and state != "pending" else None,
        )

    def own_job_id(self) -> str | None:
        return os.environ.get("FLUX_JOB_ID")

    def running_jobs(self, user: str) -> list[str]:
        selection = (f"--user={user}", "--filter=running", "--count=0")
        output = self.run("flux", "jobs", *selection, "-no", "{id.dec} {state}")
        rows = [line.split() for line in output.stdout.splitlines() if line.strip()]
        if output.status or not all(len(row) == 2 and row[0].isdecimal() for row in rows):
            raise failed("flux jobs", output, "flux jobs")
        return [f58(int(number)) for number, word in rows if word == "RUN"]

    def jobs_to_sweep(self, user: str | None) -> list[QueuedJob | PadbError] | None:
        def describe(row: tuple[str, ...]) -> QueuedJob:
            cores = int(row[-1]) if re.fullmatch(r"[0-9]{1,9}", row[-1]) else None
            return QueuedJob(self._describe(f58(int(row[0])), row[:-1]), cores)

        # flux quotes nothing, but no name can hold a delimiter that was chosen after it.
        mark, fields = f"|{os.urandom(4).hex()}|", [*_FORMAT.split("|"), "{ncores}"]
        selection = (f"--user={'all' if user is None else user}", "--filter=pending,running")
        columns = "".join(field + mark for field in fields)
        output = self.run("flux", "jobs", *selection, "--count=0", "-no", columns)
        rows = list(zip(*[iter(output.stdout.split(mark))] * len(fields)))
        readable = all(re.fullmatch(r"\s*[0-9]{1,20}", row[0]) for row in rows)
        if not output.status and readable and (rows or not output.stdout.strip()):
            return each_queued(describe, rows)
        if user is None:
            raise failed("flux jobs", output, "flux jobs")
        return None  # an old version has no ncores

    def marks(self, job: Job) -> Marks:
        own = pattern(decode(job.id) or 0)
        # Each instance numbers its jobs by its own age, so only the whole path is unique.
        # Older versions set no path.
        value = rf"{own} |\S* {self._instance_path()}/{own}(?:/\S+)?"
        return Marks(variable="FLUX_JOB_ID FLUX_JOB_ID_PATH", value=value)

    def remote_commands(self, job: Job, hosts: Sequence[str]) -> list[RemoteCommand]:
        # --rank counts the job's brokers, which are its hosts only if each host has one.
        if self._brokers.get(job.id) != len(job.hosts):
            return []
        places = {host: place for place, host in enumerate(job.hosts)}
        reached = sorted((host for host in set(hosts) if host in places), key=places.__getitem__)
        if not reached:
            return []
        chosen = ",".join(str(places[host]) for host in reached)
        argv = (
            *("flux", "exec", f"--jobid={decode(job.id)}", "--dir=/"),
            *([f"--rank={chosen}"] if len(reached) < len(places) else []),
            # flux exec sets no variable that names the node. Flux knows nodes by their hostnames.
            *("/bin/sh", "-c", f'export {_HOST_VARIABLE}="$(uname -n)"; exec "$@"', "sh"),
        )
        return [RemoteCommand(tuple(reached), argv, dict(os.environ), _HOST_VARIABLE)]

    def _instance_path(self) -> str:
        """A pattern for the ids of the jobs that this instance is nested in."""
        output = self.run("flux", "getattr", "jobid-path")
        path = output.stdout.strip()
        numbers = [decode(part) for part in path.split("/") if part]
        if output.status or not path.startswith("/") or None in numbers:
            return r"\S*"
        return "".join(f"/{pattern(number or 0)}" for number in numbers)
