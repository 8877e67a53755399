"""A profile on the page: the map's keys, each rank's figures, and the flame graph's tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, zip_longest

from padbpy import calltree
from padbpy.calltree import Path
from padbpy.model.profile import RankProfile
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame
from padbpy.page import markup
from padbpy.page.ranks import Facts, Key, Place, Places, facts_text
from padbpy.report.profile import Findings
from padbpy.runtimes.packages import origin
from padbpy.text.terminal import printable
from padbpy.text.words import percent
from padbpy.verdict.stragglers import is_known

_BANDS = 5  # of waiting; page.css has a colour for each
_WHOLE = 100_000  # shares are given in so many parts
_MOST_STACKS = 200_000  # of single ranks, in all. Each adds about 10 bytes to the page
_TOP_FUNCTIONS = 5
_FEW = Place("too few samples")


def _waiting(found: Findings) -> dict[int, int]:
    """In whole percents, where that is known."""
    return {rank.rank: round(100 * rank.waiting) for rank in found.profile.ranks if is_known(rank)}


class Bands(Places):
    """Ranks by their share of waiting, where a verdict's page has them by place."""

    def __init__(self, snapshot: Snapshot, found: Findings) -> None:
        super().__init__(snapshot, ())
        step, waiting = 100 // _BANDS, _waiting(found)
        looks = {}
        for band, least in enumerate(range(0, 100, step)):
            most = 100 if least + step == 100 else least + step - 1
            looks[Place(f"waiting {least}-{most}%")] = "", f"place-waiting-{band}"
        bands = list(looks)
        looks[_FEW] = "?", "place-unknown"
        for number in snapshot.table:
            share = waiting.get(number)
            self.of[number] = _FEW if share is None else bands[min(share // step, _BANDS - 1)]
        looks.update((place, self.keys[index][:2]) for place, index in self.index.items())
        self.keys, self.index = [], {}
        for place, look in looks.items():
            if members := [number for number, own in self.of.items() if own == place]:
                self.index[place] = len(self.keys)
                self.keys.append(Key(*look, str(place), members))


def tables(found: Findings, numbers: Sequence[int]) -> dict[str, object]:
    """`numbers` are the page's ranks."""
    sampled = {rank.rank: rank for rank in found.profile.ranks if rank.samples}
    views = {"all": list(sampled.values())}
    if found.balance and found.balance.stragglers:
        views.update(stragglers=list(found.balance.stragglers), others=list(found.balance.others))
    flame, waiting = _Flame(found), _waiting(found)
    behind = found.balance.numbers if found.balance else ()
    kept = _kept([sampled[number] for number in numbers if number in sampled], set(behind))
    return {
        "waiting": markup.runs([waiting.get(number, -1) for number in numbers]),
        "time": markup.column(
            facts_text(_facts(found, sampled[n], whole=n in kept)) if n in sampled else ""
            for n in numbers
        ),
        "flame": {
            "seconds": found.profile.seconds,
            "whole": _WHOLE,
            "views": {name: (len(some), flame.shares(some)) for name, some in views.items()},
            "ranks": {number: flame.shares([sampled[number]]) for number in sorted(kept)},
            "functions": list(flame.functions),
            "nodes": list(flame.nodes),
        },
    }


def _kept(ranks: list[RankProfile], behind: set[int]) -> set[int]:
    """Those that get a graph of their own: a straggler and another in turn, while there is room."""
    stragglers = [rank for rank in ranks if rank.rank in behind]
    others = [rank for rank in ranks if rank.rank not in behind]
    kept: set[int] = set()
    room = _MOST_STACKS
    for rank in filter(None, chain.from_iterable(zip_longest(stragglers, others))):
        if room <= 0:
            break
        kept.add(rank.rank)
        room -= len(rank.stacks)
    return kept


def _facts(found: Findings, rank: RankProfile, *, whole: bool) -> Facts:
    if is_known(rank):
        yield "Waiting", f"{percent(rank.waiting)}, for other ranks"
        asleep = f", of which {percent(rank.asleep)} asleep" if rank.asleep >= 0.005 else ""
        yield "Not waiting", percent(rank.working) + asleep
    else:
        yield "Waiting", "unknown"
    if rank.unread >= 0.005:
        yield "Not read", percent(rank.unread)
    yield "Processor", f"on one {percent(rank.running)}, queued for one {percent(rank.queued)}"
    yield "Samples", f"{rank.samples:,}"
    for spot in found.tree.hotspots([rank])[:_TOP_FUNCTIONS] if whole else ():
        file, line = spot.place
        where = f" at {file}:{line}" if line else ""
        if spot.share >= 0.005:
            yield "Functions", f"{percent(spot.share)} {calltree.name(spot.frame)}{where}"


class _Flame:
    """The paths of the call tree as one table, so that the script can weigh it for any view."""

    def __init__(self, found: Findings) -> None:
        self._tree = found.tree
        self.functions: dict[tuple[str, str, str], int] = {}  # a name, whereabouts, and a kind
        self.nodes: dict[tuple[int, int], int] = {}  # a caller's node or -1, and a function
        self._named: dict[tuple[str, bool], int] = {}
        self._ends: dict[int, tuple[Path, int]] = {}  # by the path's id, which is slow to hash

    def shares(self, ranks: Sequence[RankProfile]) -> list[int]:
        """Pairs of a node, and the share of the time that ended there."""
        totals: dict[int, float] = defaultdict(float)
        for path, share in self._tree.shares(ranks):
            if id(path) not in self._ends:
                self._ends[id(path)] = path, self._end(path)
            totals[self._ends[id(path)][1]] += share
        parts = ((node, round(share * _WHOLE)) for node, share in totals.items())
        return [figure for pair in parts if pair[1] for figure in pair]

    def _end(self, path: Path) -> int:
        """Recursion is shown once, as in the text."""
        node = -1
        for function, _ in groupby(self._functions(path)):
            node = self.nodes.setdefault((node, function), len(self.nodes))
        return node

    def _functions(self, path: Path) -> Iterator[int]:
        for depth, frame in enumerate(path.frames, 1):
            name, waits = calltree.name(frame), bool(path.call) and depth == len(path.frames)
            if (name, waits) not in self._named:
                where = "" if frame.language else frame.file or frame.library or ""
                key = printable(name), printable(where), "wait" if waits else _kind(frame)
                self._named[name, waits] = self.functions.setdefault(key, len(self.functions))
            yield self._named[name, waits]


def _kind(frame: Frame) -> str:
    if frame == calltree.UNREAD:
        return "unread"
    foreign = origin(frame) in ("system", "library") or not (frame.library or frame.file)
    return "library" if foreign else "work"
