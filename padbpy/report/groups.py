"""PyTorch's process groups as text: how far each rank has got, and its latest collectives."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import field
from typing import NamedTuple

from padbpy.lazy import dataclass
from padbpy.model.histories import Collective, GroupHistory
from padbpy.model.queues import Communicator, Queues
from padbpy.model.ranges import unfold
from padbpy.model.ranks import Rank, RankTable
from padbpy.runtimes.torch import NO_GROUP, TORCH
from padbpy.text import words
from padbpy.text.layout import table

# The report shows only so much. -Q shows all that was read.
_MOST_GROUPS, _MOST_BUSY_GROUPS, _MOST_KINDS_OF_RANK = 20, 6, 5
_BEFORE, _AFTER = 2, 2  # collectives on each side of the first that has not finished everywhere


class _Member(NamedTuple):
    ranks: Sequence[int]
    history: GroupHistory


@dataclass
class _Group:
    communicator: Communicator
    ranks: list[int] = field(default_factory=list)  # that have it
    members: list[_Member] = field(default_factory=list)  # those of them with a history

    @property
    def counts(self) -> set[int]:
        return {history.issued for _, history in self.members if history.issued is not None}

    @property
    def is_busy(self) -> bool:
        return len(self.counts) > 1 or any(history.pending for _, history in self.members)


def has_groups(queues: Queues | None) -> bool:
    """Whether a rank is one of PyTorch's, which may have made no group yet."""
    if not queues:
        return False
    named = (queues.library or "").startswith(TORCH.name)
    return bool(queues.histories or named or queues.reason == NO_GROUP)


def pending_on(queues: Queues | None) -> set[int | None]:
    """The ids of the groups in which a rank has a collective that has not finished."""
    return (
        {key for key, history in _histories(queues).items() if history.pending} if queues else set()
    )


def all_counted(queues: Queues) -> bool:
    histories = _histories(queues)
    known = (one.members and one.id in histories for one in queues.communicators or ())
    return bool(histories) and all(known) and all(h.issued is not None for h in histories.values())


def summary(ranks: RankTable, suspects: Collection[int], *, moving: bool) -> Iterator[str]:
    """`moving`: the job runs, so its ranks were read at different points and cannot be compared."""
    suspected, seen = set(suspects), ranks.where(_lists_groups)
    groups = _groups(ranks)
    busy = [] if moving else [group for group in groups if group.is_busy]
    busy.sort(key=lambda group: suspected.isdisjoint(group.ranks))
    detailed = {id(group) for group in busy[:_MOST_BUSY_GROUPS]}
    if groups[_MOST_GROUPS:]:
        groups.sort(key=lambda group: not any(group.counts))  # the unused are left out first
    ordered = list({id(group): group for group in (*busy, *groups)}.values())
    for group in ordered[:_MOST_GROUPS]:
        backends = sorted({history.backend for _, history in group.members})
        head = words.sentence(describe(group.communicator, " or ".join(backends)))
        if id(group) in detailed:
            yield head
            yield from (f"  {line}" for line in _details(group, suspected))
        else:
            yield head + ("" if moving else _in_brief(group))
        if not moving and (lacking := _lacking(group, seen)):
            yield f"  {_subject(lacking, 'has', 'have')} no such group."
    if ordered[_MOST_GROUPS:]:
        yield f"and {words.count(len(ordered) - _MOST_GROUPS, 'more group')}; -Q lists them"


def advice(ranks: Sequence[Rank]) -> Iterator[str]:
    held = (rank.queues.histories for rank in ranks if rank.queues)
    if settings := sorted({one.setting for one in held if one and one.setting}):
        yield f"To record every collective and its line, start the job with {' '.join(settings)}."


def describe(communicator: Communicator, backend: str = "") -> str:
    """Such as `group 1: ranks [0,2], gloo`."""
    size = "size unknown" if communicator.size is None else words.count(communicator.size, "rank")
    members = communicator.members and f"ranks {words.cut_ranges(communicator.members, None)}"
    return f"{communicator.name}: {', '.join(filter(None, (members or size, backend)))}"


def of_rank(queues: Queues) -> Iterator[tuple[Communicator, list[str]]]:
    """Each of a rank's groups, with how far it has got there and its latest collectives."""
    histories = _histories(queues)
    for communicator in queues.communicators or ():
        if history := histories.get(communicator.id):
            count = f"{history.backend}, {_count(history, [history])}"
            yield communicator, [count, *_table(history.collectives), *_launched(history)]
        else:
            yield communicator, ["its collectives are unknown"]


def _lists_groups(rank: Rank) -> bool:
    queues = rank.queues
    whole = queues and queues.communicators and "communicators" not in (queues.totals or {})
    return bool(whole and has_groups(queues))


def _histories(queues: Queues) -> dict[int | None, GroupHistory]:
    return {h.communicator_id: h for h in (queues.histories.groups if queues.histories else ())}


