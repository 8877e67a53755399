"""A fair-share figure, and what it means."""

from __future__ import annotations

from padbpy.model.fair_share import FairShare
from padbpy.views import words

_SCALES = {
    "fair_tree": "Under Fair Tree this is a place among all users, not a part of the machine: 1 is "
    "first and near 0 is last. Accounts are ranked by use against share, and then their users.",
    "classic": "Under the classic algorithm 1 means no recent use, 0.5 that use matches the share, "
    "and near 0 that it is far over.",
    "depth_oblivious": "Under the depth-oblivious algorithm 1 means no recent use, 0.5 that use "
    "matches the share, and near 0 that it is far over.",
    None: "It runs from 0 to 1, and falls as recent use outgrows the share.",
}


def figure(share: FairShare) -> str:
    factor = "unknown" if share.factor is None else f"{share.factor:.6f}"
    where = f", partition {share.queue}" if share.queue else ""
    return f"{factor} in account {share.account}{where}"


def standing(share: FairShare, user: str) -> str:
    """Recent use against share, as far as it is known."""
    tree = share.algorithm == "fair_tree"
    own = _against(user, share.usage_fraction, share.share_fraction, " the account's" * tree)
    account = _against("The account", share.account_usage_fraction, share.account_share_fraction)
    return " ".join(filter(None, (account, own)))


def meaning(share: FairShare) -> str:
    parts = [_SCALES[share.algorithm]]
    if share.weight == 0:
        parts.append("This cluster gives it no weight in a job's priority.")
    elif share.weight is not None:
        parts.append(f"It gives a job up to {share.weight:,} points of priority.")
    if share.half_life_seconds:
        parts.append(f"Past use counts half after {words.duration(share.half_life_seconds)}.")
    return " ".join(parts)


def _against(who: str, used: float | None, share: float | None, whose: str = "") -> str:
    if used is None or share is None:
        return ""
    return f"{who} has {_percent(used)} of{whose} recent use, for a share of {_percent(share)}."


def _percent(fraction: float) -> str:
    return f"{fraction:.2%}" if 0 < fraction < 0.01 else f"{fraction:.0%}"
