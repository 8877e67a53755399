"""A sweep as a table with a total, and as JSON."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from padbpy.model.job import Missing
from padbpy.model.ranges import fold
from padbpy.model.sweep import Bound, Sweep, SweptJob
from padbpy.model.text import REDACTED
from padbpy.protocol.codec import encode
from padbpy.text import words
from padbpy.text.layout import cut, table
from padbpy.text.terminal import Prose, Styled, printable

_LONGEST_NAME = 20
_LONGEST_SUSPECTS = 16
_LEAST_LAST = 40
_MOST_GAPS = 6
_MOST_IDS = 8
_NUMBERS = ("FOR", "CPUS", "CORE-HOURS")
_COLOURS = {"hung": "bold red", "slow": "yellow", "progressing": "green", "unknown": "magenta"}
_MARKS: dict[Bound | None, str] = {"at least": ">=", "about": "~", "at most": "<=", None: ""}
_LEGENDS = {
    "about": "~ is the time since the job last wrote output: it may have worked for some of that.",
    "at most": "<= is the program's age: nothing shows when it stopped getting anywhere.",
}
_KEYS = (
    *("place", "cpus", "hung_seconds", "wasted_core_hours", "bound"),
    *("unproven", "unjudged", "launches", "missing"),
)
_IN_THE_TOTAL = {"no ranks": "with no ranks", "own": "that runs padbpy"}


def lines(sweep: Sweep, width: int) -> Iterator[str]:
    if sweep.jobs:
        yield from (*_table(sweep.jobs, width), "")
    yield Prose(_total(sweep))
    if hung := [line for line in sweep.jobs if line.verdict == "hung"]:
        yield from _waste(hung)
        yield Prose("To look closer: ", (f"padbpy {shlex.quote(hung[0].job.id)}", "bold"))
    yield from caveats(sweep)


def caveats(sweep: Sweep) -> Iterator[str]:
    """What is missing, with each reason once, and the notes."""
    for gap in sweep.missing[:_MOST_GAPS]:
        yield from _gap("", gap)
    alike: dict[Missing, dict[str, None]] = defaultdict(dict)
    for line in sweep.jobs:
        # That a rank has died is a finding, and the table has it.
        for gap in [gap for gap in line.missing if not (gap.gone and line.suspects)][:1]:
            alike[Missing(gap.host, None, gap.reason, gap.remedy, gap.part)][line.job.id] = None
    for gap, jobs in list(alike.items())[:_MOST_GAPS]:
        ids = ", ".join(list(jobs)[:_MOST_IDS])
        ids += f" and {len(jobs) - _MOST_IDS:,} more" if len(jobs) > _MOST_IDS else ""
        part, host = f"{gap.part} of " if gap.part else "", f" on {gap.host}" if gap.host else ""
        yield from _gap(f"{part}{'jobs' if len(jobs) > 1 else 'job'} {ids}{host}: ", gap)
    if more := len(sweep.missing[_MOST_GAPS:]) + max(0, len(alike) - _MOST_GAPS):
        yield f"And {more:,} more; --save keeps them all."
    for note in sweep.notes:
        yield Prose(f"Note: {note.text}.")
        yield from map(Prose, words.remedy_lines(note.remedy))


def _gap(what: str, gap: Missing) -> Iterator[str]:
    yield Prose(("MISSING:", "bold yellow"), f" {what}{gap.reason}")
    yield from map(Prose, words.remedy_lines(gap.remedy))


def _table(jobs: Sequence[SweptJob], width: int) -> Iterator[str]:
    rows = list(map(_cells, jobs))
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    if len({line.job.owner for line in jobs}) == 1 and "OWNER" in headings:
        headings.remove("OWNER")
    cells = [headings, *([row[heading] or "-" for heading in headings] for row in rows)]
    room = width - sum(max(map(len, column)) + 2 for column in list(zip(*cells))[:-1])
    for row in cells if headings[-1] == "PLACE" else ():
        row[-1] = cut(row[-1], max(room, _LEAST_LAST), fit=True)
    align = "".join(">" if heading in _NUMBERS else "<" for heading in headings)
    return table(cells, align, join=Styled.joined)


def _cells(line: SweptJob) -> dict[str, str]:
    word, hung = _word(line), line.verdict == "hung"
    mark = _MARKS[line.bound]
    lasted = f">={words.duration(line.seconds)}" if line.seconds and word == "slow" else ""
    if hung:
        lasted = mark + words.duration(line.hung_seconds) if line.hung_seconds else "?"
    wasted = mark + _hours(line.wasted_core_hours) if line.wasted_core_hours else "?" * hung
    suspects = cut(fold(line.suspects), _LONGEST_SUSPECTS, at=",")
    return {
        "JOB": printable(line.job.id),
        "OWNER": printable(line.job.owner or ""),
        "NAME": cut(printable(line.job.name or ""), _LONGEST_NAME, fit=True),
        "VERDICT": Styled((word.upper(), _COLOURS.get(word, ""))),
        "FOR": lasted,
        "CPUS": "" if line.cpus is None else f"{line.cpus:,}",
        "CORE-HOURS": wasted,
        "SUSPECTS": suspects and f"[{suspects}]",
        "PLACE": printable(_place(line)),
    }


def _word(line: SweptJob) -> str:
    return line.verdict if line.unjudged in (None, "failed") else str(line.unjudged)


def _place(line: SweptJob) -> str:
    """With what the other columns cannot say."""
    remarks = []
    if line.unjudged == "failed":
        remarks.append("it could not be read: see below")
    elif line.verdict == "unknown" or (line.verdict != "progressing" and not line.place):
        remarks.append("looks hung, but not proven" if line.unproven else line.heading)
    if (count := line.launches.count(line.verdict)) < len(line.launches):
        remarks.append(f"{count:,} of {len(line.launches):,} launches")
    return " ".join(filter(None, (line.place, f"({'; '.join(remarks)})" if remarks else "")))


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"


def _total(sweep: Sweep) -> str:
    counts = Counter(map(_word, sweep.jobs))
    owners = {line.job.owner for line in sweep.jobs}
    user = sweep.user or (min(owners, key=str) if len(owners) == 1 else None)
    whose = f" of {user}" if user else f" of {len(owners):,} users" if len(owners) > 1 else ""
    if counts:
        kinds = (f"{count:,} {_IN_THE_TOTAL.get(word, word)}" for word, count in counts.items())
        text = f"{words.count(len(sweep.jobs), 'job')}{whose}: {', '.join(kinds)}."
    else:
        text = f"No running jobs{whose}{' were looked at' * bool(sweep.missing)}."
    waiting = {"pending": sweep.pending, "suspended": sweep.suspended}
    others = " and ".join(f"{count:,} {state}" for state, count in waiting.items() if count)
    return text + (f" In the queue: {others}." if others else "")


def _waste(hung: Sequence[SweptJob]) -> Iterator[str]:
    bounds = {line.bound for line in hung}
    if hours := sum(line.wasted_core_hours or 0 for line in hung):
        known = bounds - {None}
        bound = min(map(str, known)) if len(known) == 1 else "about"
        rest = ", and more that is not known" if None in bounds else ""
        yield Prose(f"Wasted so far: {bound} {_hours(hours)} core-hours{rest}.")
    yield from (Prose(f"  {text}") for bound, text in _LEGENDS.items() if bound in bounds)


def documents(sweep: Sweep) -> Iterator[dict[str, Any]]:
    for line in sweep.jobs:
        summary = f"{words.sentence(line.heading)}." if line.summary == REDACTED else line.summary
        diagnosis = {
            "verdict": line.verdict,
            "suspects": line.suspects,
            "summary": summary,
            "permanent": line.permanent,
            "seconds": line.seconds,
            "stragglers": None,  # a sweep samples no ranks
        }
        rest = {key: encode(getattr(line, key)) for key in _KEYS}
        yield {"job": encode(line.job), "diagnosis": diagnosis, **rest}
