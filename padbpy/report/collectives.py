"""Sentences about the numbered collectives in ranks' histories."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Callable, NamedTuple

from padbpy.model.diagnosis import Finding
from padbpy.model.histories import Collective, GroupHistory
from padbpy.model.ranks import Rank, RankTable
from padbpy.runtimes import operation
from padbpy.text import words
from padbpy.verdict import histories


class Issued(NamedTuple):
    """One collective of one rank."""

    group: str  # its name
    number: int
    history: GroupHistory
    entry: Collective | None

    @property
    def label(self) -> str:
        return f"collective {self.number:,} of {self.group}"


def issued(rank: Rank, group: int | None = None, number: int | None = None) -> Issued | None:
    """Without a `number`, the one that the rank waits for."""
    if not number:
        call = rank.mpi_call
        known = operation(call.name if call else "")
        if not call or known.kind != "collective" or known.unnumbered:
            return None
        group = call.communicator_id
    for communicator, history in histories.of_rank(rank):
        if communicator.id == group and (number := number or history.pending):
            return Issued(communicator.name, number, history, history.collective(number))
    return None


def place(entry: Collective | None) -> str:
    """Such as ` in backward at train.py:80`."""
    if not (entry and (site := entry.site)):
        return ""
    indirect = site.through and entry.name not in site.through
    return (f" in {site.through}" if indirect else "") + f" at {site.file}:{site.line}"


def operation_of(entry: Collective) -> str:
    """Such as `all_reduce of float32[8]`."""
    sized = entry.shapes and not operation(entry.name).bodiless
    return entry.name + (f" of {entry.shapes}" if sized else "")


def both_sides(ranks: RankTable, finding: Finding, now: Callable[[Rank], str]) -> Iterator[str]:
    """What the members issued under the finding's number. `now` says where a rank is."""
    odd, usual, group, number = (
        finding.ranks,
        finding.others,
        finding.communicator_id,
        finding.number,
    )
    roots = {_root(ranks[side[0]], group, number) for side in (odd, usual)}
    rooted = len(roots - {None}) > 1
    for side in (odd, usual):
        first = ranks[side[0]]
        if not (own := issued(first, group, number)):
            continue
        texts = {
            like: _what(one, _root(like.first, group, number) if rooted else None)
            for like in ranks.split(side)
            if (one := issued(like.first, group, number))
        }
        what = texts[ranks.like_of[first.rank]]
        alike = [rank for rank in side if texts.get(ranks.like_of[rank]) == what]
        who = words.sentence(words.ranks(alike))
        if side is odd and len(alike) == 1:
            who += f" ({first.host}, pid {first.pid})"
        label = own.label if side is odd else "it"
        rest = set(side).difference(alike)
        if not place(own.entry) and (at := now(first)):  # its line was not recorded
            what += f" (rank {first.rank} is now{at})"
        yield f"{who} made {label} {what}" + (f"; see also {words.ranks(rest)}." if rest else ".")


def _root(rank: Rank, group: int | None, number: int | None) -> int | None:
    own = issued(rank, group, number)
    is_its_call = own and own == issued(rank) and own.history.issued == number
    return rank.mpi_call.root if rank.mpi_call and is_its_call else None


def _what(own: Issued, root: int | None) -> str:
    if not (entry := own.entry):
        counts = sorted((own.history.launched or {}).items())
        listed = ", ".join(f"{count:,} {name}" for name, count in counts if count)
        return f"one of {listed}" if listed else "an operation that was not recorded"
    text = operation_of(entry)
    if root is not None:
        text += f" {'from' if operation(entry.name).from_root else 'to'} rank {root}"
    return f"{'an' if text[:1] == 'a' else 'a'} {text}{place(entry)}"


def age(waiters: Iterable[Rank], *, known: bool) -> Iterator[str]:
    """Of the oldest collective that these ranks wait for. `known`: only its timeout is news."""
    numbered = (rank for rank in waiters if rank.queues and rank.queues.histories)
    timed = (one for one in map(issued, numbered) if one and one.history.seconds)
    if not (oldest := max(timed, key=lambda one: one.history.seconds or 0, default=None)):
        return
    seconds, limit = oldest.history.seconds or 0, oldest.history.timeout_seconds
    if not known:
        text = f"{words.sentence(oldest.label)} was issued {words.duration(seconds)} ago"
        yield text + (f", and its timeout is {words.duration(limit)}." if limit else ".")
    elif limit:
        yield f"The timeout of {oldest.group} is {words.duration(limit)}."


def setting(ranks: Iterable[Rank]) -> Iterator[str]:
    kept = (rank.queues.histories for rank in ranks if rank.queues and rank.queues.histories)
    if name := next((one.setting for one in kept if one.setting), None):
        yield (
            f"The Flight Recorder is off. With {name} in the job's environment, padbpy could "
            "also compare the ranks' earlier collectives."
        )
