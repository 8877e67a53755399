"""What the analyses and views rely on, beyond types. A live snapshot always has it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from padbpy.model.codec import Malformed
from padbpy.model.ranges import spans
from padbpy.model.saved import Saved
from padbpy.model.snapshot import Snapshot
from padbpy.store import form

_ONE_RANK = re.compile("[0-9]{1,6}")


class TooMany(Exception):
    """The argument says of what."""


def check(saved: Saved) -> None:
    """Raises `Malformed` or `TooMany`."""
    snapshots = saved.snapshots()
    if not all(report.snapshots for report in saved.reports):
        raise Malformed("a report is empty")
    # Analyses visit every rank of a launch and member of a communicator, whether seen or not.
    if sum(map(_size, snapshots)) > form.MOST_RANKS:
        raise TooMany(f"more than {form.MOST_RANKS:,} ranks")
    if sum(count for snapshot in snapshots for count in _members(snapshot)) > form.MOST_MEMBERS:
        raise TooMany(f"communicators with more than {form.MOST_MEMBERS:,} members in all")
    statuses = [one.status for one in (*saved.problems, saved.transcript) if one]
    if not set(statuses) <= {0, 1, 2, 3}:
        raise Malformed("it has an exit status that padbpy does not give")


def _size(snapshot: Snapshot) -> int:
    last = -1
    for rank in snapshot.ranks:
        if rank.rank <= last:
            raise Malformed(f"rank {rank.rank} is out of order")
        last = rank.rank
        if rank.activity and not 0 <= rank.activity.thread < max(1, len(rank.threads or ())):
            raise Malformed(f"the activity of rank {last} is of a thread that it does not have")
    absent = [number for one in snapshot.missing for number in one.ranks or ()]
    size = (snapshot.launch and snapshot.launch.size) or 0
    if min([size, *absent]) < 0:
        raise Malformed("it has a negative rank or size")
    return max(size, last + 1, max(absent, default=-1) + 1)


def _members(snapshot: Snapshot) -> Iterator[int]:
    """The sizes of the distinct groups."""
    known = (rank.queues.communicators for rank in snapshot.ranks if rank.queues)
    every = [one for some in known for one in some or ()]
    texts = {one.members or "" for one in every} | {one.remote_members or "" for one in every}
    lone = set(filter(_ONE_RANK.fullmatch, texts))  # every rank has an MPI_COMM_SELF
    yield len(lone)
    for text in texts - lone:
        try:
            found = spans(text)
        except ValueError:
            raise Malformed(f"{text[:40]!r} is not a list of ranks") from None
        if any(span.stop > form.MOST_RANKS for span in found):
            raise TooMany(f"more than {form.MOST_RANKS:,} ranks")
        yield sum(map(len, found))
