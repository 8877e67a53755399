"""The merged wait-for graph as SVG, laid out twice so that its text need never shrink."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

from padbpy.model.queues import MpiCall
from padbpy.model.ranks import Rank
from padbpy.page.graph import Arrow, Graph
from padbpy.page.markup import text
from padbpy.page.ranks import Places
from padbpy.report import queues
from padbpy.text import words
from padbpy.text.layout import cut
from padbpy.text.terminal import printable

# page.css has the widths that these give.
_WIDTH, _HEIGHT, _ACROSS, _DOWN, _MARGIN, _LOOP = 224, 84, 48, 72, 10, 40
_STEP, _LANE = 40, 12  # in one column: between boxes, and between the arrows beside them
_COLUMNS = 28  # characters in a line of a box
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"

Corner = tuple[int, int]


class Layout(NamedTuple):
    kind: str  # a class in page.css
    width: int
    height: int
    corners: list[Corner]
    paths: list[tuple[Arrow, str]]
    asides: dict[int, Corner]  # where a box's arrow to itself is explained


def _in_rows(graph: Graph) -> Layout:
    """Boxes go clockwise round two rows, so no arrow crosses one."""
    total = len(graph.boxes)
    upper = total if total <= 2 else (total + 1) // 2
    loops = {arrow.source < upper for arrow in graph.arrows if arrow.source == arrow.target}
    top, pitch = _MARGIN + _LOOP * (True in loops), _WIDTH + _ACROSS
    corners = [(_MARGIN + index * pitch, top) for index in range(upper)]
    right = corners[-1][0] - (2 * upper - total) * pitch // 2
    corners += [(right - index * pitch, top + _HEIGHT + _DOWN) for index in range(total - upper)]
    width = 2 * _MARGIN + upper * pitch - _ACROSS
    height = corners[-1][1] + _HEIGHT + _MARGIN + _LOOP * (False in loops)
    asides = {
        index: (x + _WIDTH - 46, y - _LOOP + 6 if index < upper else y + _HEIGHT + _LOOP + 2)
        for index, (x, y) in enumerate(corners)
    }
    paths = list(_paths(graph.arrows, corners, upper))
    return Layout(f"rows-of-{upper}", width, height, corners, paths, asides)


def _in_a_column(graph: Graph) -> Layout:
    """Neighbours are joined directly, and the rest by lanes on the right, the shortest within."""
    corners = [(2, _MARGIN + index * (_HEIGHT + _STEP)) for index in range(len(graph.boxes))]
    edge, paths = 2 + _WIDTH, []
    beside = [arrow for arrow in graph.arrows if abs(arrow.source - arrow.target) != 1]
    beside.sort(key=lambda arrow: abs(arrow.source - arrow.target))
    for arrow in graph.arrows:
        y, to_y = corners[arrow.source][1], corners[arrow.target][1]
        if arrow.target == arrow.source + 1:
            paths.append((arrow, f"M{edge - 70} {y + _HEIGHT}V{to_y - 4}"))
        elif arrow.target == arrow.source - 1:
            paths.append((arrow, f"M{edge - 36} {y}V{to_y + _HEIGHT + 4}"))
    ends = [(box, arrow, end) for arrow in beside for end, box in enumerate(arrow[:2])]

    def level(box: int, arrow: Arrow, end: int) -> int:
        own = [one for one in ends if one[0] == box]
        return corners[box][1] + _HEIGHT * (own.index((box, arrow, end)) + 1) // (len(own) + 1)

    taken: dict[int, set[int]] = defaultdict(set)  # the boxes that each lane passes
    for arrow in beside:
        passed = set(range(min(arrow[:2]), max(arrow[:2]) + 1))
        lane = next(lane for lane in count() if taken[lane].isdisjoint(passed))
        taken[lane] |= passed
        y, to_y = level(arrow.source, arrow, 0), level(arrow.target, arrow, 1)
        paths.append((arrow, f"M{edge} {y}H{edge + _LANE * (lane + 2)}V{to_y}H{edge + 4}"))
    width = edge + _LANE * (len(taken) + 1) * bool(taken) + 4
    return Layout("column", width, corners[-1][1] + _HEIGHT + _MARGIN, corners, paths, {})


def _paths(arrows: list[Arrow], corners: list[Corner], upper: int) -> Iterator[tuple[Arrow, str]]:
    pairs = {(arrow.source, arrow.target) for arrow in arrows}
    crossing = []
    for arrow in arrows:
        (x, y), (to_x, to_y) = corners[arrow.source], corners[arrow.target]
        if arrow.source == arrow.target:
            edge, out = (y, -1) if arrow.source < upper else (y + _HEIGHT, 1)
            left, far = x + _WIDTH - 66, edge + out * (_LOOP - 2)
            right = left + 40
            yield arrow, f"M{left} {edge}C{left} {far} {right} {far} {right} {edge + out * 3}"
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
        (x, y), order = corners[index], [other for _, other in sorted(ends[index])]
        x += _WIDTH * (order.index(arrow) + 1) // (len(order) + 1)
        return (x, y + _HEIGHT, 1) if index < upper else (x, y, -1)

    for arrow in crossing:
        (x, y, out), (to_x, to_y, back) = spot(arrow.source, arrow), spot(arrow.target, arrow)
        bends = f"{x} {y + out * _DOWN // 2} {to_x} {to_y + back * _DOWN * 2 // 3}"
        yield arrow, f"M{x} {y}C{bends} {to_x} {to_y + back * 4}"


class Figure(NamedTuple):
    graph: Graph
    places: Places
    ranks: Mapping[int, Rank]
    suspect: str  # the word for one

    def html(self, name: str) -> Iterator[str]:
        """`name` is unique in the page."""
        yield '<div class="drawing">'
        names = [words.ranks(box.ranks) for box in self.graph.boxes]
        boxes = [list(self._box(index, names)) for index in range(len(names))]
        for layout in (_in_rows(self.graph), _in_a_column(self.graph)):
            yield from self._svg(layout, f"{name}-{layout.kind}", boxes)
        yield "</div>"
        yield from _caption(self.graph)

    def _svg(self, layout: Layout, name: str, boxes: list[list[str]]) -> Iterator[str]:
        yield (
            f'<svg class="{layout.kind}" width="{layout.width}" role="group" '
            f'viewBox="0 0 {layout.width} {layout.height}" aria-label="Who waits for whom"><defs>'
        )
        for kind in ("plain", "cycle"):
            yield (
                f'<marker id="{name}-{kind}" class="{kind}" viewBox="0 0 10 10" refX="8" refY="5" '
                'markerUnits="userSpaceOnUse" markerWidth="12" markerHeight="12" orient="auto">'
                '<path d="M0 0L10 5L0 10z"/></marker>'
            )
        yield "</defs>"
        for arrow, path in layout.paths:
            kind = "cycle" if arrow.cycle else "plain"
            yield (
                f'<path class="arrow {kind}{"" if arrow.certain else " vague"}" d="{path}" '
                f'marker-end="url(#{name}-{kind})"/>'
            )
        loops = {arrow.source for arrow in self.graph.arrows if arrow.source == arrow.target}
        for index, (box, (x, y)) in enumerate(zip(self.graph.boxes, layout.corners)):
            yield f'<g transform="translate({x} {y})">'
            yield from boxes[index]
            yield "</g>"
            if len(box.ranks) > 1 and index in loops and index in layout.asides:
                x, y = layout.asides[index]
                yield f'<text class="aside" x="{x}" y="{y}">within the group</text>'
        yield "</svg>"

    def _box(self, index: int, names: list[str]) -> Iterator[str]:
        """`names` say which ranks each box has."""
        box, spoken = self.graph.boxes[index], _spoken(self.graph, index, names)
        first, size, which = box.ranks[0], len(box.ranks), words.rank_set(box.ranks)
        title, detail = words.sentence(names[index]), words.count(size, "rank")
        if len(title) > _COLUMNS - 7:
            title, detail = detail, cut(which, _COLUMNS, mark=_ELLIPSIS, fit=True, at=",")
        if size == 1:
            detail = _awaited(self.ranks[first].mpi_call) if first in self.ranks else ""
        kind = "box suspect" if box.suspects else "box"
        yield f'<g class="{kind}" role="button" tabindex="0" data-ranks="{which}">'
        yield f'<title>{text(spoken)}</title><rect width="{_WIDTH}" height="{_HEIGHT}" rx="8"/>'
        if keyed := box.place in self.places.index:
            key = self.places.keys[self.places.index[box.place]]
            yield (
                f'<g class="letter {key.colour}"><rect x="10" y="11" width="19" height="19" '
                f'rx="4"/><text x="19.5" y="25">{text(key.letter)}</text></g>'
            )
        yield f'<text class="title" x="{36 if keyed else 10}" y="25">{text(title)}</text>'
        for row, line in enumerate(filter(None, [*box.place, detail])):
            shown = text(_fitted(printable(line)))
            yield f'<text class="line-{row}" x="10" y="{45 + 15 * row}">{shown}</text>'
        if box.suspects:
            flag = self.suspect if box.suspects == size else f"some {self.suspect}s"
            yield (
                f'<g class="flag"><rect x="10" y="-9" width="{12 + 7 * len(flag)}" height="16" '
                f'rx="8"/><text x="{16 + 3.5 * len(flag)}" y="3">{flag}</text></g>'
            )
        yield "</g>"


def _fitted(line: str) -> str:
    """A place in a file loses its start, so that the line's number stays."""
    if len(line) > _COLUMNS and re.fullmatch(r"at .*:[0-9]+", line):
        return f"at {_ELLIPSIS}{line[4 - _COLUMNS :]}"
    return cut(line, _COLUMNS, mark=_ELLIPSIS, fit=True)


def _awaited(call: MpiCall | None) -> str:
    """The call's peer and tag, or else its communicator."""
    if call is None:
        return ""
    if call.peer is None:
        return f"on {call.communicator}" if call.communicator else ""
    bare = MpiCall("", None, call.peer, call.tag, None, direction=call.direction)
    return queues.describe_call(bare).partition(", ")[2]


def _spoken(graph: Graph, index: int, names: list[str]) -> str:
    """The box and its arrows, for a tooltip or a screen reader."""
    box = graph.boxes[index]
    awaited = [
        ("" if arrow.certain else "any of ")
        + names[arrow.target]
        + (" (cycle)" if arrow.cycle else "")
        for arrow in graph.arrows
        if arrow.source == index
    ]
    who = words.sentence(names[index])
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
