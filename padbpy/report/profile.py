"""--profile: who holds up the job, with what, and at what cost; then each rank, and the tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

from padbpy import calltree
from padbpy.calltree import CallTree, Hotspot, Node
from padbpy.model.profile import Profile, RankProfile
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame
from padbpy.report import overview
from padbpy.text import layout, words
from padbpy.text.names import short
from padbpy.text.terminal import Prose, Styled
from padbpy.text.words import percent
from padbpy.verdict import stragglers
from padbpy.verdict.stragglers import QUEUED, mean_waiting

_MOST_ROWS = 16  # of ranks; above that, like ones share a row
_MOST_BRANCHES = 60
_TOP_FUNCTIONS, _IN_JSON = 3, 10
_LEAST_SHARE = 0.02
_NOTABLE = 0.1  # a difference between shares
_MUCH, _ALWAYS = 0.25, 0.995
_FEW_SAMPLES = 50
_IF_HUNG = "To see whether the job is hung, use --full-report."


class Findings:
    """What a snapshot's profile says."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.profile = snapshot.profile or Profile(0, ())
        self.tree = CallTree(self.profile)
        self.balance = stragglers.balance(self.profile)
        self._hosts = {rank.rank: rank.host for rank in snapshot.ranks}
        compared = len(self.balance.stragglers + self.balance.others) if self.balance else 0
        size = snapshot.launch.size if snapshot.launch else None
        # Any other rank, whether it is missing or was left out with -r, may be the one awaited.
        self._is_whole = compared >= (size or len(snapshot.numbers()))

    @property
    def heading(self) -> tuple[str, str]:
        """A word in capitals, and the rest."""
        if not (found := self.balance):
            return "UNKNOWN:", "the ranks were not sampled well enough to compare them"
        if numbers := found.numbers:
            word, verb = ("STRAGGLERS:", "hold") if numbers[1:] else ("STRAGGLER:", "holds")
            return word, f"{words.ranks(numbers)} {verb} up the rest"
        if self.likely:
            return "NO CLEAR STRAGGLER:", f"{words.ranks(self.likely.numbers)} may hold up the rest"
        if not found.others[1:]:
            return "ONE RANK:", "there is none to compare it with"
        if not self._is_whole:
            return "NO STRAGGLER", f"among the {words.count(len(found.others), 'rank')} sampled"
        return "NO STRAGGLER:", "no rank has clearly more to do than most"

    @cached_property
    def likely(self) -> stragglers.Balance | None:
        """Where none is proved."""
        return None if self.balance and self.balance.stragglers else stragglers.likely(self.profile)

    def sentences(self) -> Iterator[str]:
        if not (found := self.balance):
            if any(0 < rank.samples < _FEW_SAMPLES for rank in self.profile.ranks):
                yield "A longer -Oprofile-time would give more samples."
            return
        if self.likely:
            yield self._contrast(self.likely)
        else:
            yield from self._stragglers(found) if found.stragglers else self._waiting(found.others)
        ranks = (*found.stragglers, *found.others)
        # One that only waits may be queued because it yields.
        if queued := [rank for rank in ranks if min(rank.queued, rank.working) >= QUEUED]:
            hosts = words.hosts(dict.fromkeys(self._hosts[rank.rank] for rank in queued))
            share = sum(rank.queued for rank in queued)
            yield (
                f"{_subject(queued)}, on {hosts}, spent {percent(share, len(queued))} "
                "of the time in the queue for a processor: there are too few, or ranks share them."
            )
        samples = sum(rank.samples for rank in ranks) // len(ranks)
        if samples < _FEW_SAMPLES or self.likely:
            yield f"The shares are rough, at {samples} samples a rank. Raise -Oprofile-time."

    @property
    def summary(self) -> str:
        return " ".join((f"{words.sentence(self.heading[1])}.", *self.sentences()))

    @cached_property
    def differences(self) -> list[tuple[Hotspot, float]]:
        """What the stragglers do more of, each with the others' share. The greatest first."""
        if not (self.balance and self.balance.stragglers):
            return []
        others = {spot.frame: spot.share for spot in self.tree.hotspots(self.balance.others)}
        pairs = [(s, others.get(s.frame, 0)) for s in self.tree.hotspots(self.balance.stragglers)]
        pairs.sort(key=lambda pair: pair[1] - pair[0].share)
        notable = [(spot, share) for spot, share in pairs if spot.share - share >= _NOTABLE]
        return (notable or pairs[:1])[:_TOP_FUNCTIONS]

    @cached_property
    def shared_host(self) -> str | None:
        """The node that several stragglers share, in a job that has others."""
        hosts = {self._hosts[number] for number in self.balance.numbers} if self.balance else ()
        several = self.balance and self.balance.stragglers[1:]
        return min(hosts) if several and len(hosts) == 1 < len(set(self._hosts.values())) else None

    def _hosts_of(self, found: stragglers.Balance) -> list[str]:
        return list(dict.fromkeys(self._hosts[number] for number in found.numbers))

    def _contrast(self, found: stragglers.Balance) -> str:
        return (
            f"{_subject(found.stragglers)}, on {words.hosts(self._hosts_of(found))}, waited "
            f"{percent(mean_waiting(found.stragglers))} of the time, and "
            f"{words.ranks([rank.rank for rank in found.others])} waited "
            f"{percent(mean_waiting(found.others))}."
        )

    def _stragglers(self, found: stragglers.Balance) -> Iterator[str]:
        who = "They" if found.stragglers[1:] else "It"
        yield self._contrast(found)
        for spot, share in self.differences:
            rest = f"against {percent(share)} on the others" if share else "where no other was seen"
            yield f"{who} spent {percent(spot.share)} in {_place(spot)}, {rest}."
        if host := self.shared_host:
            spared = any(self._hosts[rank.rank] == host for rank in found.others)
            which = "all its ranks" if self._is_whole else "all that were sampled there"
            yield f"They share {host}, " + (
                "with ranks that keep up." if spared else f"and are {which}: it may be at fault."
            )
        elif self._hosts_of(found)[1:]:
            yield "They are on several nodes, so no one node is the cause."
        count = len(found.stragglers) + len(found.others)
        yield (
            f"The imbalance costs about {percent(found.cost)} of the job's time, as if "
            f"{found.cost * count:,.1f} of these {count:,} ranks stood idle."
        )
        if mean_waiting(found.others) >= _ALWAYS and not stragglers.repeats(self.profile):
            yield f"The others hardly left their waits. {_IF_HUNG}"

    def _waiting(self, ranks: Sequence[RankProfile]) -> Iterator[str]:
        if not ranks[1:]:
            return
        least, most = (pick(ranks, key=lambda rank: rank.waiting) for pick in (min, max))
        if least.waiting >= _ALWAYS:
            who = "Every rank" if self._is_whole else "Each of them"
            yield f"{who} waited all the time. {_IF_HUNG}"
            return
        yield (
            f"{'The ranks waited for each other' if self._is_whole else 'They waited'} "
            f"{percent(mean_waiting(ranks))} of the time: from "
            f"{percent(least.waiting)} on rank {least.rank} "
            f"to {percent(most.waiting)} on rank {most.rank}."
        )
        if least.waiting >= _MUCH and not self._is_whole:
            yield "They may be waiting for a rank that was not sampled."
        elif least.waiting >= _MUCH and all(rank.queued < QUEUED for rank in ranks):
            yield "That is the cost of communication, or of a load that moves from rank to rank."


