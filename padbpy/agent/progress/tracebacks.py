"""Python's tracebacks in a job's output, where the lines of many ranks may be mixed."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from padbpy.agent.stacks.scripts import tree_of

HEADING = "Traceback (most recent call last):"
# Open MPI and Hydra label each write, so their labels may fall within a line.
_TAG = r"\[[^\[\],]{1,200},(\d{1,9})\](?:\[[^\[\]]{1,200}\])?<std(?:out|err)>:"
_HYDRA = r"\[(\d{1,9})\] "
# Hydra's look like subscripts, so they count there only on a sign that Python wrote in pieces.
_HYDRA_IN_PIECES = re.compile(rf"{_HYDRA}( *{_HYDRA}|.*{_HYDRA}$|[A-Z]\w*({_HYDRA}:|: {_HYDRA}))")
# The others are Slurm's or Flux's, and PyTorch's own.
_LABEL = re.compile(
    rf"[^\[\]]{{0,40}}?{_TAG}|{_HYDRA}|(?:P\d+ )? *(\d{{1,9}}): |\[rank(\d{{1,9}})\]: ?"
)
_FRAME = re.compile(r' +File "(.+?)", line (\d{1,9}), in (\S+)')
_SURE = re.compile(r"[\w.<>]*(?:Error|Exception|Interrupt|Exit|Warning|Iteration)(?::|$)")
_LIKELY = re.compile(r"(?:(?:[\w<>]+\.)*_?[A-Z]\w*[a-z]\w*|(?:\w+\.)+\w*(?:error|timeout))(?::|$)")
_MOST_STRAY_LINES = 20  # from other ranks, between a traceback's last frame and its exception
_SCRIPT_STARTS = ("<module>", "_run_module_as_main")
_THREAD_STARTS = ("_bootstrap_inner", "_bootstrap")  # the second is a process's
_LEAVES = re.compile(r"(?i)(.*\.)?_?(exit|quit|abort)")


class Traceback(NamedTuple):
    error: str  # its last line
    label: int | None  # the rank, if its lines are labelled
    start: tuple[str, int, str]  # the outermost frame's file, line and function
    end: int  # the index of its last line

    @property
    def of_script(self) -> bool:
        """Whether the exception rose to the script's top level."""
        return self.start[2] in _SCRIPT_STARTS

    @property
    def of_thread(self) -> bool:
        """Whether it ended a thread, or a process of multiprocessing's."""
        return self.start[2] in _THREAD_STARTS


def find(lines: Sequence[str]) -> list[Traceback]:
    """The latest first."""
    streams: dict[int | None, list[tuple[int, str]]] = defaultdict(list)
    for label, index, text in _unlabelled(lines):
        streams[label].append((index, text))
    found = [one for label, stream in streams.items() for one in _in_stream(label, stream)]
    return sorted(found, key=lambda one: -one.end)


def is_caught(source: bytes, line: int) -> bool:
    """Whether a script has that line within a `try` whose handlers all let it go on."""
    if not (tree := tree_of(source)):
        return False
    return any(
        node.body[0].lineno <= line < node.handlers[0].lineno
        and not any(map(_leaves, node.handlers))
        and any(map(_logs, node.handlers))
        for node in ast.walk(tree)
        if isinstance(node, ast.Try) and node.handlers
    )


def _leaves(handler: ast.ExceptHandler) -> bool:
    raises = any(isinstance(node, ast.Raise) for node in ast.walk(handler))
    return raises or any(map(_LEAVES.fullmatch, _calls(handler)))


def _logs(handler: ast.ExceptHandler) -> bool:
    """One that calls nothing cannot have printed the traceback, which so went past it."""
    return any(_calls(handler))


def _calls(handler: ast.ExceptHandler) -> Iterator[str]:
    return (ast.unparse(node.func) for node in ast.walk(handler) if isinstance(node, ast.Call))


def _unlabelled(lines: Sequence[str]) -> Iterator[tuple[int | None, int, str]]:
    """Each rank's lines, put together from its writes, with the index at which each ends."""
    within = _HYDRA if any(map(_HYDRA_IN_PIECES.match, lines)) else _TAG
    begun: dict[int, str] = defaultdict(str)
    for index, line in enumerate(lines):
        if label := _LABEL.match(line):
            pieces = [label[label.lastindex or 0], *re.split(within, line[label.end() :])]
            for rank, text in zip(map(int, pieces[::2]), pieces[1::2]):
                begun[rank] += text
            yield rank, index, begun.pop(rank).rstrip()
        else:
            yield None, index, line.rstrip()


def _in_stream(label: int | None, stream: list[tuple[int, str]]) -> Iterator[Traceback]:
    """Tracebacks that overlap are taken as one, from the first's start to the first exception."""
    margin, start = None, None
    for at, (_, text) in enumerate(stream):
        if HEADING in text:
            # Open MPI 5 puts a space after its label, and Open MPI 4 does not.
            margin, start = " " if text.startswith(f" {HEADING}") else "", None
        elif margin is not None and (frame := _FRAME.search(text)):
            start = start or (frame[1], int(frame[2]), frame[3])
        elif margin is not None and start and not text.startswith(f"{margin} "):
            rest = stream[at : at + _MOST_STRAY_LINES]
            if last := _exception((index, line.removeprefix(margin)) for index, line in rest):
                yield Traceback(last[1], label, start, last[0])
                margin = None


def _exception(lines: Iterable[tuple[int, str]]) -> tuple[int, str] | None:
    """The one that these lines begin with, but for other ranks' output."""
    likely = None
    for index, line in lines:
        if _SURE.match(line):
            return index, line
        if HEADING in line:
            break
        if _FRAME.search(line):  # the traceback goes on
            return None
        if not likely and _LIKELY.match(line):
            likely = index, line
    return likely
