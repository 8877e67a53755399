"""--ping, --list-threads, --command and --lstopo, and the JSON of the modes that pause no rank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from padbpy.model.codec import encode
from padbpy.model.probes import Output, Probed
from padbpy.model.snapshot import Note, Part, Rank, Snapshot
from padbpy.views import processes, words


def ping(rank: Rank) -> list[str]:
    return ["ACK"] if rank.probed and not rank.probed.problem else []


def thread_numbers(rank: Rank) -> list[str]:
    tids = rank.probed and rank.probed.tids
    return [",".join(map(str, range(1, len(tids) + 1)))] if tids else []


def stdout(rank: Rank) -> Sequence[str]:
    return _output(rank).stdout


def stderr(snapshot: Snapshot) -> Iterator[str]:
    return (f"{rank.rank}:{line}" for rank in snapshot.ranks for line in _output(rank).stderr)


def with_statuses(snapshot: Snapshot) -> Snapshot:
    """Note the commands that did not exit with 0, where that is not already said."""
    alike = defaultdict(list)
    for rank in snapshot.ranks:
        if (status := _output(rank).status) and rank.probed and not rank.probed.problem:
            end = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            alike[end].append(rank.rank)
    notes = (Note(f"the command {end} for {words.ranks(ranks)}") for end, ranks in alike.items())
    return replace(snapshot, notes=(*snapshot.notes, *notes))


def keys(rank: Rank, part: Part) -> dict[str, Any]:
    probed = rank.probed or Probed(rank.pid)
    if part == "process":
        others = (probed.tasks or ())[1:]
        more = {"other_threads": [processes.by_name(one) for one in others]} if others else {}
        return {"process": processes.fields_of(rank), **more}
    known = {
        "tids": probed.tids,
        "output": encode(probed.output),
        "signal": probed.signalled,
        "ping": None if probed.problem else True,
    }
    return {part: known[part]}


def _output(rank: Rank) -> Output:
    return (rank.probed and rank.probed.output) or Output((), (), None)
