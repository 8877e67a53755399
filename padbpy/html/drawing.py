"""The wait-for graph as SVG. Boxes go clockwise round two rows, so no arrow crosses a box."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from padbpy.html.graph import Arrow, Box, Graph
from padbpy.html.markup import text
from padbpy.html.places import Places
from padbpy.model.calls import MpiCall
from padbpy.model.snapshot import Rank
from padbpy.views import calls, words
from padbpy.views.terminal import printable

_WIDTH, _HEIGHT, _ACROSS, _DOWN, _MARGIN, _LOOP = 224, 84, 64, 72, 14, 40
_COLUMNS = 28  # characters in a line of a box

Corner = tuple[int, int]


def figure(graph: Graph, places: Places, ranks: Mapping[int, Rank], name: str) -> Iterator[str]:
    """`name` is unique in the page."""
    count = len(graph.boxes)
    upper = count if count <= 2 else (count + 1) // 2
    loops = {arrow.source < upper for arrow in graph.arrows if arrow.source == arrow.target}
    top, pitch = _MARGIN + _LOOP * (True in loops), _WIDTH + _ACROSS
    corners = [(_MARGIN + index * pitch, top) for index in range(upper)]
    right = corners[-1][0] - (2 * upper - count) * pitch // 2
    corners += [(right - index * pitch, top + _HEIGHT + _DOWN) for index in range(count - upper)]
    width = 2 * _MARGIN + upper * pitch - _ACROSS
    height = corners[-1][1] + _HEIGHT + _MARGIN + _LOOP * (False in loops)

    yield (
        f'<div class="drawing"><svg class="columns-{upper}" width="{width}" role="group" '
        f'viewBox="0 0 {width} {height}" aria-label="Who waits for whom"><defs>'
    )
    for kind in ("plain", "cycle"):
        yield (
            f'<marker id="{name}-{kind}" class="{kind}" viewBox="0 0 10 10" refX="8" refY="5" '
            'markerUnits="userSpaceOnUse" markerWidth="12" markerHeight="12" orient="auto">'
            '<path d="M0 0L10 5L0 10z"/></marker>'
        )
    yield "</defs>"
    for arrow, path in _paths(graph.arrows, corners, upper):
        kind = "cycle" if arrow.cycle else "plain"
        yield (
            f'<path class="arrow {kind}{"" if arrow.certain else " vague"}" d="{path}" '
            f'marker-end="url(#{name}-{kind})"/>'
        )
    for index, (box, (x, y)) in enumerate(zip(graph.boxes, corners)):
        yield f'<g transform="translate({x} {y})">'
        yield from _box(box, _spoken(graph, index), places, ranks)
        yield "</g>"
        if len(box.ranks) > 1 and any(a.source == a.target == index for a in graph.arrows):
            level = y - _LOOP + 6 if index < upper else y + _HEIGHT + _LOOP + 2
            yield f'<text class="aside" x="{x + _WIDTH - 46}" y="{level}">within the group</text>'
    yield "</svg></div>"
    yield from _caption(graph)


def _paths(arrows: list[Arrow], corners: list[Corner], upper: int) -> Iterator[tuple[Arrow, str]]:
    pairs = {(arrow.source, arrow.target) for arrow in arrows}
    crossing = []
    for arrow in arrows:
        (x, y), (to_x, to_y) = corners[arrow.source], corners[arrow.target]
        if arrow.source == arrow.target:
            edge, out = (y, -1) if arrow.source < upper else (y + _HEIGHT, 1)
            left, far = x + _WIDTH - 66, edge + out * (_LOOP - 2)
            yield (
                arrow,
                f"M{left} {edge}C{left} {far} {left + 40} {far} {left + 40} {edge + out * 3}",
            )
        elif y == to_y and abs(arrow.source - arrow.target) == 1:
            way = 1 if to_x > x else -1
            level = y + _HEIGHT // 2 - 12 * way * ((arrow.target, arrow.source) in pairs)
            start, end = (x + _WIDTH, to_x - 4) if way > 0 else (x, to_x + _WIDTH + 4)
            yield arrow, f"M{start} {level}H{end}"
        else:
            crossing.append(arrow)
    # The rest use the gap between the rows, and each has a spot of its own on a box's edge.
    ends: dict[int, list[tuple[int, Arrow]]] = defaultdict(list)
    for arrow in crossing:
        ends[arrow.source].append((corners[arrow.target][0], arrow))
        ends[arrow.target].append((corners[arrow.source][0], arrow))

    def spot(index: int, arrow: Arrow) -> tuple[int, int, int]:
        (x, y), order = corners[index], [one for _, one in sorted(ends[index])]
        x += _WIDTH * (order.index(arrow) + 1) // (len(order) + 1)
        return (x, y + _HEIGHT, 1) if index < upper else (x, y, -1)

    for arrow in crossing:
        (x, y, out), (to_x, to_y, back) = spot(arrow.source, arrow), spot(arrow.target, arrow)
        bends = f"{x} {y + out * _DOWN // 2} {to_x} {to_y + back * _DOWN * 2 // 3}"
        yield arrow, f"M{x} {y}C{bends} {to_x} {to_y + back * 4}"


def _box(box: Box, spoken: str, places: Places, ranks: Mapping[int, Rank]) -> Iterator[str]:
    first, size = box.ranks[0], len(box.ranks)
    title, detail = words.sentence(words.ranks(box.ranks)), words.count(size, "rank")
    if len(title) > _COLUMNS - 7:
        title, detail = detail, words.rank_set(box.ranks)
    if size == 1:
        detail = _awaited(ranks[first].mpi_call) if first in ranks else ""
    seen = first in places.of
    action = f'role="button" tabindex="0" data-rank="{first}"' if seen else 'role="img"'
    yield f'<g class="box{" suspect" if box.suspects else ""}" {action}>'
    yield f'<title>{text(spoken)}</title><rect width="{_WIDTH}" height="{_HEIGHT}" rx="8"/>'
    keyed = box.place in places.index
    if keyed:
        key = places.key(box.place)
        yield (
            f'<g class="letter {key.colour}"><rect x="10" y="11" width="19" height="19" rx="4"/>'
            f'<text x="19.5" y="25">{text(key.letter)}</text></g>'
        )
    yield f'<text class="title" x="{36 if keyed else 10}" y="25">{text(title)}</text>'
    lines = [*filter(None, [*box.place, detail])]
    for row, line in enumerate(map(printable, lines)):
        cut = line if len(line) <= _COLUMNS else line[: _COLUMNS - 1] + "\N{HORIZONTAL ELLIPSIS}"
        yield f'<text class="line-{row}" x="10" y="{45 + 15 * row}">{text(cut)}</text>'
    if box.suspects:
        flag = "suspect" if box.suspects == size else "some suspect"
        yield (
            f'<g class="flag"><rect x="10" y="-9" width="{12 + 7 * len(flag)}" height="16" rx="8"/>'
            f'<text x="{16 + 3.5 * len(flag)}" y="3">{flag}</text></g>'
        )
    yield "</g>"


def _awaited(call: MpiCall | None) -> str:
    """The call's peer and tag, or else its communicator."""
    if call is None:
        return ""
    if call.peer is None:
        return f"on {call.communicator}" if call.communicator else ""
    bare = MpiCall("", None, call.peer, call.tag, None, direction=call.direction)
    return calls.describe(bare).partition(", ")[2]


