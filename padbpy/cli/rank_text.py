"""RANK:line text, as -x and -Q print it and as users paste it: reading it, and showing it again."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from padbpy.config.settings import Settings
from padbpy.features.mode import layout_of
from padbpy.features.request import Request
from padbpy.lazy import dataclass
from padbpy.model.stack import Frame, Thread
from padbpy.model.text import Data, Name
from padbpy.report import SCHEMA
from padbpy.report.padb import JOB_HEADING, lay_out, stacks
from padbpy.stacks import Branch, LikeThreads, merge

_LINE = re.compile(r"([0-9]{1,12}):(.*)", re.DOTALL)
# A shell's prompt, and what was typed at it.
_PROMPT = re.compile(
    r"""(?:\([^()]*\)\ ?)*                          # conda's or a venv's name
    (?: (?:[0-9]{1,2}(?::[0-9]{2}){1,2}\ )?         # the time, and me@host:~/run
        [\w.-]+@[\w.-]+(?:[: ].{0,200}?)?
      | \[[^"\]]{0,200}\][^"]{0,200}?               # [me@host run]
      | (?![0-9])[^\s"]{0,200}?                     # host, bash-5.2, ~/run, or nothing
    )\ ?[$#%>\u276f](?:\s+(?P<command>.*))?""",
    re.VERBOSE,
)
_RUNS_PADB = re.compile(r"\bpadb(?:py)?\s")
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\n]*\x07)")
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


def parse_text(text: str) -> tuple[list[SavedJob], list[int]]:
    """The jobs in RANK:line text, and the numbers of the lines that belong to no rank or prompt."""
    jobs, strays = [SavedJob(None, {})], []
    runs: set[str | None] = {None}  # the prompts at which padbpy was run, which head their output
    for number, line in enumerate(_lines(text), 1):
        if prompt := prompt_in(line):
            if _RUNS_PADB.search(prompt["command"] or ""):
                jobs.append(SavedJob(prompt[0], {}))
                runs.add(prompt[0])
        elif match := _LINE.match(line):
            jobs[-1].ranks.setdefault(int(match[1]), []).append(match[2])
        elif line.startswith(JOB_HEADING):
            jobs.append(SavedJob(line, {}))
        elif line.strip():
            strays.append(number)
    ordered = [SavedJob(job.heading, dict(sorted(job.ranks.items()))) for job in jobs if job.ranks]
    if len(ordered) == 1 and ordered[0].heading in runs:
        return [SavedJob(None, ordered[0].ranks)], strays
    return ordered, strays


def _lines(text: str) -> list[str]:
    """Less any margin that a mail or a ticket gave them all."""
    lines = re.split(r"\r?\n" if "\n" in text else r"\r", text)
    if all(line[:1] in " \t" for line in lines):
        return textwrap.dedent("\n".join(lines)).split("\n")
    return lines


def prompt_in(line: str) -> re.Match[str] | None:
    return _PROMPT.fullmatch(_ESCAPE.sub("", line).strip())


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
