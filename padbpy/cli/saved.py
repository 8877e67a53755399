"""Reading the RANK:line text that an earlier run printed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from padbpy.model.text import Data, Name
from padbpy.views.layout import JOB_HEADING

_LINE = re.compile(r"([0-9]{1,12}):(.*)", re.DOTALL)


@dataclass(frozen=True)
class SavedJob:
    heading: Name | None
    ranks: dict[int, list[Data]]  # in rank order


class SavedText(NamedTuple):
    jobs: list[SavedJob]
    strays: list[int]  # the numbers of lines that belong to no rank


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
