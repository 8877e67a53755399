"""Calls, communicators and message queues as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, repeat
from operator import sub
from typing import NamedTuple

from padbpy.model.diagnosis import Diagnosis
from padbpy.model.messaging import is_idle
from padbpy.model.queues import NO_RUNTIME, Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.ranks import Rank, RankTable
from padbpy.report import groups as process_groups
from padbpy.runtimes import operation
from padbpy.runtimes.mpi import WORLD
from padbpy.runtimes.torch import NO_GROUP
from padbpy.text import words
from padbpy.verdict.waits import message_of

# The report shows only so much. -Q shows all that was read.
_MOST_GROUPS, _MOST_MESSAGES, _MOST_COMMUNICATORS = 16, 8, 20
_KINDS = {
    "receives": ("receive from", "pending receives"),
    "probes": ("probe for a message from", None),
    "sends": ("send to", "pending sends"),
    "unexpected": ("unexpected message from", "unexpected messages"),
}


def _calls(rank: Rank) -> list[MpiCall]:
    """The calls of its threads, in their order."""
    if rank.threads is None:
        return [rank.mpi_call] if rank.mpi_call else []
    return [thread.mpi_call for thread in rank.threads if thread.mpi_call]


def of_rank(rank: Rank) -> list[str]:
    """A line for each distinct call."""
    return list(dict.fromkeys(map(describe_call, _calls(rank))))


def describe_call(call: MpiCall) -> str:
    """Such as `in MPI_Recv on rows, from rank 3, tag 8, 4 bytes`. What is unknown is left out."""
    parts = [f"in {call.name}" + (f" on {call.communicator}" if call.communicator else "")]
    if call.peer is not None:
        way = "to" if call.direction == "send" else "from"
        parts.append(f"{way} {words.term(call.peer, 'rank')}")
    if call.tag is not None:
        parts.append(words.term(call.tag, "tag"))
    if call.root is not None:
        parts.append(f"root rank {call.root}")
    if call.bytes is not None:
        parts.append(words.count(call.bytes, "byte"))
    if call.send_peer is not None:
        tag = "" if call.send_tag is None else f" with tag {call.send_tag}"
        parts.append(f"and to rank {call.send_peer}{tag}")
    return ", ".join(parts)


def beyond_messages(rank: Rank) -> list[str]:
    """What padb's records of communicators and messages have no place for."""
    queues = rank.queues
    if queues is None or _all_unknown(queues):
        return [*of_rank(rank), _unknown(queues)]
    recorded = {
        describe_message(kind, message)
        for kind in ("receives", "sends", "unexpected")
        for message in getattr(queues, kind) or ()
    }
    lines = of_rank(rank) + [line for line in _pending(queues, None) if line not in recorded]
    lines += [f"({queues.reason})"] if queues.reason else []
    for line in _messages(queues.collective, queues, "collective.", None):
        lines.append(f"within a collective: {line}")
    if process_groups.has_groups(queues):
        for communicator, (count, *history) in process_groups.of_rank(queues):
            lines += [f"{communicator.name}: {count}", *history]
        lines += process_groups.advice([rank])
    if unlisted := _unlisted_communicators(queues):
        lines.append(f"and {words.count(unlisted, 'more communicator')}")
    return lines


def describe_message(kind: str, message: Message) -> str:
    peer, tag = words.term(message.peer, "rank"), words.term(message.tag, "tag")
    size = "" if message.bytes is None else f", {words.count(message.bytes, 'byte')}"
    where = message.communicator or "an unknown communicator"
    return f"{_KINDS[kind][0]} {peer}, {tag}{size}, on {where}"


def heading(ranks: Sequence[Rank]) -> str:
    return "Process groups" if _has_groups(ranks) else "Message queues"


def title(ranks: Sequence[Rank]) -> str:
    """Of the report's last section."""
    libraries = _libraries(ranks)
    return heading(ranks) + (f" ({', '.join(libraries)})" if libraries else "")


def section(table: RankTable, diagnosis: Diagnosis) -> Iterator[str]:
    """The lines under `title`."""
    ranks = table.of_each_library
    moving = diagnosis.verdict == "progressing" and bool(_libraries(ranks))
    if _has_groups(ranks):
        yield from process_groups.summary(table, diagnosis.suspects, moving=moving)
    if not moving:
        yield from summary(table, diagnosis.suspects)
        yield from process_groups.advice(table.examples if _has_groups(ranks) else ())
    elif _has_groups(ranks):
        yield "Their collectives change as the job runs; -Q lists the latest."
    else:
        yield "They change as the job runs; -Q lists them."


def _has_groups(ranks: Sequence[Rank]) -> bool:
    return any(process_groups.has_groups(rank.queues) for rank in ranks)


def _libraries(ranks: Sequence[Rank]) -> list[str]:
    return sorted(filter(None, {rank.queues.library for rank in ranks if rank.queues}))