def straggler_line(snapshot: Snapshot, numbers: Collection[int]) -> str:
    """For the verdict."""
    ranks = snapshot.profile.ranks if snapshot.profile else ()
    named = set(numbers)
    others = [rank for rank in ranks if rank.rank not in named and stragglers.is_known(rank)]
    return (
        f"{words.sentence(words.ranks(named))} "
        f"{'are stragglers' if len(named) > 1 else 'is a straggler'}: the others wait "
        f"{percent(mean_waiting(others))} of the time. --profile shows why."
    )


def lines(snapshot: Snapshot, *, several: bool) -> Iterator[str]:
    found = Findings(snapshot)
    word, rest = found.heading
    colour = "magenta"
    if found.balance and not found.likely:
        colour = "yellow" if found.balance.stragglers else "green"
    yield from (overview.headline(snapshot, several=several), "")
    yield Prose((word, f"bold {colour}"), " ", (rest, "bold"))
    yield from (Prose(f"  {sentence}") for sentence in found.sentences())
    if caveats := list(overview.caveats(snapshot)):
        yield from ("", *caveats)
    for title, section in sections(found):
        yield from ("", Styled((title, "bold")), *(f"  {line}" for line in section))


def sections(found: Findings) -> Iterator[tuple[str, Iterator[str]]]:
    """Each with its title."""
    if any(rank.samples for rank in found.profile.ranks):
        yield f"Ranks, over {found.profile.seconds:g} s", layout.table(list(_rows(found)), "<><")
        yield "Where the time goes", _tree(found)