def _groups(ranks: RankTable) -> list[_Group]:
    """Ranks that have lost count of their groups give one name to different ones."""
    groups: dict[tuple[int | None, str | None], _Group] = {}
    for like in ranks.like:
        rank = like.first
        if rank.queues and has_groups(rank.queues):
            histories = _histories(rank.queues)
            for one in rank.queues.communicators or ():
                group = groups.get(key := (one.id, one.members)) or groups.setdefault(
                    key, _Group(one)
                )
                group.ranks += like.numbers
                if history := histories.get(one.id):
                    group.members.append(_Member(like.numbers, history))
    return sorted(groups.values(), key=lambda group: group.communicator.id or 0)


def _ranks(members: Iterable[_Member]) -> list[int]:
    return [rank for member in members for rank in member.ranks]


def _lacking(group: _Group, seen: set[int]) -> set[int]:
    if len(group.ranks) == group.communicator.size:
        return set()
    return seen.intersection(unfold(group.communicator.members or "")).difference(group.ranks)


def _in_brief(group: _Group) -> str:
    counts = group.counts
    known = _ranks(one for one in group.members if one.history.issued is not None)
    if not counts:
        return "; its collectives are unknown"
    issued = f"{min(counts):,} to " * (len(counts) > 1) + words.count(max(counts), "collective")
    whose = "" if len(known) == group.communicator.size else f" by {words.ranks(known)}"
    sure = not group.is_busy and max(counts) and all(h.unfinished for _, h in group.members)
    return f"; {issued} issued{whose}" + (", all finished" if sure else "")


def _details(group: _Group, suspects: set[int]) -> Iterator[str]:
    histories = [history for _, history in group.members]
    first = min([h.pending for h in histories if h.pending] or [min(group.counts) + 1])
    shown = range(first - _BEFORE, first + _AFTER + 1)
    alike: dict[tuple[int | None, int | None, tuple[Collective, ...]], list[_Member]] = {}
    for member in group.members:
        history = member.history
        near = tuple(one for one in history.collectives if one.number in shown)
        alike.setdefault((history.issued, history.unfinished, near), []).append(member)
    kinds = sorted(alike.items(), key=lambda item: len(_ranks(item[1])))
    if kinds[_MOST_KINDS_OF_RANK:]:  # the suspects must not be left out, nor what most ranks do
        commonest = kinds.pop()
        kinds.sort(key=lambda item: suspects.isdisjoint(_ranks(item[1])))
        kinds.insert(_MOST_KINDS_OF_RANK - 1, commonest)
    latest = max(group.counts, default=0)
    for (issued, _, near), members in kinds[:_MOST_KINDS_OF_RANK]:
        label = words.sentence(words.ranks(_ranks(members)))
        behind = (
            f"behind by {latest - issued:,}, with "
            if issued is not None and issued < latest
            else ""
        )
        yield f"{label}: {behind}{_count(members[0].history, [m.history for m in members])}"
        yield from _table(near)
    if left := sum(len(_ranks(members)) for _, members in kinds[_MOST_KINDS_OF_RANK:]):
        yield f"and {words.count(left, 'more rank')}; -Q lists every rank"
    if unknown := set(group.ranks).difference(_ranks(group.members)):
        yield f"{words.sentence(words.ranks(unknown))}: collectives unknown"


def _count(history: GroupHistory, alike: Sequence[GroupHistory]) -> str:
    """Such as `12 collectives issued; number 12 has not finished in 41s`."""
    if history.issued is None:
        return "collectives unknown"
    text = f"{words.count(history.issued, 'collective')} issued"
    if not history.pending:
        return text + (", all finished" if history.issued and history.unfinished else "")
    ages = [one.seconds for one in alike if one.seconds is not None]
    text += f"; number {history.pending:,} has not finished"
    text += f" in {words.duration(min(ages))}" if ages else ""
    limit = history.timeout_seconds
    return text + (f" (timeout {words.duration(limit)})" if limit else "")


def _table(collectives: Sequence[Collective]) -> Iterator[str]:
    rows = [
        (
            f"{one.number:,}",
            one.name,
            one.shapes or "",
            _site(one),
            "unfinished" * (one.finished is False),
        )
        for one in collectives
    ]
    filled = list(zip(*(column for column in zip(*rows) if any(column))))
    return (f"  {line}" for line in table(filled, "><<<<"))


def _site(collective: Collective) -> str:
    if not (site := collective.site):
        return ""
    through = site.through not in (None, collective.name)
    return f"{f'in {site.through} ' * through}at {site.file}:{site.line}"


def _launched(history: GroupHistory) -> list[str]:
    counts = [f"{count:,} {name}" for name, count in (history.launched or {}).items() if count]
    return [f"  launched by NCCL's own count: {', '.join(counts)}"] if counts else []


def _subject(ranks: Collection[int], one: str, several: str) -> str:
    return f"{words.sentence(words.ranks(ranks))} {one if len(ranks) == 1 else several}"
