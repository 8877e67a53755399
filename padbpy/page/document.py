"""The whole page: its launches, and the style and script that it carries with it."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from importlib import resources

from padbpy import __version__
from padbpy.collect import exits
from padbpy.config.settings import Settings
from padbpy.features import current_command
from padbpy.features.jobs import info
from padbpy.features.usage import finished, running
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.job import Part
from padbpy.model.snapshot import Snapshot
from padbpy.page import graph, markup, ranks
from padbpy.page.markup import text
from padbpy.page.ranks import Places
from padbpy.report import ended, groups, outside, overview, queues, verdict
from padbpy.text import words
from padbpy.verdict.graph import WaitGraph
from padbpy.verdict.rules import diagnose
from padbpy.verdict.states import RankStates

_SHOWN: tuple[Part, ...] = ("stacks", "queues", "variables", "usage")
_TEXT_ONLY: dict[Part, str] = {
    "process": "the processes' details",
    "output": "a command's output",
    "tids": "the lists of threads",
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
_SCRIPTS = ("common.js", "map.js", "tree.js", "rank.js", "main.js")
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
        job = snapshot.job
        self.title = f"Job {job.id}" + (f' "{job.name}"' if job.name else "")
        self.headline = f"{self.title} ({job.rmgr}), {job.state}"
        if snapshot.ranks or snapshot.launch:
            self.headline = overview.headline(snapshot, several=several)

    def html(self) -> Iterator[str]:
        yield f'<article id="{self.name}"><h1>{text(self.headline)}</h1>'
        yield f'<section class="card verdict {self.verdict}" aria-label="Verdict">'
        yield from self._verdict()
        yield from self._caveats()
        yield "</section>"
        suspects = self._diagnosis.suspects if self._diagnosis else ()
        places = Places(self._snapshot, suspects)
        if places.of:
            yield from self._ranks(places, suspects)
        yield from self._texts()
        yield "</article>"

    def _verdict(self) -> Iterator[str]:
        lines = [": the ranks were not watched", "padbpy --full-report watches a running job."]
        if self._diagnosis:
            lines = list(verdict.lines(self._snapshot, self._diagnosis))
        elif self._ending:
            lines = list(ended.lines(self._ending))
        heading = words.sentence(lines[0].partition(": ")[2])
        yield f'<h2><span class="word">{self.word}</span> {text(heading)}</h2>'
        for line in map(str.strip, lines[1:]):
            if line.startswith(_LOOK_CLOSER):
                yield f"<p>{_LOOK_CLOSER}<code>{text(line[len(_LOOK_CLOSER) :])}</code></p>"
            else:
                yield f"<p>{text(line)}</p>"
        if self._diagnosis and (lines := outside.last_lines(self._snapshot, self._diagnosis)):
            quoted = "\n".join(map(text, lines))
            yield f'<p class="quiet">Last lines of output</p><pre tabindex="0">{quoted}</pre>'

    def _caveats(self) -> Iterator[str]:
        snapshot = self._snapshot
        if lines := list(overview.caveats(ended.without_consequences(snapshot), self._diagnosis)):
            yield '<div class="caveats">'
            for line in lines:
                kind = "more" if line[:1] == " " else "lack" if line[:7] == "MISSING" else "note"
                yield f'<p class="{kind}">{text(line.strip())}</p>'
            yield "</div>"
        held = (*snapshot.collected, "usage") if snapshot.account else snapshot.collected
        absent: list[str] = [part for part in _SHOWN if part not in held]
        if "stacks" in snapshot.collected and not snapshot.sources:
            absent.append("source lines")
        said = [f"Not collected: {', '.join(absent)}."] if absent else []
        if left := [name for part, name in _TEXT_ONLY.items() if part in snapshot.collected]:
            said.append(f"Only the text report shows {' and '.join(left)}.")
        if said:
            yield f'<p class="quiet">{text(" ".join(said))}</p>'

    def _ranks(self, places: Places, suspects: tuple[int, ...]) -> Iterator[str]:
        snapshot, diagnosis = self._snapshot, self._diagnosis
        yield '<div class="columns"><div>'
        yield from _card("map", "Ranks by node", _map(places, bool(suspects)))
        yield from _card("waits", "Who waits for whom", self._waits(diagnosis, places))
        if any(thread.frames for rank in snapshot.ranks for thread in rank.threads or ()):
            body = '<p class="status" role="status"></p><div class="rows" role="tree"'
            body += ' aria-label="Merged stacks"></div>'
            yield from _card("stacks scripted", "Stacks", [body], _STACK_TOOLS)
        else:
            why = "could be read" if "stacks" in snapshot.collected else "were collected"
            yield from _card("", "Stacks", [f'<p class="quiet">No stacks {why}.</p>'])
        yield f"</div>{_RANK_PANEL}</div>"
        stacks = ranks.Stacks(snapshot, self._settings)
        tables = ranks.tables(snapshot, places, stacks, suspects)
        named = (rank for f in (diagnosis.findings if diagnosis else ()) for rank in f.suspects)
        first = next((rank for rank in named if rank in places.of), next(iter(places.of)))
        yield markup.data({**tables, **stacks.tables(), "first": first})

    def _waits(self, diagnosis: Diagnosis | None, places: Places) -> Iterator[str]:
        if not self._graph or not diagnosis or diagnosis.doubt == "suspended":
            why = "the job is suspended" if diagnosis else "the ranks were not watched"
            why = "the program has ended" if self._ending else why
            yield f'<p class="quiet">Unknown: {why}.</p>'
            return
        merged = graph.merged(self._graph, diagnosis, places)
        if merged.boxes:
            yield from graph.figure(merged, places, self._graph.states.ranks, self.name)
        if not merged.arrows:
            yield '<p class="quiet">No rank was seen to be held up by another.</p>'

    def _texts(self) -> Iterator[str]:
        """What other modes print, as they print it."""
        snapshot = self._snapshot
        if self._diagnosis and any(groups.has_groups(rank.queues) for rank in snapshot.ranks):
            lines = "\n".join(map(text, queues.section(snapshot.ranks, self._diagnosis)))
            title = text(queues.title(snapshot.ranks))
            yield from _card("", title, [f'<pre tabindex="0">{lines}</pre>'])
        for title, held, view in (
            ("Usage", snapshot.usage, running.lines),
            ("Usage", snapshot.account, finished.lines),
            ("The job", snapshot.details, info.lines),
            ("Commands", snapshot.commands, current_command.lines),
        ):
            if held is not None:
                lines = "\n".join(map(text, view(snapshot)))
                yield from _card("", title, [f'<pre tabindex="0">{lines}</pre>'])


def _card(kind: str, title: str, body: Iterable[str], tools: str = "") -> Iterator[str]:
    yield f'<section class="card {kind}"><header><h2>{title}</h2>{tools}</header>'
    yield from body
    yield "</section>"


def _map(places: Places, suspects: bool) -> Iterator[str]:
    yield '<div class="legend">'
    for key in places.keys:
        which = words.rank_set(key.ranks)
        if len(key.ranks) > 9 or len(which) > 24:
            which = words.count(len(key.ranks), "rank")
        yield (
            f'<button aria-pressed="false" title="Show only these"><span class="chip {key.colour}">'
            f'{text(key.letter)}</span><span class="label">{text(key.label)}</span>'
            f'<span class="quiet">{which}</span></button>'
        )
    if suspects:
        yield '<span class="key"><span class="chip suspect"></span>suspect</span>'
    yield '</div><div class="nodes scripted"></div>'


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
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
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
        yield from page.html()
    if not launches:
        yield "<h1>No job was seen.</h1>"
    yield '<noscript><p class="card">The map, stacks and ranks need JavaScript.</p></noscript>'
    yield f"</main><footer>Seen {date}. Made by padbpy {__version__}</footer>"
    yield f"<script>{script}</script></body></html>"


def _asset(name: str) -> str:
    return resources.files("padbpy.page").joinpath(name).read_text(encoding="ascii")


def _digest(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