def _rows(found: Findings) -> Iterator[Sequence[str]]:
    """The stragglers first."""
    yield "Rank", "Waiting", "Top functions"
    behind = set(found.balance.numbers if found.balance else ())
    ranks = [rank for rank in found.profile.ranks if rank.samples]
    alike: dict[tuple[bool, bool, float], list[RankProfile]] = defaultdict(list)
    for rank in ranks:
        kind = rank.rank if len(ranks) <= _MOST_ROWS else round(rank.waiting, 1)
        alike[rank.rank not in behind, not stragglers.is_known(rank), kind].append(rank)
    for (_, unknown, _), like in sorted(alike.items()):
        numbers = words.rank_set([rank.rank for rank in like]) if like[1:] else str(like[0].rank)
        spots = [spot for spot in found.tree.hotspots(like) if spot.share >= _LEAST_SHARE / 2]
        top = (f"{calltree.name(s.frame)} {percent(s.share)}" for s in spots[:_TOP_FUNCTIONS])
        yield numbers, "?" if unknown else percent(mean_waiting(like)), ", ".join(top)


def _tree(found: Findings) -> Iterator[str]:
    columns = {"All": [rank for rank in found.profile.ranks if rank.samples]}
    if found.balance and found.balance.stragglers:
        title = "Stragglers" if found.balance.stragglers[1:] else f"Rank {found.balance.numbers[0]}"
        columns |= {title: list(found.balance.stragglers), "Others": list(found.balance.others)}
    roots: list[Node | None] = [found.tree.merged(ranks) for ranks in columns.values()]
    least = _LEAST_SHARE
    while len(rows := list(_branches(roots, least))) > _MOST_BRANCHES and least < _MUCH:
        least *= 1.5
    return layout.table([(*columns, ""), *rows], ">" * len(columns) + "<")


def _branches(roots: list[Node | None], least: float) -> Iterator[Sequence[str]]:
    """The first of the trees has all that the others have. Recursion is shown once."""
    pending: list[tuple[list[Node | None], int, Frame | None]] = [(roots, -1, None)]
    while pending:
        nodes, depth, caller = pending.pop()
        first = nodes[0]
        assert first
        if first.frame and first.frame == caller:
            depth -= 1
        elif first.frame:
            name = calltree.name(first.frame) + " (waiting)" * first.waits
            shares = (percent(node.share) if node else "" for node in nodes)
            yield (*shares, "  " * min(depth, 16) + " " * max(0, depth - 16) + name)
        for key in sorted(first.children, key=lambda key: first.children[key].share):
            same = [node and node.children.get(key) for node in nodes]
            if any(node and node.share >= least for node in same):
                pending.append((same, depth + 1, first.frame))


def keys(snapshot: Snapshot) -> dict[str, Any]:
    """The JSON document's `profile`."""
    found = Findings(snapshot)
    balance, ranks = found.balance, found.profile.ranks
    return {
        "seconds": found.profile.seconds,
        "stragglers": balance and balance.numbers,
        "summary": found.summary,
        "cost": round(balance.cost, 3) if balance and balance.stragglers else None,
        "shared_host": found.shared_host,
        "differences": [
            {**_spot_keys(spot), "others": round(share, 4)} for spot, share in found.differences
        ],
        "ranks": [_rank_keys(found.tree, rank) for rank in ranks],
        "tree": list(_tree_keys(found.tree.merged([rank for rank in ranks if rank.samples]))),
    }


def _rank_keys(tree: CallTree, rank: RankProfile) -> dict[str, Any]:
    known = stragglers.is_known(rank)
    return {
        "rank": rank.rank,
        "samples": rank.samples,
        "waiting": rank.waiting if known else None,
        "queued": rank.queued if known else None,
        "unread": rank.unread,
        "functions": [_spot_keys(spot) for spot in tree.hotspots([rank])[:_IN_JSON]],
    }


def _spot_keys(spot: Hotspot) -> dict[str, Any]:
    file, line = spot.place
    return {
        "function": spot.frame.function,
        "file": file,
        "line": line,
        "library": spot.frame.library,
        "share": round(spot.share, 4),
    }


def _tree_keys(root: Node) -> Iterator[dict[str, Any]]:
    """Flat, since a deep recursion would nest beyond what JSON's readers take."""
    pending = [(child, 0) for child in reversed(root.ordered())]
    while pending:
        node, depth = pending.pop()
        assert node.frame
        name = calltree.name(node.frame)
        yield {"depth": depth, "name": name, "share": round(node.share, 4), "waiting": node.waits}
        pending += ((child, depth + 1) for child in reversed(node.ordered()))


def _place(spot: Hotspot) -> str:
    file, line = spot.place
    text = short(spot.frame.function) if spot.frame.function else calltree.name(spot.frame)
    text += f" at {file}:{line}" if line else ""
    return text + (f" (mostly in {spot.callee})" if spot.callee else "")


def _subject(ranks: Sequence[RankProfile]) -> str:
    return words.sentence(words.ranks([rank.rank for rank in ranks]))
