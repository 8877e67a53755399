"""Saved lines, laid out again."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from padbpy.analysis import tree
from padbpy.config import Settings
from padbpy.model.stack import Frame, Thread
from padbpy.views import branches, stacks

_FRAME = re.compile(r"(\S.*?)\(\) at ")


def stripped(lines: Sequence[str], settings: Settings) -> list[str]:
    """Without the frames that -x would hide. Each thread is taken by itself."""
    kept: list[str] = []
    frames: list[Frame] = []
    own: dict[int, list[str]] = {}  # by a frame's identity: its line, and its variables' lines

    def end_thread() -> None:
        kept.extend(line for f in stacks.trimmed(tuple(frames), settings) for line in own[id(f)])
        frames.clear()

    for line in lines:
        if match := _FRAME.match(line):
            frames.append(Frame(match[1], None, None, None, signal=match[1].startswith("<signal")))
            own[id(frames[-1])] = [line]
        elif frames and line.startswith(" "):
            own[id(frames[-1])].append(line)
        else:
            end_thread()
            kept.append(line)
    end_thread()
    return kept


def as_tree(ranks: Mapping[int, Sequence[str]], settings: Settings) -> Iterator[str]:
    alike: dict[tuple[str, ...], Thread] = {}
    threads = []
    for rank, lines in ranks.items():
        key = tuple(lines)
        if key not in alike:
            alike[key] = Thread(0, tuple(Frame(line, None, None, None) for line in key[::-1]))
        threads.append((rank, alike[key]))

    def describe(branch: tree.Branch) -> tuple[list[str], list[str]]:
        return [(branch.frame and branch.frame.function) or ""], []

    return branches.draw(tree.merge(threads, lambda frames: frames), len(ranks), settings, describe)
