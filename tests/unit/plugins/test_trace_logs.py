"""Finding lines in logs that are compressed, damaged or enormous."""

import bz2
import gzip
import lzma
import os
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy_plugins.pbs import logs


def found(path, needle=b"needle"):
    unread = []
    lines = [line.text for line in logs.search(str(path), needle, b"", unread)]
    return lines, [log.reason for log in unread]


def two_members(data):
    return gzip.compress(data[:7]) + gzip.compress(data[7:]) + b"\0" * 9


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([b"needle", b"need", b"le", b"\n", b"\xff", b"\0", b"x" * 30])),
    st.sampled_from([8, 13, 64]),
    st.sampled_from([bytes, gzip.compress, two_members, bz2.compress, lzma.compress]),
)
def test_it_finds_what_splitting_the_whole_file_finds(tmp_path_factory, pieces, block, pack):
    data, path = b"".join(pieces), tmp_path_factory.getbasetemp() / "searched"
    path.write_bytes(pack(data))
    expected = [line.decode(errors="replace") for line in data.split(b"\n") if b"needle" in line]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logs, "_BLOCK", block)
        assert found(path) == (expected, [])


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[: len(data) // 2], "ends early"),
        (lambda data: data[:-8] + b"12345678", "damaged"),
        (lambda data: data + b"garbage", "damaged"),
    ],
)
def test_what_comes_before_damage_is_kept(tmp_path, damage, reason):
    filler = random.Random(1).randbytes(5000).hex().encode()
    (tmp_path / "log").write_bytes(damage(gzip.compress(b"a needle\n" + filler)))
    lines, (why,) = found(tmp_path / "log")
    assert lines == ["a needle"]
    assert reason in why


def test_files_that_cannot_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "zstd").write_bytes(b"\x28\xb5\x2f\xfd needle")
    assert found(tmp_path / "pipe") == ([], ["it is not a regular file"])
    assert found(tmp_path / "absent") == ([], ["no such file or directory"])
    assert found(tmp_path) == ([], ["is a directory"])
    assert "zstd" in found(tmp_path / "zstd")[1][0]


@pytest.mark.parametrize("size", [1 << 26, pytest.param(1 << 30, marks=pytest.mark.wide)])
def test_an_enormous_line_takes_little_memory(tmp_path, size):
    with open(tmp_path / "log", "wb") as file:
        file.write(b"needle 1")
        file.seek(size)
        file.write(b"needle 2\nneedle 3\n")
    tracemalloc.start()
    try:
        lines, unread = found(tmp_path / "log")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert ([line.strip("\0") for line in lines], unread) == ([f"needle {n}" for n in "123"], [])
