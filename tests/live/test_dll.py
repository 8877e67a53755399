"""Queues through a message-queue DLL, against a stand-in for a vendor's library."""

import pytest

from tests.support.command import functions, only_rank
from tests.support.jobs import build, running


def dll(*flags):
    return build("vendor_dll.c", flags=("-shared", "-fPIC", *flags))


def report(advertised, *arguments, damage=(), flags=("-g",)):
    with running([build("vendor_mpi.c", flags=flags), advertised, *damage]) as job:
        rank = only_rank(job.id, "--full-report", "-Ogdb-budget=0", *arguments)
    assert "main" in functions(rank)
    return rank["queues"]


@pytest.mark.parametrize("named_by", ["the library", "the setting"])
def test_every_field(named_by):
    queues = report(dll()) if named_by == "the library" else report("/gone", f"-Ompi-dll={dll()}")
    assert queues["communicators"] == [
        {"name": "rows", "id": 9, "size": 3, "rank": 0, "members": "7,3-4"}
    ]
    rows = {"communicator": "rows", "communicator_id": 9}
    assert queues["sends"] == [{**rows, "peer": 4, "tag": 5, "bytes": 800}]
    assert queues["receives"] == [{**rows, "peer": "any", "tag": "any", "bytes": 4}]
    assert queues["unexpected"] is None


@pytest.mark.wide
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("crash", "it crashed"),
        ("hang", "took more than"),
        ("loop", "took more than"),
        ("wild", "cannot read memory"),
        ("no types", "no debug information for operation_t"),
        ("no file", "cannot open shared object"),
    ],
)
def test_a_fault_costs_only_the_queues(fault, reason):
    queues = report(
        dll(*{"crash": ["-DCRASH"], "hang": ["-DHANG"]}.get(fault, ())),
        *(["-Ompi-dll=/no/such.so"] if fault == "no file" else ()),
        damage=[fault] if fault in ("loop", "wild") else (),
        flags=("-g0",) if fault == "no types" else ("-g",),
    )
    assert queues["sends"] is queues["receives"] is queues["communicators"] is None
    assert reason in queues["reason"]
