"""What --job-info and --jobs both read from a record of `qstat -f`."""

from __future__ import annotations

import re
import time

from padbpy.model.snapshot import Note

from .pbs_records import Record
from .pbs_values import integer

NO_FAIR_SHARE = Note(
    "fair share is not available: PBS does not give it to ordinary users",
    "an administrator can see it with pbsfs, or with Maui's `diagnose -f` or Moab's `mdiag -f`",
)


def only(record: Record, key: str) -> str | None:
    """An attribute, unless a user's text imitates it with another value."""
    values = {value for name, value in record.attributes if name == key}
    return values.pop() or None if len(values) == 1 else None


def epoch(record: Record, *keys: str) -> float | None:
    """The first of these times that the job has. qstat prints them in its own time zone."""
    for text in filter(None, (only(record, key) for key in keys)):
        try:
            return integer(text) or time.mktime(time.strptime(text, "%a %b %d %H:%M:%S %Y"))
        except (ValueError, OverflowError):
            continue
    return None


def size_of(record: Record) -> tuple[int | None, int | None]:
    """The nodes and processors that a job asks for. To PBS Pro, a node is a chunk."""
    nodes = integer(only(record, "resource_list.nodect"))
    cpus = integer(only(record, "resource_list.ncpus"))
    procs = integer(only(record, "resource_list.procs"))
    request = only(record, "resource_list.nodes")
    if not request or only(record, "resource_list.select"):
        return nodes, cpus or procs
    # Torque: 2:ppn=8+n7:ppn=4:gpus=1
    counted = slots = 0
    for term in request.split("+"):
        count = integer(term.partition(":")[0]) or 1
        each = re.search(r":ppn=([0-9]{1,6})", term)
        counted, slots = counted + count, slots + count * (int(each[1]) if each else 1)
    return nodes or counted, max(slots + (procs or 0), cpus or 0)


def ending(record: Record) -> tuple[int | None, int | None]:
    """The exit status, or the signal. PBS adds 256 to a signal, and its own errors are negative."""
    status = integer(only(record, "exit_status"))
    return (None, status - 256) if status is not None and 256 < status <= 320 else (status, None)