def _spoken(graph: Graph, index: int) -> str:
    """The box and its arrows, for a tooltip or a screen reader."""
    box = graph.boxes[index]
    awaited = [
        ("" if arrow.certain else "any of ")
        + words.ranks(graph.boxes[arrow.target].ranks)
        + (" (cycle)" if arrow.cycle else "")
        for arrow in graph.arrows
        if arrow.source == index
    ]
    who = words.sentence(words.ranks(box.ranks))
    suspect = " (suspect)" if box.suspects == len(box.ranks) else ""
    waiting = f"; waiting for {', '.join(awaited)}" if awaited else ""
    return f"{who}{suspect}: {box.place}{waiting}"


def _caption(graph: Graph) -> Iterator[str]:
    kinds = (
        ("plain", any(a.certain and not a.cycle for a in graph.arrows), "waits for"),
        ("cycle", any(a.cycle for a in graph.arrows), "waits for, in a cycle"),
        ("vague", any(not a.certain for a in graph.arrows), "any of them, or which is not known"),
    )
    yield '<p class="caption">'
    yield from (f'<span><i class="{kind}"></i>{said}</span>' for kind, used, said in kinds if used)
    if graph.arrows and any(len(box.ranks) > 1 for box in graph.boxes):
        yield "<span>An arrow at a group means at least one of its ranks.</span>"
    yield "</p>"
