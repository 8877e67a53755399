"""The line in PBS's logs that records a job's end, for a job that qstat has forgotten."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import lzma
import re
import time
import zlib
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from padbpy.rmgr import Settings

from .pbs_logs import accounting_folder, log_files, server_folder
from .pbs_records import Record

# A mistyped id is in no log, and must not cost a search through years of them.
GLANCE_SECONDS = 1.0
_BLOCK = 1 << 20
_LONGEST_LINE = 8 << 20
# After a crash the next line is written straight after part of one, and may be another job's.
_DAMAGE = re.compile(r"\0|.\d\d/\d\d/\d{4} \d\d:\d\d:\d\d[.;]")
_PAIR = re.compile(r"""(?:^| )([\w.-]+)=("[^"]*"|'[^']*'|\S*)""")
_KEPT = re.compile(r"resource(_list|s_used)\..*|exec_(host|vnode)|exit_status|start|end|run_count")
_OPENERS: dict[str, Callable[[Path, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_RENAMED = {"jobname": "job_name", "user": "euser", "group": "egroup"}


class Ended(NamedTuple):
    record: Record  # with qstat's names for the attributes
    source: str


def find_end(settings: Settings, job_id: str) -> Ended | None:
    """Newest day first, and the accounting log before the server's, which says less."""
    number, _, server = job_id.partition("@")[0].partition(".")
    label = re.escape(re.split(r"[.:]", server)[0])
    suffix = rf"(?:\.(?i:{label})(?:[.:][^;]*)?)?" if label else r"(?:\.[^;]*)?"
    whole = rf"({re.escape(number)}{suffix})"
    forms = (
        ("the accounting log", re.compile(rf"[^;]*;E;{whole};(.*)")),
        ("the server's log", re.compile(rf"(?:[^;]*;){{3}}Job;{whole};(Exit_status=.*)")),
    )
    start = re.compile(rf"[^;]*;S;{whole};|(?:[^;]*;){{3}}Job;{whole};Job Run at request of ")
    deadline = time.monotonic() + (settings.timeout if settings.pbs_log_dir else GLANCE_SECONDS)
    for paths in _days(settings):
        started = False
        for path in paths:
            found = None
            for line in _lines_with(f";{number}".encode(), path, deadline):
                if start.match(line):
                    found, started = None, True
                for source, form in forms:
                    if (match := form.fullmatch(line)) and not _DAMAGE.search(line):
                        found = Ended(_record(match[1], match[2]), source)
            if found or time.monotonic() > deadline:
                return found
        # Any earlier end is that of another run.
        if started:
            break
    return None


def _days(settings: Settings) -> list[list[Path]]:
    server = server_folder(settings)
    files = [*log_files(server, []), *log_files(accounting_folder(server), [])]
    files.sort(key=lambda file: file[0])
    days = groupby(reversed(files), key=lambda file: file[0])
    return [[Path(path) for _, path in day] for _, day in days]


def _lines_with(needle: bytes, path: Path, deadline: float) -> Iterator[str]:
    with contextlib.suppress(OSError, EOFError, zlib.error, lzma.LZMAError):
        if not path.is_file():
            return
        with _OPENERS.get(path.suffix, open)(path, "rb") as file:
            while time.monotonic() <= deadline and (block := file.read(_BLOCK)):
                block += file.readline(_LONGEST_LINE)
                # A line that was cut short could give part of a figure.
                lines = block.split(b"\n")[:-1] if needle in block else ()
                yield from (one.decode(errors="replace").strip() for one in lines if needle in one)


def _record(job_id: str, text: str) -> Record:
    # A user's own text comes after `user` and `group`, and before all else that is kept.
    found: dict[str, str] = {}
    for key, value in _PAIR.findall(text):
        if key in _RENAMED:
            found.setdefault(_RENAMED[key], value)
        elif _KEPT.fullmatch(key.lower()):
            found[key.lower()] = value
    return Record(job_id, list(found.items()))
