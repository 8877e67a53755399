"""A snapshot as it would be if less had been asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from padbpy.model.snapshot import OF_THE_JOB, Missing, Part, Snapshot


def only_parts(snapshot: Snapshot, parts: Sequence[Part]) -> Snapshot:
    kept = tuple(part for part in parts if part in snapshot.collected)
    usage = snapshot.usage if "usage" in kept or "stacks" in kept else None
    if not kept:
        return Snapshot(snapshot.job, details=snapshot.details)
    missing = tuple(one for one in snapshot.missing if one.part is None or one.part in kept)
    ranks = () if set(kept) <= set(OF_THE_JOB) else snapshot.ranks
    return replace(snapshot, collected=kept, ranks=ranks, missing=missing, usage=usage)


def only_ranks(snapshot: Snapshot, wanted: Sequence[range]) -> Snapshot:
    def is_wanted(number: int) -> bool:
        return any(number in span for span in wanted)

    missing: list[Missing] = []
    for one in snapshot.missing:
        numbers = one.ranks and tuple(filter(is_wanted, one.ranks))
        missing += [replace(one, ranks=numbers)] if numbers or not one.ranks else []
    ranks = tuple(rank for rank in snapshot.ranks if is_wanted(rank.rank))
    return replace(snapshot, ranks=ranks, missing=tuple(missing))
