"""Putting the answers to requests that pause no rank into a snapshot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from padbpy.model.probes import Probed, Probes
from padbpy.model.signals import Signalled
from padbpy.model.snapshot import Missing, Snapshot

ByPlace = Mapping[tuple[str, int], Probed]  # by host and pid


def by_place(answers: Mapping[str, Probes]) -> ByPlace:
    return {(host, one.pid): one for host, answer in answers.items() for one in answer.ranks}


def attach(snapshot: Snapshot, found: ByPlace) -> Snapshot:
    ranks = []
    lacking: dict[Missing, list[int]] = defaultdict(list)
    for rank in snapshot.ranks:
        probed = found.get((rank.host, rank.pid))
        if probed is None or probed.gone:
            reason = "it has just exited" if probed else "its agent said nothing of it"
            lacking[Missing(rank.host, None, reason, gone=bool(probed))].append(rank.rank)
            continue
        ranks.append(replace(rank, probed=probed))
        if probed.problem:
            part = snapshot.collected[0]
            lacking[Missing(rank.host, None, probed.problem, part=part)].append(rank.rank)
    more = (replace(why, ranks=tuple(numbers)) for why, numbers in lacking.items())
    return replace(snapshot, ranks=tuple(ranks), missing=(*snapshot.missing, *more))


def signalled(
    snapshot: Snapshot, answers: Mapping[str, Signalled], failures: Mapping[str, str]
) -> Snapshot:
    found = {}
    for rank in snapshot.ranks:
        answer, pid = answers.get(rank.host), rank.pid
        if answer is None:
            why = failures.get(rank.host, "its agent was lost")
            probed = Probed(pid, problem=f"it may or may not have been sent: {why}")
        elif pid in answer.refused:
            probed = Probed(pid, signalled=False, problem="the kernel refused to send it")
        else:
            probed = Probed(pid, signalled=True, gone=pid not in answer.sent)
        found[rank.host, pid] = probed
    return attach(snapshot, found)
