"""Whose exception the output holds, and how its last lines are shown."""

from dataclasses import replace

import pytest

from padbpy.collect.output import with_output
from padbpy.model.activity import Activity, Progress
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.job import Job, Launch, Missing
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread, Variable, Wait
from padbpy.protocol.progress import NodeOutput, Raised
from padbpy.report import outside


def handling(kind, message):
    local = Variable("sys.exception()", kind, f'"{message}"')
    return (Frame("<module>", "run.py", 9, None, locals=(local,), language="python"),)


ERROR = "ValueError: bad input"
STACKS = {
    "i": (Frame("<module>", "run.py", 9, None, language="python"),),
    "L": (Frame("MPI_Finalize", None, None, "libmpi.so"), Frame("Py_Exit", None, None, "python3")),
    "H": (Frame("close_files", "run.py", 3, None, language="python"),),
    "K": handling("KeyError", "x"),
    "M": handling("ImportError", ""),
    "?": None,
}


def job(states):
    """A letter for each rank: inside its script, Left it, in a Hook, Gone, or with no stack."""
    ranks = tuple(
        Rank(number, "n0", number, "/bin/python3", "R", None, (Thread(number, STACKS[state]),))
        for number, state in enumerate(states)
        if state != "G"
    )
    gone = [Missing("n0", (n,), "exited", gone=True) for n, s in enumerate(states) if s == "G"]
    about, launch = Job("1", "slurm", "running", "alice", ("n0",)), Launch("1", "srun", len(states))
    return Snapshot(
        about, launch, ("stacks", "progress"), RankTable.of(ranks), tuple(gone), (), Progress(1)
    )


def raised(rank=None, file=None, ended_script=True):
    return Raised(ERROR, ended_script, rank, file)


@pytest.mark.parametrize(
    ("states", "by_node", "expected"),
    [
        ("iLi", [raised()], (ERROR, 1)),
        ("Hii", [raised()], (ERROR, 0)),
        ("iiG", [raised()], (ERROR, 2)),
        ("iLL", [raised()], (ERROR, None)),
        ("iL?", [raised()], (ERROR, None)),
        ("iii", [raised()], (None, None)),
        ("iLL", [raised(2)], (ERROR, 2)),
        ("iiL", [raised(1)], (None, None)),
        ("iLL", [raised(7)], (None, None)),
        ("iLL", [raised(2, "/err.2")], (ERROR, 2)),
        ("LLi", [raised(0, "/shared"), raised(1, "/shared")], (ERROR, None)),
        ("iLi", [raised(0, "/shared"), raised(1, "/shared")], (ERROR, 1)),
        ("iii", [raised(1, ended_script=False)], (ERROR, 1)),
        ("iiL", [raised(ended_script=False)], (ERROR, None)),
    ],
)
def test_an_exception_and_its_rank_need_evidence(states, by_node, expected):
    progress = with_output(job(states), [NodeOutput(1, (), (one,)) for one in by_node]).progress
    assert (progress.exception, progress.raised_by) == expected


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ("iiK", ("KeyError: x (being handled)", 2)),
        ("MKM", ("KeyError: x (being handled)", 1)),
        ("iMM", ("ImportError: (being handled)", 1)),
        ("MMM", (None, None)),
    ],
)
def test_an_exception_in_flight_needs_no_output(states, expected):
    progress = with_output(job(states), []).progress
    assert (progress.exception, progress.raised_by) == expected


def test_the_lines_are_those_of_the_newest_file():
    outputs = [NodeOutput(9.5, ("old",)), NodeOutput(2.5, ("new",))]
    progress = with_output(job("ii"), outputs).progress
    assert (progress.output_age, progress.output) == (2, ("new",))


def quoted(lines, verdict="hung"):
    snapshot = replace(job("i"), progress=Progress(1, output=lines))
    return list(outside.quoted_output(snapshot, Diagnosis(verdict)))[2:]


def test_each_line_takes_one_row():
    wide, controls = quoted(("語" * 80, "\a" * 80))
    assert wide == f"  | {'語' * 46}..."
    assert len(controls) == 100 and controls.isprintable()


def test_nothing_is_quoted_of_a_job_that_progresses_or_is_redacted():
    assert quoted(("step 4",), "progressing") == quoted(("<redacted>",)) == []


@pytest.mark.parametrize(
    ("wait", "thing"),
    [
        (Wait("read", None, "pipe:[123]"), "data on a pipe"),
        (Wait("sendto", None, "socket:[123]"), "room in a socket"),
        (Wait("pause"), "a signal"),
        (Wait("flock", None, "/a.lock"), "a lock on /a.lock"),
    ],
)
def test_the_system_call_alone_is_put_in_plain_words(wait, thing):
    said = outside.blocked(Activity("blocked", "still", wait=wait), " at a.c:1")
    assert said == f"blocked at a.c:1, waiting for {thing}"
