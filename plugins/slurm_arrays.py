"""Naming the elements of a Slurm array."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from padbpy.errors import UsageError
from padbpy.model.ranges import fold
from padbpy.model.snapshot import Note

from .slurm_records import STATES, Record

_LONGEST = 60  # characters of indices, for each state
_ORDER = ("running", "suspended", "pending", "finished", None)


def refusal(family: Sequence[Record]) -> UsageError:
    states = defaultdict(list)
    for record in sorted(family, key=lambda record: _ORDER.index(STATES.get(record.state))):
        states[record.state.lower().replace("_", " ")].append(record)
    listed = {state: _indices(records) for state, records in states.items()}
    return UsageError(
        f"job {family[0].parent} is an array: "
        + "; ".join(f"{state} {indices}" for state, indices in listed.items()),
        remedy=_example(family[0], next(iter(listed.values()))),
    )


def notes(record: Record) -> tuple[Note, ...]:
    """For the one record that elements share until they start."""
    if record.task is None or record.task.isdigit():
        return ()
    indices = _indices([record])
    most = re.search(r"%([0-9]+)", record.task)
    text = f"job {record.parent} is an array, and this is true of each of its elements {indices}"
    text += f", of which {most[1]} may run at once" if most else ""
    return (Note(text, _example(record, indices)),)


def _indices(records: Sequence[Record]) -> str:
    tasks = [re.sub(r"[][]|%[0-9]*", "", record.task or "") for record in records]
    single = fold(sorted(int(task) for task in tasks if task.isdecimal()))
    text = ",".join(filter(None, (single, *(task for task in tasks if not task.isdecimal()))))
    return text if len(text) <= _LONGEST else text[:_LONGEST].rpartition(",")[0] + ",..."


def _example(record: Record, indices: str) -> str:
    first = re.match(r"[0-9]+\b", indices)
    return f"name one, as in {record.parent}_{first[0] if first else 'INDEX'}"
