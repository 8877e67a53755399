"""For --sweep: the records of all the jobs in the queue, from one squeue."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from typing import NamedTuple

from padbpy import lazy

from ..common import failed
from .client import EXACT, Client
from .records import SlurmJob, count, indices, seconds

_FIELDS = ("%i", "%A", "%T", "%u", "%g", "%N", "%M", "%C", "%j")
_ID = lazy.pattern(r"(\d+)(?:_(\S+)|\+(\d+))?")


class Queued(NamedTuple):
    record: SlurmJob
    cpus: int | None
    elements: int  # that share the record, as they have not started


def queued(client: Client, user: str | None) -> dict[str, list[Queued]] | None:
    """By job id, so that a heterogeneous job's components are together.

    None if a site's wrapper around squeue prints columns of its own.
    """
    # squeue quotes nothing, but no name can hold a delimiter that was chosen after it.
    mark = f"|{os.urandom(4).hex()}|"
    output = client.squeue_of(user, "-o", "".join(field + mark for field in _FIELDS), **EXACT)
    if output.status:
        raise failed("squeue", output, "scontrol ping")
    if mark not in output.stdout and re.search(r"^ *\d", output.stdout, re.MULTILINE):
        return None
    jobs = defaultdict(list)
    for row in zip(*[iter(output.stdout.split(mark))] * len(_FIELDS)):
        text, raw, state, owner, group, nodes, elapsed, cpus, name = row
        if not (ids := _ID.fullmatch(text.rpartition("\n")[2].strip())):
            return None
        parent, task, offset = ids.groups()
        who = (owner or None, group or None)
        record = SlurmJob(raw, parent, task, offset, state, *who, nodes, seconds(elapsed), name)
        elements = sum(map(len, indices(ids[0]))) or 1
        jobs[ids[0] if offset is None else parent].append(Queued(record, count(cpus), elements))
    return {key: sorted(own, key=lambda q: int(q.record.offset or 0)) for key, own in jobs.items()}
