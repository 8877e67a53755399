"""The steps of a running Slurm job that ran out of memory."""

from __future__ import annotations

from collections.abc import Sequence

from padbpy import hostlist
from padbpy.rmgr import Job, ResourceManager

from .slurm_records import Record
from .slurm_sacct import rows


def killed_steps(
    manager: ResourceManager, job: Job, records: Sequence[Record]
) -> dict[str, tuple[str, ...]]:
    # An array's own number brings all its elements.
    own = {record.id for record in records}
    return {
        row["JobID"]: hostlist.expand(row["NodeList"])
        for row in rows(manager, ("State", "NodeList"), "-j", job.id)
        if row["State"] == "OUT_OF_MEMORY" and row["JobID"].rpartition(".")[0] in own
    }
