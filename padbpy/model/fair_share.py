"""How past use weighs on the priority of a user's jobs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from padbpy.model.text import Label

Algorithm = Literal["fair_tree", "classic", "depth_oblivious"]


@dataclass(frozen=True)
class FairShare:
    """A user's standing in one account.

    Under Fair Tree, the fractions are of what the user's or account's siblings have in all. Under
    the other algorithms they are of the whole cluster.
    """

    account: Label
    factor: float | None  # from 0 to 1, and higher is better
    algorithm: Algorithm | None
    share_fraction: float | None
    usage_fraction: float | None
    account_share_fraction: float | None = None
    account_usage_fraction: float | None = None
    queue: Label | None = None  # if it holds in only that one
    weight: int | None = None  # the points of priority that a factor of 1 gives
    half_life_seconds: int | None = None  # of past use; 0 if it never fades
