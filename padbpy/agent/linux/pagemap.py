"""Which of a process's pages are in use. Reading any other would make the kernel map it."""

from __future__ import annotations

import mmap
import os
import re

_ENTRY = 8  # bytes for a page. The last has the bits for "present" and "swapped"
_PRESENT, _PRESENT_OR_SWAPPED = re.compile(rb"[\x80-\xff]+"), re.compile(rb"[\x40-\xff]+")
_AS_DIGIT = b"0" * 0x80 + b"1" * 0x80


class Pagemap:
    """Raises OSError. Use it with `contextlib.closing`."""

    def __init__(self, pid: int) -> None:
        self._fd = os.open(f"/proc/{pid}/pagemap", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._fd)

    def present(self, span: range, *, or_swapped: bool = False) -> list[range]:
        """The runs of such pages, in a span of addresses that begins and ends with a page."""
        size, pattern = mmap.PAGESIZE, _PRESENT_OR_SWAPPED if or_swapped else _PRESENT
        runs = pattern.finditer(self._flags(span))
        return [span[run.start() * size : run.end() * size] for run in runs]

    def bits(self, span: range) -> int:
        """One for each page that is present, the first page's lowest."""
        return int(self._flags(span).translate(_AS_DIGIT).rstrip(b"0")[::-1] or b"0", 2)

    def _flags(self, span: range) -> bytes:
        size = mmap.PAGESIZE
        table = os.pread(self._fd, len(span) // size * _ENTRY, span.start // size * _ENTRY)
        return table[_ENTRY - 1 :: _ENTRY]
