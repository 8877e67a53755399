"""The whole page: its launches, and the style and script that it carries with it."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from importlib import resources

from padbpy import __version__, runtimes, stacks
from padbpy.collect import exits
from padbpy.config.settings import Settings
from padbpy.features import current_command
from padbpy.features.jobs import info
from padbpy.features.usage import finished, running
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.job import Part
from padbpy.model.snapshot import Snapshot
from padbpy.page import drawing, graph, markup, profile, ranks, sets
from padbpy.page.markup import text
from padbpy.page.ranks import Mark, Places
from padbpy.report import ended, outside, overview, queues, symbols, tree, verdict
from padbpy.report import profile as profile_report
from padbpy.text import words
from padbpy.verdict.graph import WaitGraph
from padbpy.verdict.rules import diagnose
from padbpy.verdict.states import RankStates

_SHOWN: tuple[Part, ...] = ("stacks", "queues", "variables", "usage")
_TEXT_ONLY: dict[Part, str] = {
    "process": "the processes' details",
    "output": "a command's output",
    "tids": "the lists of threads",
    "values": "the printed values",
}
_NO_VERDICT = "NO VERDICT"
_LOOK_CLOSER = "To look closer: "
_STACK_TOOLS = """<div class="tools"><input type="search" class="search" aria-label="Search the
stacks" placeholder="Search functions, files, source"><button class="fold">Fold all</button>
<button class="unfold">Unfold all</button></div>"""
_RANK_PANEL = """<aside class="card rank scripted" aria-label="The chosen rank"><header>
<h2>Rank</h2><form class="tools"><input class="number" inputmode="numeric" autocomplete="off"
aria-label="Rank to show" size="7"><button>Show</button></form></header>
<p class="status" role="status"></p><div class="detail" tabindex="0"></div></aside>"""
_FLAME_TOOLS = """<div class="tools"><input type="search" class="search" aria-label="Search the
flame graph" placeholder="Search functions and files">
<button class="reset">Zoom out</button></div>"""
_FLAME = """<div class="tools views" role="group" aria-label="Whose time"></div>
<p class="status" role="status"></p><div class="bars" role="tree" aria-label="Flame graph"></div>
<div class="tip" role="tooltip" hidden></div><p class="caption"><span><b class="work"></b>the
program's work</span><span><b class="library"></b>a library's</span><span><b
class="wait"></b>waiting for other ranks</span><span>A function is under its caller, and as wide
as its share of the time. Click to zoom.</span></p>"""
_SET_BAR = """<section class="card picked" aria-label="The picked ranks" hidden><header>
<p class="title" role="status"></p><div class="tools"><button class="previous"
aria-label="Previous rank">&lsaquo;</button><button class="current"></button><button class="next"
aria-label="Next rank">&rsaquo;</button><button class="locate">Map</button><button class="expand"
aria-expanded="false">Expand</button><button class="copy">Copy</button>
<button class="clear">Close</button></div></header>
<div class="numbers" tabindex="0"></div><div class="hosts quiet" tabindex="0"></div></section>"""
_SCRIPTS = ("common", "sets", "picture", "map", "tree", "flame", "rank", "main")
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 9 9'%3E"
    "%3Cpath fill='%2369a7e8' d='M0 0h4v4H0zM5 0h4v4H5zM0 5h4v4H0z'/%3E"
    "%3Cpath fill='%23d33' d='M5 5h4v4H5z'/%3E%3C/svg%3E"
)


class _LaunchPage:
    def __init__(self, snapshot: Snapshot, settings: Settings, name: str, *, several: bool) -> None:
        self._snapshot, self._settings, self.name = snapshot, settings, name
        self._graph = WaitGraph(RankStates(snapshot)) if "progress" in snapshot.collected else None
        self._diagnosis = diagnose(snapshot, self._graph) if self._graph else None
        self.verdict = self._diagnosis.verdict if self._diagnosis else "none"
        self.word = self._diagnosis.verdict.upper() if self._diagnosis else _NO_VERDICT
        self._ending = exits.ending(snapshot)
        if self._ending:
            self.word = ended.WORD
        stragglers = self._diagnosis.stragglers if self._diagnosis else None
        self._profile = None
        if "profile" in snapshot.collected and not self._diagnosis:
            self._profile = profile_report.Findings(snapshot)
            self.word = self._profile.heading[0].rstrip(":")
            if balance := self._profile.balance:
                stragglers = balance.numbers
                self.verdict = "slow" if stragglers else "progressing"
                self.verdict = "unknown" if self._profile.likely else self.verdict
        self._marks = ranks.marks(self._diagnosis, stragglers or ())
        job = snapshot.job
        self.title = f"Job {job.id}" + (f' "{job.name}"' if job.name else "")
        self.headline = f"{self.title} ({job.rmgr}), {job.state}"
        if snapshot.table or snapshot.launch:
            self.headline = overview.headline(snapshot, several=several)

    def html(self, date: str) -> Iterator[str]:
        snapshot = self._snapshot
        yield f'<article id="{self.name}" class="{self.verdict}"><h1>{text(self.headline)}</h1>'
        yield f'<p class="about quiet">{text(" ".join(_about(snapshot, date)))}</p>'
        suspects = self._diagnosis.suspects if self._diagnosis else ()
        places = (
            profile.Bands(snapshot, self._profile) if self._profile else Places(snapshot, suspects)
        )
        with sets.noted() as whole:
            every = ranks.Stacks(snapshot, self._settings)
            parts = ['<section class="card verdict" aria-label="Verdict">']
            parts += (*self._verdict(), *self._caveats(), "</section>")
            parts += self._ranks(places, every) if places.of else ()
            parts += self._texts()
            tables = self._tables(places, every) if places.of else None
        yield from parts
        if tables:
            yield _SET_BAR + markup.data({**tables, "sets": whole})
        yield "</article>"

    def _verdict(self) -> Iterator[str]:
        lines = [f"{_NO_VERDICT}: the ranks were not watched"]
        lines.append("padbpy --full-report watches a running job.")
        if self._diagnosis:
            lines = list(verdict.lines(self._snapshot, self._diagnosis))
        elif self._profile:
            lines = [f"{self.word}: {self._profile.heading[1]}", *self._profile.sentences()]
        elif self._ending:
            lines = list(ended.lines(self._ending))
        word, _, heading = lines[0].partition(": ")
        heading = f'<span class="prose">{text(words.sentence(heading))}</span>'
        yield f'<h2><span class="word">{text(word)}</span> {heading}</h2>'
        for line in map(str.strip, lines[1:]):
            if line.startswith(_LOOK_CLOSER):
                yield f"<p>{_LOOK_CLOSER}<code>{text(line[len(_LOOK_CLOSER) :])}</code></p>"
            else:
                yield f'<p class="prose">{text(line)}</p>'
        if self._diagnosis and (lines := outside.last_lines(self._snapshot, self._diagnosis)):
            quoted = "\n".join(map(text, lines))
            yield f'<p class="quiet">Last lines of output</p><pre tabindex="0">{quoted}</pre>'

    def _caveats(self) -> Iterator[str]:
        snapshot = self._snapshot
        if lines := list(overview.caveats(ended.without_consequences(snapshot), self._diagnosis)):
            yield '<div class="caveats">'
            for line in lines:
                kind = "more" if line[:1] == " " else "lack" if line[:7] == "MISSING" else "note"
                yield f'<p class="prose {kind}">{text(line.strip())}</p>'
            yield "</div>"
        if self._profile:
            return
        held = (*snapshot.collected, "usage") if snapshot.account else snapshot.collected
        absent: list[str] = [part for part in _SHOWN if part not in held]
        if "stacks" in snapshot.collected and not snapshot.sources:
            absent.append("source lines")
        said = [f"Not collected: {', '.join(absent)}."] if absent else []
        if left := [name for part, name in _TEXT_ONLY.items() if part in snapshot.collected]:
            said.append(f"Only the text report shows {' and '.join(left)}.")
        if said:
            yield f'<p class="quiet">{text(" ".join(said))}</p>'

    def _ranks(self, places: Places, every: ranks.Stacks) -> Iterator[str]:
        if self._profile and self._profile.profile.stacks:
            yield from _card("flame scripted", "Where the time goes", [_FLAME], _FLAME_TOOLS)
        yield '<div class="columns"><div>'
        title = "Each rank's share of waiting, by node" if self._profile else "Ranks by node"
        yield from _card("map", title, _map(places, self._marks))
        if self._profile:
            yield from self._profile_sections()
        else:
            yield from _card("waits", "Who waits for whom", self._waits(self._diagnosis, places))
        yield from self._stacks(every)
        yield from self._sections()
        yield f"</div>{_RANK_PANEL}</div>"

    def _profile_sections(self) -> Iterator[str]:
        """Those of the text report. Its tree stands in for a flame graph."""
        if self._profile and (found := list(profile_report.sections(self._profile))):
            table, merged = found
            yield from _quoted(*table)
            yield from ("<noscript>", *_quoted(*merged), "</noscript>")

    def _stacks(self, every: ranks.Stacks) -> Iterator[str]:
        snapshot = self._snapshot
        if any(snapshot.stacks):
            body = '<p class="status" role="status"></p><div class="rows" role="tree"'
            body += ' aria-label="Merged stacks"></div>'
            advice = (
                ()
                if self.verdict == "progressing"
                else symbols.advice(snapshot, every.threads.main)
            )
            body += "".join(f'<p class="prose quiet">{text(line)}</p>' for line in advice)
            title = "Stacks, at one moment" if self._profile else "Stacks"
            yield from _card("stacks scripted", title, [body], _STACK_TOOLS)
        elif not self._profile:
            why = "could be read" if "stacks" in snapshot.collected else "were collected"
            yield from _card("", "Stacks", [f'<p class="quiet">No stacks {why}.</p>'])

    def _tables(self, places: Places, every: ranks.Stacks) -> dict[str, object]:
        findings = self._diagnosis.findings if self._diagnosis else ()
        named = [rank for finding in findings for rank in finding.suspects]
        named += (rank for mark in self._marks for rank in mark.ranks)
        return {
            **(profile.tables(self._profile, list(places.of)) if self._profile else {}),
            **ranks.tables(self._snapshot, places, every),
            **every.tables(),
            "marks": [(*mark[:3], words.rank_set(mark.ranks)) for mark in self._marks],
            "first": next((rank for rank in named if rank in places.of), next(iter(places.of))),
        }

    def _waits(self, diagnosis: Diagnosis | None, places: Places) -> Iterator[str]:
        if not self._graph or not diagnosis or diagnosis.doubt == "suspended":
            why = "the job is suspended" if diagnosis else "the ranks were not watched"
            why = "the program has ended" if self._ending else why
            yield f'<p class="quiet">Unknown: {why}.</p>'
            return
        merged = graph.merged(self._graph, diagnosis, places)
        if merged.boxes:
            word = next((mark.word for mark in self._marks if mark.name == "suspect"), "")
            yield from drawing.Figure(merged, places, self._graph.states.ranks, word).html(
                self.name
            )
        if not merged.arrows:
            yield '<p class="quiet">No rank was seen to be held up by another.</p>'

    def _sections(self) -> Iterator[str]:
        """The rest of the full report, as it is printed."""
        snapshot = self._snapshot
        if self._diagnosis and snapshot.table:
            children = outside.children(snapshot, self._settings.stack_strip_below)
            if (root := stacks.merge(children, fold=True)).children:
                yield from _quoted("Children that ranks wait for", tree.lines(root, self._settings))
            lines = queues.section(snapshot.table, self._diagnosis)
            yield from _quoted(queues.title(snapshot.table.of_each_library), lines, "wrapped")

    def _texts(self) -> Iterator[str]:
        """What other modes print, as they print it."""
        snapshot = self._snapshot
        for title, held, view in (
            ("Usage", snapshot.usage, running.lines),
            ("Usage", snapshot.account, finished.lines),
            ("The job", snapshot.details, info.lines),
            ("Commands", snapshot.commands, current_command.lines),
        ):
            if held is not None:
                yield from _quoted(title, view(snapshot))


def _about(snapshot: Snapshot, date: str) -> Iterator[str]:
    yield f"Seen {date}."
    if snapshot.job.owner:
        yield f"Owner: {snapshot.job.owner}."
    named = {rank.queues.library for rank in snapshot.table.examples if rank.queues} - {None}
    # Only the queues' readers know a library's name and version. A stack has its file.
    frames = (frame for stack in snapshot.stacks for frame in stack or ())
    files = {frame.library for frame in frames if runtimes.entry_name(frame.function)}
    if snapshot.table:
        known = sorted(filter(None, named or filter(runtimes.is_parallel, files)))
        yield f"Library: {', '.join(known) or 'unknown'}."


def _quoted(title: str, lines: Iterable[str], kind: str = "") -> Iterator[str]:
    body = "\n".join(map(text, lines))
    return _card(kind, text(title), [f'<pre class="prose" tabindex="0">{body}</pre>'])


def _card(kind: str, title: str, body: Iterable[str], tools: str = "") -> Iterator[str]:
    yield f'<section class="card {kind}"><header><h2>{title}</h2>{tools}</header>'
    yield from body
    yield "</section>"


def _map(places: Places, marks: Sequence[Mark]) -> Iterator[str]:
    yield '<div class="legend">'
    for key in places.keys:
        yield _entry(key.colour, key.letter, key.label, key.ranks)
    for mark in marks:
        yield _entry(mark.name, "", mark.word + "s" * (len(mark.ranks) > 1), mark.ranks)
    yield '</div><div class="nodes scripted"></div>'


def _entry(chip: str, letter: str, label: str, members: Collection[int]) -> str:
    which = words.rank_set(members) if len(members) <= 9 else ""
    if not 0 < len(which) <= 24:
        which = words.count(len(members), "rank")
    return (
        f'<button aria-pressed="false" title="Show these ranks"><span class="chip {chip}">'
        f'{text(letter)}</span><span class="label">{text(label)}</span>'
        f'<span class="quiet">{which}</span></button>'
    )


def render(snapshots: Sequence[Snapshot], settings: Settings, time: str | None = None) -> str:
    """One page for all the snapshots, in ASCII. It needs no other file and makes no request.

    `time` is that of the data, in ISO 8601, if it is not new.
    """
    ids = Counter(snapshot.job.id for snapshot in snapshots)
    launches = [
        _LaunchPage(snapshot, settings, f"launch-{number}", several=ids[snapshot.job.id] > 1)
        for number, snapshot in enumerate(snapshots, 1)
    ]
    return "\n".join(_document(launches, _date(time))) + "\n"


def _date(time: str | None) -> str:
    try:
        when = datetime.now(timezone.utc) if time is None else datetime.fromisoformat(time)
    except ValueError:
        return "at an unknown time"
    return f"on {when.isoformat(' ', 'seconds')[:19]} {when.tzname() or ''}".strip()


def _document(launches: list[_LaunchPage], date: str) -> Iterator[str]:
    style, script = _asset("page.css"), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    title = words.count(len(launches), "report")
    if len(launches) == 1:
        (only,) = launches
        title = only.title if only.word == _NO_VERDICT else f"{only.word}: {only.title}"
    yield '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f'<title>{text(title)} - padbpy</title><link rel="icon" href="{_ICON}">'
    yield f"<style>{style}</style></head><body><main>"
    if len(launches) > 1:
        yield '<nav class="card" aria-label="Reports">'
        for page in launches:
            word = f'<span class="word">{page.word}</span>'
            yield f'<a class="{page.verdict}" href="#{page.name}">{word} {text(page.headline)}</a>'
        yield "</nav>"
    for page in launches:
        yield from page.html(date)
    if not launches:
        yield "<h1>No job was seen.</h1>"
    yield '<noscript><p class="card">The map, stacks and ranks need JavaScript.</p></noscript>'
    yield f"</main><footer>Made by padbpy {__version__}</footer>"
    yield f"<script>{script}</script></body></html>"


def _asset(name: str) -> str:
    return resources.files("padbpy.page").joinpath(name).read_text(encoding="ascii")


def _digest(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
