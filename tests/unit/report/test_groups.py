"""The report's section on PyTorch's process groups."""

from dataclasses import replace

from padbpy.features.compare import view
from padbpy.features.compare.moves import compare
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.histories import Collective, GroupHistory, Histories, Site
from padbpy.model.job import Job
from padbpy.model.queues import NO_RUNTIME, Communicator, MpiCall, Queues
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Thread
from padbpy.page.ranks import _queues
from padbpy.report import queues
from padbpy.report.padb.queues import characters, heading, per_rank
from padbpy.runtimes.torch import NO_GROUP
from tests.support.frames import stack

JOB = Job(id="1", rmgr="local", state="running", owner="ann", hosts=("a",))
DEFAULT = "the default group"
STEP = Collective(11, "all_reduce", True, "float32[8]", 32, Site("train.py", 80, "backward"))
STUCK = Collective(12, "barrier", False, site=Site("train.py", 88, "barrier"))
WAITING = GroupHistory(0, "gloo", 12, 12, (STEP, STUCK), 41, 1800)
LATE = GroupHistory(0, "gloo", 11, 12, (STEP,))


def rank(number, *histories, size=3, more=(), call=None, setting=None):
    groups = (Communicator(DEFAULT, 0, size, number, f"0-{size - 1}"), *more)
    held = Histories(histories, setting=setting)
    own = Queues(groups, None, None, None, library="PyTorch 2.13.0", histories=held)
    return Rank(number, "a", 1, "python", queues=own, mpi_call=call)


def section(*ranks, verdict="hung", suspects=()):
    return list(queues.section(RankTable.of(ranks), Diagnosis(verdict, suspects=suspects)))


def test_who_is_behind_and_what_each_issued():
    ranks = (rank(0, WAITING), rank(1, LATE), rank(2, WAITING))
    assert queues.title(ranks) == "Process groups (PyTorch 2.13.0)"
    assert section(*ranks) == [
        "The default group: ranks [0-2], gloo",
        "  Rank 1: behind by 1, with 11 collectives issued, all finished",
        "    11  all_reduce  float32[8]  in backward at train.py:80",
        "  Ranks [0,2]: 12 collectives issued; number 12 has not finished in 41s (timeout 30m00s)",
        "    11  all_reduce  float32[8]  in backward at train.py:80",
        "    12  barrier                 at train.py:88              unfinished",
    ]


def test_ranks_that_run_are_not_compared():
    lines = section(rank(0, WAITING), rank(1, LATE), verdict="progressing")
    assert len(lines) == 2 and "behind" not in "".join(lines)


def test_what_is_unknown_is_not_shown_as_none_or_finished():
    unread = GroupHistory(0, "nccl", None, None)
    assert section(rank(0, unread, size=2))[0].endswith("its collectives are unknown")
    counted = GroupHistory(0, "nccl", 5, None)
    assert section(rank(0, counted), rank(1, unread))[0].endswith("5 collectives issued by rank 0")


def test_a_group_that_a_member_lacks_a_rank_with_none_and_the_setting():
    pair = Communicator("group 1", 1, 2, 0, "0-1")
    call = MpiCall("recv", DEFAULT, 2, 0, None, direction="receive")
    unjoined = Rank(2, "a", 1, "python", queues=Queues.unknown(NO_RUNTIME))
    first = rank(0, LATE, more=[pair], setting="TORCH_FR_BUFFER_SIZE=2000")
    assert section(first, rank(1, LATE, call=call), unjoined)[1:] == [
        "Group 1: ranks [0-1]; its collectives are unknown",
        "  Rank 1 has no such group.",
        "Rank 1: in recv on the default group, from rank 2, tag 0",
        "Rank 2: no process group was found",
        "To record every collective and its line, start the job with TORCH_FR_BUFFER_SIZE=2000.",
    ]


def test_many_kinds_of_rank_keep_the_suspect_and_fit_a_screen():
    ranks = [rank(n, GroupHistory(0, "gloo", n, n + 1), size=500) for n in range(500)]
    lines = section(*ranks, suspects=(321,))
    assert len(lines) < 10 and any("Rank 321: behind by 178" in line for line in lines)


def test_of_many_groups_those_in_use_are_shown():
    more = [Communicator(f"group {n}", n, 3, 0, "0-2") for n in range(1, 201)]
    unused = [GroupHistory(n, "gloo", 0, 1) for n in range(199)]
    used = replace(LATE, communicator_id=199), replace(WAITING, communicator_id=200)
    own = rank(0, *unused, *used, more=more)
    heads = [line.partition(":")[0] for line in section(own) if line[0] != " "]
    assert heads[:3] == ["Group 200", "Group 199", "The default group"]
    on_page = [text for label, text in _queues(own.queues) if label == "Member of"]
    assert [text[:9] for text in on_page[:2]] == ["group 200", "group 199"]
    assert on_page[-1] == "and 193 more"


def test_a_job_that_has_made_no_group_hears_nothing_of_mpi():
    ranks = (Rank(0, "a", 1, "python", queues=Queues.unknown(NO_GROUP)),)
    assert (queues.title(ranks), section(*ranks)) == ("Process groups", [f"Rank 0: {NO_GROUP}"])
    assert per_rank(ranks[0]) == [NO_GROUP]
    assert "MPI" not in "".join(heading(Snapshot(JOB, table=RankTable.of(ranks))))


def test_q_lists_each_collective_and_no_queue():
    lines = per_rank(rank(0, WAITING))
    assert lines[0] == f"comm0: name: '{DEFAULT}'" and lines[-1].endswith("unfinished")
    assert "unknown" not in "".join(lines)


def test_the_one_line_view_knows_torchs_calls():
    ranks = tuple(
        rank(n, LATE, call=MpiCall.named(c)) for n, c in enumerate(("barrier", "all_reduce"))
    )
    snapshot = Snapshot(JOB, table=RankTable.of(ranks))
    assert characters(snapshot) == "bR" and "MPI" not in "".join(heading(snapshot))


def test_a_rank_that_has_issued_more_has_moved():
    def snapshot(history):
        own = replace(rank(0, history), threads=(Thread(1, stack("<module> py /s/train.py:1")),))
        return Snapshot(JOB, table=RankTable.of((own,)))

    lines = list(view.lines(compare(snapshot(LATE), snapshot(WAITING))))
    assert lines[-1].strip() == "but its count of collectives went from 11 to 12"
