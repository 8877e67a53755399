"""What the report shows below its verdict."""

from dataclasses import replace

import pytest

from padbpy.config.settings import Settings
from padbpy.model.job import Job
from padbpy.model.queues import Communicator, Message, MpiCall, Queues
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.report import full, queues
from padbpy.report.padb.queues import per_rank
from tests.support.frames import stack

START = "_start sim; __libc_start_main libc.so.6; __libc_start_call_main libc.so.6"
MAIN = "main sim /s/main.c:9"
WAIT = "PMPI_Barrier libmpi.so.40"
THREAD = "clone3 libc.so.6; start_thread libc.so.6"


def rank(number, *stacks, host="a", exe="/home/ann/sim"):
    threads = (Thread(1, stack(one) if type(one) is str else one) for one in stacks)
    return Rank(number, host, 1, exe, threads=tuple(threads))


def body(*ranks):
    snapshot = Snapshot(
        Job(id="1", rmgr="local", state="running", owner="ann", hosts=("a",)),
        table=RankTable.of(ranks),
    )
    lines = list(full.full_report(snapshot, Settings(), several=False))
    return [
        line[2:] for line in lines[lines.index("Stacks") + 1 : lines.index("Message queues") - 1]
    ]


def test_a_stripped_program_starts_at_its_own_code_and_is_told_once_how_to_get_lines():
    frames = f"{START.replace('_start sim', '- sim')}; - sim; {WAIT}"
    assert body(rank(0, frames), rank(1, frames)) == [
        "[0-1] ?? in sim+0x10",
        "  MPI_Barrier",
        "No line numbers were found in sim. To get them, build it with -g, and do not strip it.",
    ]
    assert "-dbgsym" in body(rank(0, frames, exe="/usr/bin/sim"))[-1]


def test_a_librarys_frames_are_folded_and_its_lines_are_not_asked_for():
    names = ("KSPSolve", "-", "KSPCycle", "-", "VecNorm")
    inside = "; ".join(f"{name} libpetsc.so" for name in names)
    assert body(rank(0, f"{START}; {MAIN}; {inside}; {WAIT}")) == [
        "[0] main at main.c:9",
        "  KSPSolve in libpetsc.so (and 3 library frames)",
        "  VecNorm in libpetsc.so",
        "  MPI_Barrier",
    ]


def test_an_exit_handler_keeps_its_exit():
    assert body(rank(0, f"{START}; exit libc.so.6; flush sim /s/a.c:2"))[0] == "[0] exit"


def test_mutual_recursion_of_any_depth_is_one_branch():
    cycle = "even sim /s/a.c:1; odd sim /s/a.c:2; "
    assert body(*(rank(n, f"{MAIN}; {cycle * (50 + n)}{WAIT}") for n in range(3))) == [
        "[0-2] main at main.c:9",
        "  even at a.c:1 (50 to 52 times)",
        "  odd at a.c:2 (50 to 52 times)",
        "  MPI_Barrier",
    ]


def test_like_threads_are_counted():
    idle = [stack(f"{THREAD}; rest sim /s/a.c:1; pause libc.so.6")] * 4000
    pool = [stack(f"{THREAD}; - libgomp.so.1")] * 63
    assert body(rank(0, MAIN, *idle, *pool))[3:] == [
        "[0] rest at a.c:1 (4,000 threads)",
        "  pause",
        "(63 threads of OpenMP's own not shown; see -x)",
    ]


@pytest.mark.parametrize("vague", ["- libgrid.so", "halo libgrid.so"])
def test_a_node_that_lacks_a_librarys_symbols_does_not_split_the_tree(vague):
    named, vague = (f"{MAIN}; {one}; {WAIT}" for one in ("halo libgrid.so /s/h.c:3", vague))
    lines = body(rank(0, named), rank(1, vague, host="b"))
    assert lines[:3] == ["[0-1] main at main.c:9", "  halo at h.c:3", "  MPI_Barrier"]
    assert lines[3].startswith("(for rank 1, some names or lines are guessed")
    # On one node it is another function, and with two candidates it could be either.
    other = rank(2, named.replace("h.c:3", "h.c:4"))
    for ranks in ([rank(1, vague)], [rank(1, vague, host="b"), other]):
        assert any("─ [1] " in line for line in body(rank(0, named), *ranks))


