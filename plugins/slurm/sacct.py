"""Asking sacct, and reading Slurm's durations, sizes and times."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from datetime import datetime

from padbpy.errors import SchedulerError
from padbpy.rmgr import Output, ResourceManager

from ..common.errors import failed
from .client import is_usable, query_environ

_DURATION = re.compile(
    r"(?:(?:(\d{1,9})-)?(\d{1,9}):)?(\d{1,9}):(\d\d(?:\.\d{1,9})?)",
    re.ASCII,
)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([KMGTP]?)", re.ASCII)
_OFF = re.compile(r"accounting storage is disabled|not running a supported accounting", re.I)
_DOWN = re.compile(r"talking to the database|persist(ent)?[ _]conn|slurmdbd|PersistInit", re.I)


class NoAccounting(SchedulerError):
    """Slurm keeps no record of past jobs here, or cannot reach it just now."""


def rows(manager: ResourceManager, fields: Sequence[str], *flags: str) -> list[dict[str, str]]:
    """sacct's rows for flags such as `-X`, `-j`, `12`, each by the names in `fields`.

    A field that this version of sacct lacks is empty. Times are for `epoch`, sizes for `size`.
    """
    if not is_usable("sacct"):
        raise NoAccounting(
            "Slurm's accounting cannot be read here, as there is no sacct",
            remedy="put sacct on PATH, or try on a login node",
        )
    # sacct quotes nothing, but no name can hold a delimiter that was chosen after it.
    delimiter = f"|{os.urandom(6).hex()}|"
    # Unless told otherwise, it cuts an array's list of indices short.
    environ = {**query_environ(), "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    asked = list(dict.fromkeys(["JobID", *fields]))
    while True:
        form = ("-n", "-P", "--noconvert", f"--delimiter={delimiter}", "-o", ",".join(asked))
        output = manager.run("sacct", *form, *flags, environ=environ)
        lacking = re.search(r'Invalid field requested: "(\w+)"', output.stderr)
        if not lacking or lacking[1] not in asked[1:]:
            break
        asked.remove(lacking[1])
    table = _split(output.stdout, delimiter, len(asked))
    if output.status or not table:
        _refuse(output)
    return [{**dict.fromkeys(fields, ""), **dict(zip(asked, cells))} for cells in table]


def _split(text: str, delimiter: str, width: int) -> list[list[str]]:
    if delimiter not in text:
        # A site's wrapper can drop the option.
        lines = (line.split("|") for line in text.split("\n") if line[:1].isdigit())
        return [cells for cells in lines if len(cells) == width]
    first, *rest = text.split(delimiter)
    job_id, table = first.rpartition("\n")[2], []
    for start in range(0, len(rest) - width + 2, width - 1):
        *cells, last = rest[start : start + width - 1]
        # The next row starts after the last newline, as an id holds none.
        last, ended, following = last.rpartition("\n")
        table.append([job_id, *cells, last if ended else following])
        job_id = following
    return table


def _refuse(output: Output) -> None:
    """sacct can fail and still exit with 0."""
    said = output.stderr + output.stdout
    if _OFF.search(said):
        raise NoAccounting(
            "Slurm's accounting is turned off on this cluster",
            remedy="an administrator can turn it on, with slurmdbd and AccountingStorageType",
        )
    if _DOWN.search(said):
        raise NoAccounting(
            "Slurm's accounting database (slurmdbd) does not answer",
            remedy="try again later, or tell an administrator that sacct fails",
        )
    if output.status:
        raise failed("sacct", output, "sacct")


def exact_seconds(text: str) -> float | None:
    """[[days-]hours:]minutes:seconds[.fraction]. None for UNLIMITED, INVALID and the like."""
    match = _DURATION.fullmatch(text.strip())
    if not match:
        return None
    days, hours, minutes = (int(part or 0) for part in match.groups()[:3])
    return ((days * 24 + hours) * 60 + minutes) * 60 + float(match[4])


def seconds(text: str) -> int | None:
    exact = exact_seconds(text)
    return None if exact is None else int(exact)


def size(text: str, unit: str = "") -> int | None:
    """Bytes, from such as 1234K or 1.50G. `unit` is that of a bare number, such as M."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        return None
    return int(float(match[1]) * (1 << 10 * " KMGTP".index(match[2] or unit or " ")))


def epoch(text: str) -> int | None:
    """Seconds since 1970, from those or from a local time. None for Unknown and None."""
    text = text.strip()
    if re.fullmatch(r"[0-9]{1,11}", text):
        return int(text) or None
    try:
        return int(datetime.strptime(text, "%Y-%m-%dT%H:%M:%S").timestamp())
    except (ValueError, OverflowError, OSError):
        return None


def indices(job_id: str) -> list[range]:
    """The elements that share a record such as 12_[3-9:2,20%4], as they have not started."""
    match = re.fullmatch(r"[0-9]+_\[([0-9,:-]+)(?:%[0-9]+)?\]", job_id)
    terms = re.findall(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", match[1]) if match else []
    return [range(int(low), int(high or low) + 1, int(by or 1) or 1) for low, high, by in terms]


def holds(shared_id: str, element_id: str) -> bool:
    """Whether a record such as 12_[3-9] stands for an element such as 12_4."""
    array, _, index = element_id.partition("_")
    if not index.isdecimal() or not shared_id.startswith(f"{array}_"):
        return False
    return any(int(index) in span for span in indices(shared_id))


def tres(text: str) -> dict[str, str]:
    """Such as cpu=4,mem=8G,gres/gpu=1."""
    return {name: value for name, _, value in (t.partition("=") for t in text.split(",")) if value}
