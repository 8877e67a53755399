"""--json: a snapshot as one line. docs/reference/json.md describes it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Optional

from padbpy.model.job import Part
from padbpy.model.probes import Probed
from padbpy.model.queues import Queues
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import OF_THE_JOB, Snapshot
from padbpy.protocol.codec import encode
from padbpy.report import SCHEMA, verdict
from padbpy.verdict.rules import diagnose

_RANK_KEYS = ("rank", "host", "pid", "exe", "state", "chosen_because")
_Keys = dict[str, Optional[str]]
_NO_VALUE: _Keys = {"value": None, "scope": None, "reason": None}


def chunks(snapshot: Snapshot) -> Iterator[str]:
    """The document in pieces, since that of a large job should never be whole in memory."""
    head: dict[str, Any] = {"schema": SCHEMA, "job": encode(snapshot.job), **_of_the_job(snapshot)}
    if set(snapshot.collected) <= set(OF_THE_JOB):
        keys = ("collected", "missing", "notes") if snapshot.collected else ("missing", "notes")
        yield json.dumps({**head, **{key: encode(getattr(snapshot, key)) for key in keys}}) + "\n"
        return
    for key in ("launch", "collected", "missing", "notes"):
        head[key] = encode(getattr(snapshot, key))
    if "progress" in snapshot.collected:
        head["progress"], head["diagnosis"] = encode(snapshot.progress), _diagnosis(snapshot)
    yield json.dumps(head)[:-1] + ', "ranks": ['
    # Ranks share their stacks, which are most of the text, so each is encoded once.
    stacks = [json.dumps(encode(frames)) for frames in snapshot.stacks]
    values = _values(snapshot)
    for index, rank in enumerate(snapshot.table.ranks()):
        yield (", " if index else "") + _rank(rank, snapshot, stacks, values)
    yield "]}\n"


def _of_the_job(snapshot: Snapshot) -> dict[str, Any]:
    found = {part: getattr(snapshot, part) for part in OF_THE_JOB if part in snapshot.collected}
    given = {"account": snapshot.account, "details": snapshot.details}
    return dict(encode({**found, **{key: value for key, value in given.items() if value}}))


def _diagnosis(snapshot: Snapshot) -> dict[str, Any]:
    found = diagnose(snapshot)
    return {
        "verdict": found.verdict,
        "suspects": found.suspects,
        "summary": verdict.summary(snapshot, found),
        "permanent": found.permanent,
        "seconds": found.seconds,
        "stragglers": found.stragglers,
    }


def _values(snapshot: Snapshot) -> dict[int, _Keys]:
    """Each rank's keys under --print."""
    if not snapshot.printed:
        return {}
    found: dict[int, _Keys] = {}
    for gap in snapshot.missing:
        keys = {**_NO_VALUE, "reason": gap.reason}
        found.update(dict.fromkeys(gap.ranks or (), keys))
    for value in snapshot.printed.values:
        keys = {**_NO_VALUE, "value": value.text, "scope": value.scope}
        found.update(dict.fromkeys(value.ranks, keys))
    return found


def _rank(rank: Rank, snapshot: Snapshot, stacks: list[str], values: dict[int, _Keys]) -> str:
    data = {key: getattr(rank, key) for key in _RANK_KEYS}
    if snapshot.printed:
        return json.dumps({**data, **values.get(rank.rank, _NO_VALUE)})
    if rank.probed:
        return json.dumps({**data, **_probed(rank.probed, rank.host, snapshot.collected[0])})
    if "progress" in snapshot.collected:
        data["activity"] = encode(rank.activity)
    if "queues" in snapshot.collected:
        data["queues"] = encode(rank.queues or Queues.unknown("the process could not be read"))
    call = json.dumps(encode(rank.mpi_call))
    text = f'{json.dumps(data)[:-1]}, "mpi_call": {call}}}'
    if "stacks" not in snapshot.collected:
        return text
    threads = []
    for thread, stack in zip(rank.threads or (), snapshot.group_of[rank.rank].stacks):
        rest = json.dumps(encode(thread, omit=("frames", "mpi_call")))
        own = thread.mpi_call and (
            call if thread.mpi_call is rank.mpi_call else json.dumps(encode(thread.mpi_call))
        )
        threads.append(f'{rest[:-1]}, "mpi_call": {own or "null"}, "frames": {stacks[stack]}}}')
    listed = "null" if rank.threads is None else f"[{', '.join(threads)}]"
    return f'{text[:-1]}, "threads": {listed}}}'


def _probed(probed: Probed, host: str, part: Part) -> dict[str, Any]:
    """A rank's keys under --proc-info, --ping, --command and their like."""
    if part == "process":
        others = [thread.by_name() for thread in (probed.tasks or ())[1:]]
        more = {"other_threads": others} if others else {}
        return {"process": probed.main_fields(host), **more}
    known = {
        "tids": probed.tids,
        "output": encode(probed.output),
        "signal": probed.signalled,
        "ping": None if probed.problem else True,
    }
    return {part: known[part]}
