"""The whole page: its launches, and the style and script that it carries with it."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources

from padbpy import __version__
from padbpy.config import Settings
from padbpy.html.launch import LaunchPage
from padbpy.html.markup import text
from padbpy.model.snapshot import Snapshot
from padbpy.views import words

_SCRIPTS = ("common.js", "map.js", "tree.js", "rank.js", "main.js")
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 9 9'%3E"
    "%3Cpath fill='%2369a7e8' d='M0 0h4v4H0zM5 0h4v4H5zM0 5h4v4H0z'/%3E"
    "%3Cpath fill='%23d33' d='M5 5h4v4H5z'/%3E%3C/svg%3E"
)


def render(snapshots: Sequence[Snapshot], settings: Settings) -> str:
    """One page for all the snapshots, in ASCII. It needs no other file and makes no request."""
    ids = Counter(one.job.id for one in snapshots)
    launches = [
        LaunchPage(one, settings, f"launch-{number}", several=ids[one.job.id] > 1)
        for number, one in enumerate(snapshots, 1)
    ]
    return "\n".join(_document(launches)) + "\n"


def _document(launches: list[LaunchPage]) -> Iterator[str]:
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    title = words.count(len(launches), "report")
    if len(launches) == 1:
        (only,) = launches
        title = only.title if only.verdict == "none" else f"{only.word}: {only.title}"
    yield '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f'<title>{text(title)} - padbpy</title><link rel="icon" href="{_ICON}">'
    yield f"<style>{style}</style></head><body><main>"
    if len(launches) > 1:
        yield '<nav class="card" aria-label="Reports">'
        for one in launches:
            word = f'<span class="word">{one.word}</span>'
            yield f'<a class="{one.verdict}" href="#{one.name}">{word} {text(one.headline)}</a>'
        yield "</nav>"
    for one in launches:
        yield from one.html()
    if not launches:
        yield "<h1>No job was seen.</h1>"
    yield '<noscript><p class="card">The map, stacks and ranks need JavaScript.</p></noscript>'
    yield f"</main><footer>Made by padbpy {__version__}</footer>"
    yield f"<script>{script}</script></body></html>"


def _asset(name: str) -> str:
    return resources.files("padbpy.html").joinpath(name).read_text(encoding="ascii")


def _digest(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
