"""Which ranks hold up the rest. docs/internals/profile.md has the rules in words.

A rank's *load* is its share of the time spent working or asleep outside any wait. Time in the
queue for a processor is left out, since an overloaded node delays a rank that has no more to do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from typing import Callable, NamedTuple

from padbpy.model.diagnosis import Verdict
from padbpy.model.profile import Profile, RankProfile

_LEAST_SAMPLES = 8
_MOST_UNREAD = 0.5
# The standard errors by which a straggler's share is doubted, and those of the others.
_DOUBT, _OTHERS_DOUBT = 2.5, 1.0
_LEAST_SPELLS = 3
QUEUED = 0.25  # of its time, above which a rank is short of a processor


class Bar(NamedTuple):
    """What a straggler must exceed."""

    ratio: float  # of its load to a typical rank's
    lead: float  # of a typical rank's share of waiting over its own
    doubted: bool = True  # whether the loads must do so whatever the errors of sampling


_NOTICEABLE, _CLEAR, _LIKELY = Bar(1.1, 0.1), Bar(1.6, 0.3), Bar(1.5, 0.3, doubted=False)


class Balance(NamedTuple):
    stragglers: tuple[RankProfile, ...]
    others: tuple[RankProfile, ...]
    cost: float  # the share of the job's time that an even load would save

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(sorted(number for rank in self.stragglers for number in rank.numbers))


def balance(profile: Profile, bar: Bar = _NOTICEABLE) -> Balance | None:
    """Among the ranks that were sampled well. None if too few were."""
    ranks = [rank for rank in profile.ranks if is_known(rank)]
    if _count(ranks) < min(2, _count(profile.ranks) or 1):
        return None
    median = (_count(ranks) - 1) // 2  # of two, the one with less to do

    def typical(measure: Callable[[RankProfile], float]) -> float:
        return sorted(_each(ranks, list(map(measure, ranks))))[median]

    usual_load = typical(lambda rank: _most_load(rank, _OTHERS_DOUBT * bar.doubted))
    unwaited = typical(lambda rank: 1 - rank.waiting)
    most_unwaited = typical(lambda rank: _bound(1 - rank.waiting, rank.samples, _OTHERS_DOUBT))
    loads = [_most_load(rank) for rank in ranks]
    # One that is only a little above the rest waits for the worst, as they do.
    middle = (max(loads) + typical(_most_load)) / 2
    chosen = {
        rank.rank: rank
        for rank, load in zip(ranks, loads)
        if load >= middle
        and _least_load(rank, _DOUBT * bar.doubted) > bar.ratio * usual_load
        and rank.working - unwaited >= bar.lead
        # One that is given more of a processor may get more done, and still keep nobody waiting.
        and _bound(rank.working, rank.samples, -_DOUBT) > _NOTICEABLE.ratio * most_unwaited
    }
    others = tuple(rank for rank in ranks if rank.rank not in chosen)
    slowest = max((rank.working for rank in chosen.values()), default=0)
    cost = slowest * (1 - sum(_each(ranks, loads)) / _count(ranks) / max(loads)) if chosen else 0
    return Balance(tuple(chosen.values()), others, cost)


def likely(profile: Profile) -> Balance | None:
    """Those that wait far less than the rest, if only more samples could prove their loads."""
    found = balance(profile, _LIKELY)
    return found if found and found.stragglers else None


def beside_verdict(profile: Profile | None, verdict: Verdict) -> tuple[int, ...] | None:
    """The clear ones, over a window that may be shorter than one of the job's steps."""
    if not (profile and (found := balance(profile, _CLEAR))):
        return None
    # Where processors are shared, any rank may be the last to end a long step.
    served = verdict == "progressing" and all(rank.queued < QUEUED for rank in found.stragglers)
    lasting = served or (verdict in ("progressing", "slow") and repeats(profile))
    return found.numbers if lasting else ()


def repeats(profile: Profile) -> bool:
    """Whether it is known to span several of the job's steps."""
    return any(rank.spells >= _LEAST_SPELLS for rank in profile.ranks)


def is_known(rank: RankProfile) -> bool:
    return rank.samples >= _LEAST_SAMPLES and rank.unread <= _MOST_UNREAD


def mean_waiting(ranks: Sequence[RankProfile]) -> float:
    return sum(_each(ranks, [rank.waiting for rank in ranks])) / _count(ranks)


def _count(ranks: Sequence[RankProfile]) -> int:
    return sum(1 + len(rank.like) for rank in ranks)


def _each(ranks: Sequence[RankProfile], values: list[float]) -> list[float]:
    """Each value as often as there are ranks that have it."""
    return list(chain.from_iterable([v] * (1 + len(r.like)) for r, v in zip(ranks, values)))


def _most_load(rank: RankProfile, doubt: float = 0) -> float:
    """A rank that yields as it waits has all its time on a processor for its work."""
    unwaited = _bound(1 - rank.waiting, rank.samples, doubt)
    served = (unwaited - rank.asleep) * _served(rank) if rank.spins else rank.running
    return min(unwaited, _bound(rank.asleep, rank.samples, doubt) + min(served, rank.running))


def _least_load(rank: RankProfile, doubt: float) -> float:
    """One that spins is queued as much in its work as in its waits."""
    load = rank.asleep + (rank.working - rank.asleep) * _served(rank)
    return load * _bound(rank.working, rank.samples, -doubt) / (rank.working or 1)


def _served(rank: RankProfile) -> float:
    """The share of its time awake for which it had a processor."""
    return rank.running / (rank.running + rank.queued or 1)


def _bound(share: float, samples: int, errors: float) -> float:
    """Wilson's, so many standard errors above a share that was sampled."""
    weight = errors**2 / samples
    spread = errors * math.sqrt(max(0, share * (1 - share)) / samples + weight / samples / 4)
    return (share + weight / 2 + spread) / (1 + weight)
