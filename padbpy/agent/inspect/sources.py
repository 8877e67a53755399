"""The source lines around frames. A wrong line is worse than none, so any doubt leaves them out."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ctypes import byref, c_uint64
from functools import partial
from io import BytesIO, TextIOWrapper

from padbpy.agent.capture.images import Image
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import InspectedRanks
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.ranks.node import Node
from padbpy.agent.stacks.libdw import Handle, string
from padbpy.model.job import Note
from padbpy.model.snapshot import LINES_AROUND, Excerpt
from padbpy.protocol.source import ReadSource, SourceFile, SourceLines

_LONGEST_LINE = 200
_MOST_BYTES = 4 << 20
_PATIENCE_SECONDS = 1.0
_COMP_DIR = 0x1B
_UNPACKING_SECONDS = 600


def read_source(node: Node, request: ReadSource, deadline: float) -> SourceLines:
    wanted, ranks = request.files.get(procfs.machine_id()), node.recall(InspectedRanks)
    if not (wanted and ranks):
        return SourceLines()
    outcomes = timeout.each(
        partial(_of_file, ranks), wanted, patience=_PATIENCE_SECONDS, deadline=deadline
    )
    excerpts = tuple(one for outcome in outcomes if isinstance(outcome, list) for one in outcome)
    newer = [file.path for file, outcome in zip(wanted, outcomes) if isinstance(outcome, _Newer)]
    return SourceLines(excerpts, (_left_out(newer),) if newer else ())


class _Newer(Exception):
    """The file is as it was when the rank started, but perhaps not as it was compiled."""


def _left_out(paths: list[str]) -> Note:
    first, others = os.path.basename(paths[0]), len(paths) - 1
    which = f"{first} and {others} more, which were" if others else f"{first}, which was"
    return Note(
        f"no source lines from {which} changed or copied after the program was built",
        "build the program again before the next run",
    )


def cut(path: str, data: bytes, numbers: Iterable[int]) -> list[Excerpt]:
    """Nothing unless the file is text and has all those lines."""
    lines, numbers = list(TextIOWrapper(BytesIO(data), "utf-8-sig", "replace")), sorted(numbers)
    if b"\0" in data or not all(0 < number <= len(lines) for number in numbers):
        return []
    spans: list[range] = []
    for number in numbers:
        start = max(0, number - 1 - LINES_AROUND)
        start = spans.pop().start if spans and start <= spans[-1].stop else start
        spans.append(range(start, number + LINES_AROUND))
    return [Excerpt(path, s.start + 1, tuple(map(_text, lines[s.start : s.stop]))) for s in spans]


def _text(line: str) -> str:
    text = line.removesuffix("\n")
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "..."


def _of_file(ranks: InspectedRanks, file: SourceFile) -> list[Excerpt]:
    programs: list[os.stat_result] = []
    paths: set[str] = set()
    numbers: set[int] = set()
    for code in file.libraries:
        if code.library is None:
            paths.add(file.path)
        elif images := _images(ranks, code.library):
            if any(image.replaced for image in images):
                return []
            programs += (os.fstat(image.elf.fd) for image in images)
            paths.update(_as_compiled(ranks, images, file.path))
        else:
            continue  # only other nodes run it, so when it was built is not known here
        numbers.update(code.lines)
    if len({os.path.normpath(path) for path in paths}) != 1:
        return []
    target, path = ranks.targets[file.pid], min(paths)
    built = min((_latest_change(target, path, one) for one in programs), default=math.inf)
    data = target.read_file(path, _MOST_BYTES, built)
    if data is None and programs and target.read_file(path, _MOST_BYTES):
        raise _Newer
    return cut(file.path, data, numbers) if data else []


def _latest_change(target: Target, path: str, program: os.stat_result) -> float:
    """That a source file may have had, and still be what the program was built from.

    Unpacking a container's image keeps its files' times of modification, but changes them all.
    """
    with suppress(OSError, ValueError):
        if target.has_own("mnt"):
            source = os.stat(f"/proc/{target.pid}/root{path}")
            packed_for = program.st_ctime - program.st_mtime
            together = abs(source.st_ctime - program.st_ctime) < min(packed_for, _UNPACKING_SECONDS)
            if together and source.st_mtime <= program.st_mtime:
                return max(source.st_ctime, program.st_mtime)
    return program.st_mtime


def _images(ranks: InspectedRanks, name: str) -> set[Image]:
    pattern = f"/{re.escape(name)}( \\(deleted\\))?$"
    targets = ranks.targets.values()
    walked = {step.image for step in ranks.steps() if step.image and step.image.name == name}
    return walked or {module.image for target in targets for module in target.modules(pattern)}


def _as_compiled(ranks: InspectedRanks, images: set[Image], path: str) -> Iterator[str]:
    """A relative path is from where the compiler ran. The job's folder may have a namesake."""
    if path.startswith("/"):
        yield path
        return
    for step in {(s.image, s.address): s for s in ranks.steps() if s.image in images}.values():
        if step.image and any(frame.path == path for frame in ranks.namer.frames(step)):
            folder = _compilers_folder(ranks.handles[step.image], step.address) or ""
            if folder.startswith("/"):
                yield os.path.join(folder, path)


def _compilers_folder(handle: Handle, address: int) -> str | None:
    lib, bias, unit = handle.lib, c_uint64(), None
    while unit := lib.dwfl_module_nextcu(handle.module, unit, byref(bias)):
        if lib.dwarf_haspc(unit, address + handle.base - bias.value) == 1:
            return string(lib, unit.contents, _COMP_DIR)
    return None