def summary(table: RankTable, suspects: Collection[int] = ()) -> Iterator[str]:
    """The communicators in use, and ranks with the same calls and messages together."""
    grouped, suspected = _has_groups(table.of_each_library), set(suspects)
    yield from () if grouped else _communicators(table.examples)
    patterns, same = _alike(table)
    groups = sorted((*patterns, *same), key=min)
    groups.sort(key=len)
    if groups[_MOST_GROUPS:]:  # the suspects must not be left out, nor what most ranks do
        commonest = groups.pop()
        groups.sort(key=suspected.isdisjoint)
        groups.insert(_MOST_GROUPS - 1, commonest)
    reasons: dict[str, list[int]] = {}
    for numbers in groups[:_MOST_GROUPS]:
        relative = numbers in patterns
        first = table[min(suspected.intersection(numbers) or numbers)]
        queues = first.queues
        told = process_groups.pending_on(queues)  # the groups' own lines say more of those
        calls = (c for c in _calls(first) if c.direction or c.communicator_id not in told)
        lines = list(dict.fromkeys(map(describe_call, calls)))
        if queues is None or _all_unknown(queues):
            unjoined = grouped and queues and not queues.library and queues.reason == NO_RUNTIME
            lines.append(NO_GROUP if unjoined else _unknown(queues))
        else:
            lines += _pending(queues, _MOST_MESSAGES, _calls(first))
            if queues.reason and not process_groups.all_counted(queues):
                reasons.setdefault(queues.reason, []).extend(numbers)
        label = words.sentence(words.ranks([first.rank] if relative else numbers)) + ":"
        if relative:
            others = words.ranks([number for number in numbers if number != first.rank])
            lines.append(f"likewise {others}, each with its peers at the same distances")
        yield from (f"{label} {line}" for line in lines[:1])
        yield from (f"{' ' * min(len(label), 16)} {line}" for line in lines[1:])
    if left := sum(map(len, groups[_MOST_GROUPS:])):
        yield f"and {words.count(left, 'more rank')}; -Q lists every rank"
    for reason, numbers in reasons.items():
        everyone = len(numbers) == len(table) - left
        yield f"({reason})" if everyone else f"({words.ranks(numbers)}: {reason})"


def _alike(table: RankTable) -> tuple[list[list[int]], Iterable[list[int]]]:
    """Ranks whose peers are at the same distances, if there is no room for all; and the rest."""
    forms: dict[_Form, int] = {}
    # By form and figures, of which the peers come last: as distances, and as they are.
    moved: dict[tuple[int, ...], list[int]] = defaultdict(list)
    same: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for like in table.like:
        form, figures, peers = _said(like.numbered() if like.figures else like.first)
        kind = forms.setdefault(form, len(forms))
        if like.figures:
            column = like.columns().__getitem__
            steps = (map(sub, column(index), like.numbers) for index in peers)
            for key, number in zip(zip(repeat(kind), *map(column, figures), *steps), like.numbers):
                moved[key].append(number)
        elif peers and (like.relative or not like.pids):
            moved[(kind, *figures, *[peer - like.first.rank for peer in peers])] += like.numbers
        else:
            same[(kind, *figures, *peers)] += like.numbers
    patterns, starts = [], [1 + form.figures for form in forms]
    while moved:
        key, numbers = moved.popitem()
        head, distances = key[: starts[key[0]]], key[starts[key[0]] :]
        if distances and len(numbers) > _MOST_GROUPS:
            patterns.append(numbers)
            continue
        for number in numbers:
            same[(*head, *map(number.__add__, distances))].append(number)
    return patterns, same.values()


class _Form(NamedTuple):
    figures: int  # how many tags and sizes it has
    rest: object


def _said(rank: Rank) -> tuple[_Form, list[int], list[int]]:
    """All that a rank's lines depend on: their form, its tags and sizes, and its peers."""
    calls, queues = _calls(rank), rank.queues
    rest: list[object] = [(call.name, call.root, call.direction) for call in calls]
    every: list[MpiCall | Message] = [*calls]
    if queues:
        rest += (queues.reason, queues.totals and str(queues.totals), _collectives(queues))
        for traffic in (queues, queues.partial) if queues.partial else (queues,):
            for kind in _KINDS:
                rest.append((messages := getattr(traffic, kind, None)) and len(messages))
                every += messages or ()
    peers = [one.peer for one in every] + [call.send_peer for call in calls]
    others = [n for one in every for n in (one.tag, one.bytes)] + [call.send_tag for call in calls]
    rest += [(one.communicator, one.communicator_id) for one in every]
    rest += [0 if type(figure) is int else figure for figure in peers + others]
    figures = [figure for figure in others if type(figure) is int]
    return _Form(len(figures), tuple(rest)), figures, [n for n in peers if type(n) is int]


