"""Naming a library of the MPICH family, and choosing and checking its layout."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.agent.mpi.mpich import layouts
from padbpy.agent.mpi.mpich.layouts import BadLayouts
from padbpy.agent.mpi.mpich.vendors import Build, build_in
from tests.support.mpich_table import ROWS

ROW = layouts.shipped()[0]
TEXT = layouts.dumps([ROW])
BASE = b"\0003.4a2\0unreleased\0ch4:ofi\0"


@pytest.mark.parametrize(
    ("constants", "name"),
    [
        (
            b"\0002.9.1\0" + bytes(300) + b"\0004.3.2\0Mon Oct 6\0ch4:ucx ofi\00017:2:5\0",
            "MPICH 4.3.2",
        ),
        (BASE + b"Intel(R) MPI Library %s for Linux* OS\0002021.19.2\0", "Intel MPI 2021.19.2"),
        (BASE + b"Intel(R) MPI Library %s for Linux* OS\0", "Intel MPI"),
        (BASE + b"MPI VERSION    : CRAY MPICH version 8.1.25.17 (ANL", "Cray MPICH 8.1.25.17"),
        (BASE + b"MPI VERSION    : CRAY MPICH version %s (ANL base %s)", "Cray MPICH"),
        (b"MVAPICH2 Version      :\t%s\0002.3.7\0ch3:mrail\0", "MVAPICH 2.3.7"),
        (b"\0001.2.3\0", "MPICH or a derivative"),
    ],
)
def test_a_library_is_named_by_its_constants(constants, name):
    assert build_in(constants).name == name


@given(st.lists(st.sampled_from([b"\0", b"ch4:", b"4.", b"1", b"\xff", b"CRAY MPICH version "])))
def test_any_constants_have_a_name(pieces):
    assert build_in(b"".join(pieces)).name


def test_the_table_has_each_build_as_the_script_writes_it():
    assert len(layouts.shipped()) == len(ROWS)
    for row, name in zip(layouts.shipped(), ROWS):
        assert row.build.name.startswith(name.partition(" on ")[0])
    assert layouts.dumps(layouts.shipped()) == Path(layouts.TABLE).read_text()


def test_a_layout_serves_its_own_series_and_device():
    rows = [replace(ROW, version=version) for version in ("4.2.1", "4.2.3", "4.3.0")]

    def versions(*build):
        return [row.version for row in layouts.candidates(rows, Build(*build))]

    assert versions("MPICH", "4.2.3", ROW.device) == ["4.2.3", "4.2.1"]
    assert not versions("MPICH", "4.2.3", "ch4:other")
    assert not versions("MVAPICH", "4.2.3", ROW.device)
    assert not versions("MPICH", None, ROW.device)


@given(st.integers(0, len(TEXT) - 1), st.integers(0, 9), st.text('019"{[,:e-', max_size=2))
def test_a_file_that_was_edited_is_refused_or_means_the_same(at, length, other):
    try:
        assert layouts.loads(TEXT[:at] + other + TEXT[at + length :]) == [ROW]
    except BadLayouts as error:
        assert str(error)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (TEXT[:-20], "cut short"),
        ("", "missing or empty"),
        ("[" * 100000, "not a file of layouts"),
        (TEXT.replace('"name": 116', '"name": 120'), "has been changed"),
        (TEXT.replace('"format": 1', '"format": 9'), "another version"),
    ],
    ids=range(5),
)
def test_what_is_wrong_with_a_file(text, said):
    with pytest.raises(BadLayouts, match=said):
        layouts.loads(text)
