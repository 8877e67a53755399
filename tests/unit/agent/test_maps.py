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


def test_an_address_is_found_however_many_digits_it_has():
    starts = [0x400000, 0xF0000000, 0x100000000, 0x55D000000000, 0x7F0000000000, 0xFFFFFFFFFF600000]
    lines = (f"{at:08x}-{at + 0x1000:08x} r-xp 00000000 08:01 7 /a\rb\n" for at in starts)
    maps = Maps("".join(lines).encode())
    for start in starts:
        assert maps.at(start).start == maps.at(start + 0xFFF).start == start
        assert maps.at(start - 1) is maps.at(start + 0x1000) is None
    assert not any(map(maps.at, (-1, 0, 1 << 36, 1 << 56, 1 << 64)))
    assert {mapping.path for mapping in maps} == {"/a\rb"}
