"""Finding where a file begins among a process's mappings."""

import mmap

import pytest

from padbpy.agent.linux.procfs import Maps

SMALL_FILE = """\
00010000-00020000 r--p 00000000 08:01 7 /small.so
00020000-00030000 r-xp 00000000 08:01 7 /small.so
00030000-00040000 rw-p 00000000 08:01 7 /small.so
"""
ALSO_MAPPED_AS_DATA = """\
00100000-00120000 r--p 00000000 08:01 8 /large.so
00120000-00140000 r-xp 00000000 08:01 8 /large.so
00140000-00150000 rw-p 00010000 08:01 8 /large.so
"""


@pytest.mark.parametrize(
    ("address", "start"),
    [(0x10000, 0x10000), (0x20000, 0x10000), (0x30000, 0x10000), (0x140000, 0x120000)],
)
def test_with_large_pages_several_segments_begin_in_the_first(monkeypatch, address, start):
    monkeypatch.setattr(mmap, "PAGESIZE", 64 << 10)
    maps = Maps((SMALL_FILE + ALSO_MAPPED_AS_DATA).encode())
    assert maps.file_start(maps.at(address)).start == start
