"""--group-id: narrowing -j's list of communicators."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from padbpy.model.queues import Communicator
from padbpy.model.snapshot import Rank, Snapshot

_ID = re.compile(r"(0x[0-9a-f]{1,16}|[0-9]{1,20})(?:\(([0-9]+)\))?", re.IGNORECASE)


def is_meant(one: Communicator, groups: Sequence[str]) -> bool:
    """A group is a name, an id, or as padb writes it, `id(world rank of its first member)`."""
    for group in groups:
        match = _ID.fullmatch(group)
        if match and one.id == int(match[1], 16 if "x" in match[1].lower() else 10):
            first = re.split("[-,]", one.members or "", maxsplit=1)[0]
            if match[2] in (None, first):
                return True
    return one.name in groups


def found(snapshot: Snapshot, groups: Sequence[str]) -> list[dict[str, object]]:
    distinct = dict.fromkeys(
        (one.name, one.id, one.members) for rank in snapshot.ranks for one in _meant(rank, groups)
    )
    return [dict(zip(("name", "id", "members"), one)) for one in distinct]


def only(snapshot: Snapshot, groups: Sequence[str]) -> Snapshot:
    """Without the other communicators, and the calls on them."""
    ranks = []
    for rank in snapshot.ranks:
        kept, call = _meant(rank, groups), rank.mpi_call
        on_one = call and any(
            one.name == call.communicator and call.communicator_id in (None, one.id) for one in kept
        )
        queues = rank.queues and replace(rank.queues, communicators=kept)
        ranks.append(replace(rank, queues=queues, mpi_call=call if on_one else None))
    return replace(snapshot, ranks=tuple(ranks))


def _meant(rank: Rank, groups: Sequence[str]) -> tuple[Communicator, ...]:
    known = (rank.queues and rank.queues.communicators) or ()
    return tuple(one for one in known if is_meant(one, groups))
