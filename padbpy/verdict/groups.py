"""Who is to blame when ranks wait to make a group.

A group is named by a count that each rank keeps, so every rank must make every group, even one
that it is not in. One that does not strands others, and which others varies from run to run.
"""

from __future__ import annotations

from collections.abc import Iterable

from padbpy.model.diagnosis import Finding
from padbpy.runtimes import operation
from padbpy.verdict.states import RankStates


def miscounted(states: RankStates, ranks: Iterable[int]) -> Finding | None:
    """If one of these deadlocked ranks is making a group, those that are out of step."""
    calls = (wait.entered for wait in states.distinct_waits(ranks if states.entered else ()))
    making = [one.group.id for one in calls if one and operation(one.call.name).makes_group]
    if not (first := min(filter(None, making), default=None)):  # the default group is 0
        return None
    made = states.histories.groups_made
    contested = min(states.histories.contested, default=None)
    group = contested or first
    parties = states.histories.contested.get(group) or _by_count(states, first)
    if len(parties) < 2:
        return None

    def weight(party: list[int]) -> tuple[int, int]:
        return len(party), min(made[rank] for rank in party)

    *few, most = sorted(parties, key=weight)
    odd = tuple(rank for party in few for rank in party)
    tie = weight(few[-1]) == weight(most)
    return Finding("misnamed" if tie else "miscounted", odd, tuple(most), communicator_id=group)


def _by_count(states: RankStates, group: int) -> list[list[int]]:
    """Those that have not got to a group, and those that have. One at work may yet get there."""
    made = {rank: n for rank, n in states.histories.groups_made.items() if rank in states.waiters}
    sides = ([rank for rank in made if (made[rank] > group) is got] for got in (False, True))
    return list(filter(None, sides))
