"""The modes that pause no rank: --proc-info, --proc-summary, --ping, --command and their like."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from padbpy.collect.rounds import Parts
from padbpy.config.settings import Settings
from padbpy.config.values import signal_number
from padbpy.features.mode import Flags, JobMode, by_rank
from padbpy.features.request import Request
from padbpy.model.job import Note
from padbpy.model.probes import Output
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.probes import Describe, Execute, Ping
from padbpy.text import words
from padbpy.text.layout import table

_USAGE = {"pcpu", "pucpu", "pscpu"}
_NUMBER = re.compile(r"(-?[0-9]{1,30}(?:\.[0-9]+)?)(?: kB)?")


# What to ask the agents for.


def _info_request(settings: Settings) -> Describe:
    return Describe(
        every_thread=True,
        basics=settings.proc_shows_proc,
        stat=settings.proc_shows_stat,
        fds=settings.proc_shows_fds,
        maps=settings.proc_shows_maps,
        seconds=settings.progress_window if settings.proc_shows_proc else 0,
    )


def _summary_request(settings: Settings) -> Describe:
    names = set(_fields_in_use(settings))
    if "fields" in names:
        everything = _info_request(settings)
        return replace(everything, every_thread=False, basics=True, stat=True, seconds=0.01)
    return Describe(
        stat=True,
        fds=any(re.fullmatch(r"fd\d+", name) for name in names),
        maps="maps" in names,
        only=tuple(sorted(names)),
        seconds=settings.progress_window if names & _USAGE else 0,
    )


def _columns(settings: Settings) -> list[tuple[str, str]]:
    """(field, heading) pairs."""
    parts = (column.partition("=") for column in settings.proc_format.split(",") if column.strip())
    return [(name.strip().lower(), heading or name.strip()) for name, _, heading in parts]


def _sort_field(settings: Settings) -> str:
    """The setting may give a heading."""
    key = settings.proc_sort_key.lower()
    return next((name for name, heading in _columns(settings) if heading.lower() == key), key)


def _fields_in_use(settings: Settings) -> list[str]:
    """Those that --proc-summary shows or sorts by."""
    return list(dict.fromkeys([*(name for name, _ in _columns(settings)), _sort_field(settings)]))


# How to show their answers.


def _info(rank: Rank, settings: Settings) -> list[str]:
    probed = rank.probed
    if not probed or probed.tasks is None or probed.totals is None:
        return []
    lines = [f"hostname: {rank.host}"] if settings.proc_shows_proc else []
    for part in (*probed.tasks, probed.totals):
        lines += (f"{name}: {value}" for name, value in zip(part.names, part.values))
    return lines


def _fields(rank: Rank) -> dict[str, Any]:
    return (rank.probed and rank.probed.main_fields(rank.host)) or {}


def _with_notes(snapshot: Snapshot, request: Request) -> Snapshot:
    """Name the fields that no rank has."""
    known = {name for rank in snapshot.ranks for name in _fields(rank)}
    wanted = _fields_in_use(request.settings)
    absent = [name for name in wanted if name not in (*known, "rank", "fields")]
    if not absent or not known:
        return snapshot
    note = Note(f"no rank has the field {', '.join(absent)}", "use --proc-format=fields for a list")
    return replace(snapshot, notes=(*snapshot.notes, note))


def _summary(snapshot: Snapshot, settings: Settings) -> Iterator[str]:
    rows = [_row(rank) for rank in snapshot.ranks]
    if not rows:
        return
    shown = _columns(settings)
    if any(name == "fields" for name, _ in shown):
        yield " ".join(sorted({name for row in rows for name in row}))
        return
    cells = [[heading for _, heading in shown]]
    cells += ([row.get(name, "??") for name, _ in shown] for row in _sorted(rows, settings))
    gap, count = settings.column_seperator, len(shown)
    heading, *lines = table(cells, ">" * count, align_first="<" * count, gap=gap, trim=False)
    yield from [heading] if settings.proc_show_header else []
    yield from lines[: settings.nprocs_output or None]


def _row(rank: Rank) -> dict[str, str]:
    row = {"rank": str(rank.rank), "hostname": rank.host, "pid": str(rank.pid)}
    row.update(_fields(rank))
    if "maps" in row:
        row["maps"] = row["maps"][-1]
    return row


def _sorted(rows: Sequence[dict[str, str]], settings: Settings) -> list[dict[str, str]]:
    """Rows that lack the field come last, in either order."""
    name = _sort_field(settings)
    known = [row for row in rows if name in row]
    numeric = all(_NUMBER.fullmatch(row[name]) for row in known)
    known.sort(key=lambda row: float(row[name].split()[0]) if numeric else row[name])
    if settings.reverse_sort_order:
        known.reverse()
    return known + [row for row in rows if name not in row]


def _ping(rank: Rank, _: Settings) -> list[str]:
    return ["ACK"] if rank.probed and not rank.probed.problem else []


def _thread_numbers(rank: Rank, _: Settings) -> list[str]:
    tids = rank.probed and rank.probed.tids
    return [",".join(map(str, range(1, len(tids) + 1)))] if tids else []


def _stderr(snapshot: Snapshot) -> Iterator[str]:
    return (f"{rank.rank}:{line}" for rank in snapshot.ranks for line in _output(rank).stderr)


def _with_statuses(snapshot: Snapshot, _: Request) -> Snapshot:
    """Note the commands that did not exit with 0, where that is not already said."""
    alike = defaultdict(list)
    for rank in snapshot.ranks:
        if (status := _output(rank).status) and rank.probed and not rank.probed.problem:
            end = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            alike[end].append(rank.rank)
    notes = (Note(f"the command {end} for {words.ranks(ranks)}") for end, ranks in alike.items())
    return replace(snapshot, notes=(*snapshot.notes, *notes))


def _output(rank: Rank) -> Output:
    return (rank.probed and rank.probed.output) or Output((), (), None)


def _executing(command: str, request: Request, *, must_succeed: bool) -> Parts:
    return Parts(probe=Execute({}, command, request.settings.timeout, must_succeed))


PROC_INFO = JobMode(
    "proc_info",
    "--proc-info",
    lambda request: Parts(probe=_info_request(request.settings)),
    by_rank(_info),
)
PROC_SUMMARY = JobMode(
    "proc_summary",
    "--proc-summary",
    lambda request: Parts(probe=_summary_request(request.settings)),
    lambda snapshot, request, _: _summary(snapshot, request.settings),
    also_shows=("proc_info",),
    adjust=_with_notes,
)
LIST_THREADS = JobMode(
    "list_threads",
    "--list-threads",
    lambda _: Parts(probe=Ping(tids=True)),
    by_rank(_thread_numbers),
)
PING = JobMode("ping", "--ping", lambda _: Parts(probe=Ping()), by_rank(_ping))
RUN_COMMAND = JobMode(
    "run_command",
    "--command",
    lambda request: _executing(request.settings.command, request, must_succeed=False),
    by_rank(lambda rank, _: _output(rank).stdout),
    stderr=_stderr,
    adjust=_with_statuses,
)
LSTOPO = RUN_COMMAND._replace(
    name="lstopo",
    flag="--lstopo",
    collects=lambda request: _executing(
        request.settings.lstopo_command, request, must_succeed=True
    ),
)
KILL = JobMode(
    "kill",
    "--kill",
    lambda request: Parts(probe=Ping(), signal=signal_number(request.settings.signal)),
    lambda *_: (),
    Flags(("watch", "show_jobs", "list_rmgrs", "check", "create_secret_file", "input_file")),
)
