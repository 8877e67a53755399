"""Whether a job's ranks can be attached to, and their MPI library read."""

from __future__ import annotations

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator

from padbpy.check.results import Check
from padbpy.collect.collect import Wants
from padbpy.collect.session import collect
from padbpy.errors import PadbError
from padbpy.model.snapshot import Snapshot
from padbpy.rmgr import Job, ResourceManager, Settings
from padbpy.views import words

_QUEUES = (
    "stacks and calls need no queues; for the queues, see Builds in docs/queues.md, or set mpi-dll"
)
_VERSIONS = (
    (r"\(Open(?: MPI|RTE)\) (\S+)", "Open MPI", r"[45]\..*"),
    (r"HYDRA build details:\s+Version:\s+(\S+)", "MPICH", r"4\.0\.2|5\.0\..*"),
)


def of_job(job: Job, manager: ResourceManager, settings: Settings, wants: Wants) -> Iterator[Check]:
    try:
        snapshots = collect(job, manager, settings, wants)
    except PadbError as error:
        yield Check.failed("ranks", error)
        return
    for snapshot in snapshots:
        yield from _attaching(snapshot)
        yield from _library(snapshot)


def on_path(manager: ResourceManager) -> Check:
    """With no job, the version of the MPI that this login has loaded is all there is to go by."""
    advice = "give a job id to try it"
    if not shutil.which("mpirun"):
        return Check("MPI library", "untried", f"there is no mpirun on PATH; {advice}")
    try:
        text = manager.run("mpirun", "--version").stdout
    except PadbError as error:
        return Check("MPI library", "untried", f"{error.message}; {advice}")
    for pattern, name, readable in _VERSIONS:
        if match := re.search(pattern, text):
            found = f"mpirun is {name} {match[1]}"
            if re.fullmatch(readable, match[1]):
                return Check("MPI library", "untried", f"{found}, which has a reader; {advice}")
            return Check("MPI library", "limited", f"{found}, which has no reader", _QUEUES)
    return Check("MPI library", "untried", f"mpirun is neither Open MPI nor MPICH; {advice}")


def _attaching(snapshot: Snapshot) -> Iterator[Check]:
    lacking = {rank for one in snapshot.missing for rank in one.ranks or ()}
    if read := [rank.rank for rank in snapshot.ranks if rank.rank not in lacking]:
        yield Check("ranks", "ok", f"read the stacks of {words.ranks(read)}")
    alike: dict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
    for one in snapshot.missing:
        alike[one.reason, one.remedy].update({one.host: None} if one.host else {})
    for (reason, remedy), hosts in alike.items():
        fix = remedy or "see which ranks with padbpy -x JOBID"
        yield Check("ranks", "failed", f"some could not be read: {reason}", fix, tuple(hosts))


def _library(snapshot: Snapshot) -> Iterator[Check]:
    checks: dict[Check, None] = {}
    for queues in (rank.queues for rank in snapshot.ranks if rank.queues):
        name = queues.library or "an unknown library"
        if None in (queues.receives, queues.sends, queues.unexpected):
            check = Check("MPI library", "limited", f"{name}: {queues.reason}", _QUEUES)
        else:
            check = Check("MPI library", "ok", f"read the message queues of {name}")
        checks[check] = None
    yield from list(checks)[:6] or [
        Check("MPI library", "untried", "no rank's queues were reached")
    ]