def with_variables(number, file, *variables):
    frame = Frame("step", file, 3, "sim", locals=tuple(Variable(*one) for one in variables))
    return rank(number, (frame,))


def test_only_the_users_variables_are_shown_and_no_line_is_long():
    kind = "std::vector<double, std::allocator<double> >"
    ranks = [
        with_variables(
            n,
            "a.f90",
            ("__for_range", "int", "1"),
            ("_label", "int", "4"),
            ("ubound.0", "int", "4"),
            ("host", "char [64]", f'"v5", \'\\000\' <repeats 14 times>, "{n}"'),
            ("p", "int *", f"0x7ffd0000000{n}"),
            ("gone", "int", None),
            ("u", kind, f"std::vector of length 90, capacity 90 = {{{f'{n}, ' * 90}}}"),
        )
        for n in range(2)
    ]
    lines = body(*ranks)
    assert max(map(len, lines)) <= 110
    assert [line.strip()[:24] for line in lines[1:]] == [
        'char [64] host = "v5" (r',
        "int *p = 0x... (ranks [0",
        "std::vector<double> u =",
        "90 elements = {0, 0, 0, ",
        "90 elements = {1, 1, 1, ",
        "values unknown: gone",
    ]


def test_of_many_variables_one_that_differs_is_kept():
    same = [(f"v{index}", "int", "0") for index in range(30)]
    lines = body(*(with_variables(n, "a.c", *same, ("step", "int", str(n))) for n in range(2)))
    assert [line.strip() for line in lines[-2:]] == [
        "int step = 0 (rank 0), 1 (rank 1)",
        "and 15 more variables; see -X",
    ]


def holding(number, communicators, receives=(), totals=None):
    made = tuple(Communicator(f"c{n}", n, 2, 0, "0-1") for n in range(communicators))
    return Rank(number, "a", 1, None, queues=Queues(made, tuple(receives), (), (), totals=totals))


def test_idle_communicators_are_left_out():
    call = MpiCall("MPI_Barrier", "c9", None, None, None, communicator_id=9)
    one = replace(holding(0, 30, [Message("c4", 1, 7, None, 4)] * 20), mpi_call=call)
    assert list(queues.summary(RankTable.of([one]))) == [
        "Communicator c4: size 2, world ranks [0-1]",
        "Communicator c9: size 2, world ranks [0-1]",
        "Rank 0: in MPI_Barrier on c9",
        "        receive from rank 1, tag 7, on c4 (20 times)",
    ]


def test_a_call_is_not_repeated_by_its_own_message():
    call = MpiCall("MPI_Recv", "c0", 1, 7, None, 4, 0, "receive")
    receives = [Message("c0", 1, 7, 4, 0), Message("c0", 1, 8, 4, 0)]
    assert list(queues.summary(RankTable.of([replace(holding(0, 1, receives), mpi_call=call)])))[
        1:
    ] == [
        "Rank 0: in MPI_Recv on c0, from rank 1, tag 7, 4 bytes",
        "        receive from rank 1, tag 8, 4 bytes, on c0",
    ]


def test_nothing_claims_that_a_cut_list_of_communicators_is_whole():
    receives = [Message(f"c{n}", 1, 7, 4, n) for n in range(25)]
    one = holding(0, 1000, receives, {"communicators": 1200})
    more = "and 5 more seen in use; -Q lists each rank's first 1,000 communicators"
    assert more in queues.summary(RankTable.of([one]))
    assert per_rank(one)[-1] == "and 200 more communicators"


def test_the_suspects_messages_are_shown_in_a_large_job():
    ranks = [holding(n, 1, [Message("c0", n + 1, n, 4, 0)]) for n in range(100)]
    lines = list(queues.summary(RankTable.of(ranks), [70]))
    assert (
        lines[1].startswith("Rank 70: ") and lines[-1] == "and 84 more ranks; -Q lists every rank"
    )
