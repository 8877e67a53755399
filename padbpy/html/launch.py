"""One launch's part of the page. The script fills in the map, the tree and the chosen rank."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from padbpy.analysis.standing import Standings
from padbpy.analysis.verdict import diagnose
from padbpy.config import Settings
from padbpy.html import drawing, graph, markup, ranks
from padbpy.html.markup import text
from padbpy.html.places import Places
from padbpy.html.stacks import Stacks
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.snapshot import Part, Snapshot
from padbpy.views import account, commands, job_info, overview, usage, verdict, words

_SHOWN: tuple[Part, ...] = ("stacks", "queues", "variables", "usage")
_TEXT_ONLY: dict[Part, str] = {
    "process": "the processes' details",
    "output": "a command's output",
    "tids": "the lists of threads",
}
_LOOK_CLOSER = "To look closer: "
_STACK_TOOLS = """<div class="tools"><input type="search" class="search" aria-label="Search the
stacks" placeholder="Search functions, files, source"><button class="fold">Fold all</button>
<button class="unfold">Unfold all</button></div>"""
_RANK_PANEL = """<aside class="card rank scripted" aria-label="The chosen rank"><header>
<h2>Rank</h2><form class="tools"><input class="number" inputmode="numeric" autocomplete="off"
aria-label="Rank to show" size="7"><button>Show</button></form></header>
<p class="status" role="status"></p><div class="detail" tabindex="0"></div></aside>"""


class LaunchPage:
    def __init__(self, snapshot: Snapshot, settings: Settings, name: str, *, several: bool) -> None:
        self._snapshot, self._settings, self.name = snapshot, settings, name
        self._diagnosis = diagnose(snapshot) if "progress" in snapshot.collected else None
        self.verdict = self._diagnosis.verdict if self._diagnosis else "none"
        self.word = self._diagnosis.verdict.upper() if self._diagnosis else "NO VERDICT"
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
        heading = words.sentence(lines[0].partition(": ")[2])
        yield f'<h2><span class="word">{self.word}</span> {text(heading)}</h2>'
        for line in map(str.strip, lines[1:]):
            if line.startswith(_LOOK_CLOSER):
                yield f"<p>{_LOOK_CLOSER}<code>{text(line[len(_LOOK_CLOSER) :])}</code></p>"
            else:
                yield f"<p>{text(line)}</p>"

    def _caveats(self) -> Iterator[str]:
        snapshot = self._snapshot
        if lines := list(overview.caveats(snapshot)):
            yield '<div class="caveats">'
            for line in lines:
                kind = "more" if line[:1] == " " else "lack" if line[:7] == "MISSING" else "note"
                yield f'<p class="{kind}">{text(line.strip())}</p>'
            yield "</div>"
        held = (*snapshot.collected, "usage") if snapshot.account else snapshot.collected
        absent: list[str] = [part for part in _SHOWN if part not in held]
        absent += (
            ["source lines"] if "stacks" in snapshot.collected and not snapshot.sources else []
        )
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
        stacks = Stacks(snapshot, self._settings)
        tables = ranks.tables(snapshot, places, stacks, suspects)
        named = (rank for one in (diagnosis.findings if diagnosis else ()) for rank in one.suspects)
        first = next((rank for rank in named if rank in places.of), next(iter(places.of)))
        yield markup.data({**tables, **stacks.tables(), "first": first})

    def _waits(self, diagnosis: Diagnosis | None, places: Places) -> Iterator[str]:
        if diagnosis is None or diagnosis.doubt == "suspended":
            why = "the job is suspended" if diagnosis else "the ranks were not watched"
            yield f'<p class="quiet">Unknown: {why}.</p>'
            return
        standings = Standings(self._snapshot)
        merged = graph.merged(standings, diagnosis, places)
        if merged.boxes:
            yield from drawing.figure(merged, places, standings.ranks, self.name)
        if not merged.arrows:
            yield '<p class="quiet">No rank was seen to be held up by another.</p>'

    def _texts(self) -> Iterator[str]:
        """What other modes print, as they print it."""
        snapshot = self._snapshot
        for title, held, view in (
            ("Usage", snapshot.usage, usage.lines),
            ("Usage", snapshot.account, account.lines),
            ("The job", snapshot.details, job_info.lines),
            ("Commands", snapshot.commands, commands.lines),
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
