"""The RANK:line text that an earlier run printed, read and laid out again."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from padbpy.config.settings import Settings
from padbpy.features.mode import layout_of
from padbpy.features.request import Request
from padbpy.model.stack import Frame, Thread
from padbpy.model.text import Data, Name
from padbpy.report.document import SCHEMA
from padbpy.report.padb import stacks
from padbpy.report.padb.layout import JOB_HEADING, lay_out
from padbpy.stacks import Branch, LikeThreads, merge

_LINE = re.compile(r"([0-9]{1,12}):(.*)", re.DOTALL)
_FRAME = re.compile(r"(\S.*?)\(\) at ")


@dataclass(frozen=True)
class SavedJob:
    heading: Name | None
    ranks: dict[int, list[Data]]  # in rank order

    def only(self, wanted: Sequence[range] | None) -> SavedJob:
        if wanted is None:
            return self
        ranks = {n: lines for n, lines in self.ranks.items() if any(n in span for span in wanted)}
        return SavedJob(self.heading, ranks)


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


def view(job: SavedJob, request: Request) -> Iterator[str]:
    ranks, settings = job.ranks, request.settings
    if "stack_trace" in request.given:
        ranks = {rank: stripped(lines, settings) for rank, lines in ranks.items()}
    if request.json:
        listed = [{"rank": rank, "lines": lines} for rank, lines in ranks.items()]
        yield json.dumps({"schema": SCHEMA, "heading": job.heading, "ranks": listed})
        return
    yield from ("", job.heading, "") if job.heading else ()
    if request.tree:
        yield from as_tree(ranks, settings)
    else:
        yield from lay_out(ranks.items(), layout_of(request))


def stripped(lines: Sequence[str], settings: Settings) -> list[str]:
    """Without the frames that -x would hide. Each thread is taken by itself."""
    shown: list[str] = []
    frames: list[Frame] = []
    own: dict[int, list[str]] = {}  # by a frame's identity: its line, and its variables' lines

    def end_thread() -> None:
        shown.extend(line for f in stacks.trimmed(tuple(frames), settings) for line in own[id(f)])
        frames.clear()

    for line in lines:
        if match := _FRAME.match(line):
            frames.append(Frame(match[1], None, None, None, signal=match[1].startswith("<signal")))
            own[id(frames[-1])] = [line]
        elif frames and line.startswith(" "):
            own[id(frames[-1])].append(line)
        else:
            end_thread()
            shown.append(line)
    end_thread()
    return shown


def as_tree(ranks: Mapping[int, Sequence[str]], settings: Settings) -> Iterator[str]:
    alike: dict[tuple[str, ...], list[int]] = {}
    for rank, lines in ranks.items():
        alike.setdefault(tuple(lines), []).append(rank)
    threads = (
        LikeThreads(Thread(0, tuple(Frame(line, None, None, None) for line in key[::-1])), numbers)
        for key, numbers in alike.items()
    )

    def describe(branch: Branch) -> tuple[list[str], list[str]]:
        return [(branch.frame and branch.frame.function) or ""], []

    return stacks.draw(merge(threads), len(ranks), settings, describe)
