"""/proc/PID/maps, parsed only where it is looked at: a rank has hundreds of lines."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    file: tuple[str, int]  # device and inode
    path: str  # as the process sees it, or a label such as [stack], or empty
    deleted: bool


class Maps:
    def __init__(self, text: bytes) -> None:
        self.text = text
        self._lines = text.splitlines()

    def __iter__(self) -> Iterator[Mapping]:
        return map(_parse, self._lines)

    def at(self, address: int) -> Mapping | None:
        index = self._index(address)
        if index < 0:
            return None
        mapping = _parse(self._lines[index])
        return mapping if address < mapping.end else None

    def file_start(self, mapping: Mapping) -> Mapping | None:
        """The mapping of the first page of the file that `mapping` is a part of."""
        for index in range(self._index(mapping.start), -1, -1):
            candidate = _parse(self._lines[index])
            if candidate.file == mapping.file and candidate.offset == 0:
                return candidate
        return None

    def matching(self, pattern: str) -> Iterator[Mapping]:
        """The mappings in whose line a regular expression is found, lowest first."""
        for match in re.finditer(f"(?:{pattern}).*".encode(), self.text, re.MULTILINE):
            yield _parse(self.text[self.text.rfind(b"\n", 0, match.start()) + 1 : match.end()])

    def _index(self, address: int) -> int:
        low, high = 0, len(self._lines)
        while low < high:
            middle = (low + high) // 2
            line = self._lines[middle]
            if int(line[: line.index(b"-")], 16) <= address:
                low = middle + 1
            else:
                high = middle
        return low - 1


def _parse(line: bytes) -> Mapping:
    span, permissions, offset, device, inode, *rest = os.fsdecode(line).split(None, 5)
    start, _, end = span.partition("-")
    label = rest[0] if rest else ""
    path = label.removesuffix(" (deleted)")
    file = (device, int(inode))
    return Mapping(
        int(start, 16), int(end, 16), permissions, int(offset, 16), file, path, path != label
    )
