"""Reading what an earlier run printed."""

from __future__ import annotations

import codecs
import re
import sys
from typing import NamedTuple

from padbpy.errors import PadbError
from padbpy.views.layout import JOB_HEADING

_LARGEST = 1 << 30
_LINE = re.compile(r"([0-9]{1,12}):(.*)", re.DOTALL)


class SavedJob(NamedTuple):
    heading: str | None
    ranks: dict[int, list[str]]  # in rank order


class SavedText(NamedTuple):
    jobs: list[SavedJob]
    strays: list[int]  # the numbers of lines that belong to no rank


def read(path: str) -> str:
    """`-` is standard input."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            chunks, size = [], 0
            while chunk := file.read(1 << 20):
                chunks.append(chunk)
                size += len(chunk)
                if size > _LARGEST:
                    raise OSError(0, "it is larger than 1 GB")
    except OSError as error:
        raise PadbError(
            f"cannot read {path}: {error.strerror}", remedy="give -i a file, or - for its input"
        ) from None
    data = b"".join(chunks)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return data.decode("utf-8-sig", "backslashreplace")


def parse(text: str) -> SavedText:
    """`RANK:line` text, of one job or of several under their headings."""
    jobs, strays = [SavedJob(None, {})], []
    for number, line in enumerate(re.split(r"\r?\n" if "\n" in text else r"\r", text), 1):
        if match := _LINE.match(line):
            jobs[-1].ranks.setdefault(int(match[1]), []).append(match[2])
        elif line.startswith(JOB_HEADING):
            jobs.append(SavedJob(line, {}))
        elif line.strip():
            strays.append(number)
    ordered = [SavedJob(job.heading, dict(sorted(job.ranks.items()))) for job in jobs if job.ranks]
    return SavedText(ordered, strays)