def _communicators(ranks: Sequence[Rank]) -> Iterator[str]:
    """Only those that a call or a message is on. Libraries make many that lie idle."""
    distinct: dict[tuple[object, ...], Communicator] = {}
    for rank in ranks:
        used = None
        for comm in (rank.queues and rank.queues.communicators) or ():
            shared = comm.size != 1 or comm.remote_members or comm.name == WORLD
            if shared and (key := (comm.name, comm.id, comm.members)) not in distinct:
                used = used or _in_use(rank)
                if not is_idle(comm, used):
                    distinct[key] = comm
    for comm in list(distinct.values())[:_MOST_COMMUNICATORS]:
        yield f"Communicator {describe_communicator(comm)}"
    if (left := len(distinct) - _MOST_COMMUNICATORS) > 0:
        yield f"and {left:,} more seen in use; -Q lists {listed_communicators(ranks)}"


def _in_use(rank: Rank) -> set[tuple[str | None, int | None]]:
    used = {(call.communicator, call.communicator_id) for call in _calls(rank)}
    queues = rank.queues
    for traffic in filter(None, (queues, queues.collective, queues.partial) if queues else ()):
        for kind in _KINDS:
            messages: tuple[Message, ...] = getattr(traffic, kind, None) or ()
            used.update((message.communicator, message.communicator_id) for message in messages)
    return used


def listed_communicators(ranks: Sequence[Rank]) -> str:
    """Which of them -Q lists."""
    for rank in ranks:
        if rank.queues and _unlisted_communicators(rank.queues):
            return f"each rank's first {len(rank.queues.communicators or ()):,} communicators"
    return "all that were read"


def _unlisted_communicators(queues: Queues) -> int:
    return max(0, (queues.totals or {}).get("communicators", 0) - len(queues.communicators or ()))


def _all_unknown(queues: Queues) -> bool:
    return queues.communicators is None and all(getattr(queues, kind) is None for kind in _KINDS)


def _unknown(queues: Queues | None) -> str:
    if queues and queues.reason == NO_GROUP:
        return NO_GROUP
    what = "process groups" if process_groups.has_groups(queues) else "queues"
    return f"{what} unknown" + (f": {queues.reason}" if queues and queues.reason else "")


def describe_communicator(comm: Communicator) -> str:
    parts = ["size unknown" if comm.size is None else f"size {comm.size}"]
    if comm.members is not None:
        parts.append(f"world ranks {words.cut_ranges(comm.members, None)}")
    if comm.remote_members is not None:
        parts.append(f"remote group {words.cut_ranges(comm.remote_members, None)}")
    return f"{comm.name}: {', '.join(parts)}"


def _pending(queues: Queues, most: int | None, calls: Sequence[MpiCall] = ()) -> list[str]:
    """Beside `calls`, only what they do not already say."""
    lines = [
        *_messages(queues, queues, "", most),
        *_messages(queues.partial, queues, "partial.", most),
    ]
    if process_groups.has_groups(queues):  # whose messages are seldom known, and seldom the point
        return [line for line in lines if line not in set(map(_implied, calls))]
    waiting = list(map(_under_way, _collectives(queues)))
    other = queues.collective
    named = {kind: name for kind, (_, name) in _KINDS.items() if name}
    known = [name for kind, name in named.items() if getattr(queues, kind) is not None]
    unknown = [
        "other " * bool(queues.seen(kind)) + name
        for kind, name in named.items()
        if name not in known
    ]
    if not (lines or calls) and known:
        lines.append("no " + _listed(known, "or"))
        lines[0] += " of the program's own" if waiting or (other and other.unexpected) else ""
    if unknown:
        lines.append(f"{_listed(unknown, 'and')} unknown")
    said = set(map(_implied, calls))
    return [line for line in waiting + lines if line not in said]


def _implied(call: MpiCall) -> str | None:
    """The line of the queues that only repeats it."""
    if operation(call.name).kind == "collective":
        return _under_way(call.communicator)
    if call.direction and call.peer is not None:
        return describe_message(f"{call.direction}s", message_of(call))
    return None


def _under_way(communicator: str | None) -> str:
    return f"a collective is under way on {communicator}"


def _collectives(queues: Queues) -> tuple[str, ...]:
    """The communicators on which the library waits for a message of its own."""
    traffic = queues.collective
    if not traffic or not (traffic.receives or traffic.sends):
        return ()
    messages = (*(traffic.receives or ()), *(traffic.sends or ()))
    return tuple(dict.fromkeys(m.communicator for m in messages if m.communicator))


def _messages(
    traffic: Queues | Traffic | None, queues: Queues, prefix: str, most: int | None
) -> Iterator[str]:
    for kind, (_, name) in _KINDS.items():
        messages: tuple[Message, ...] = getattr(traffic, kind, None) or ()
        # -Q has a line for each. The report has one for a run of like messages.
        runs = [(m, len(list(run))) for m, run in groupby(messages)] if most else []
        shown = runs[:most] or [(message, 1) for message in messages]
        for message, times in shown:
            yield describe_message(kind, message) + (f" ({times:,} times)" if times > 1 else "")
        total = (queues.totals or {}).get(prefix + kind, len(messages))
        if (left := total - sum(times for _, times in shown)) > 0:
            yield f"and {left:,} more {name or kind}"


def _listed(names: list[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if names[1:] else names[0]
