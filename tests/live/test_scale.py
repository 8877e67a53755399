"""A large job, replayed from what a real agent said. scripts/bench times larger ones."""

import json

from padbpy import api
from tests.support import simulation
from tests.support.jobs import OPEN_MPI, build, mpi_job


def test_five_thousand_ranks_merge_into_a_short_report(tmp_path, capsys):
    with mpi_job(OPEN_MPI, 4, build("receive_ring.c", OPEN_MPI)) as job:
        answers = simulation.record(job.id)
    assert len(set(answers["Inspect"].frames)) == len(answers["Inspect"].frames)
    simulation.enlarge(answers, 50, 100, tmp_path / "said")

    assert simulation.replay(tmp_path / "said", ["--full-report"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "5,000 ranks on n[0-49]" in lines[0]
    assert lines[2].startswith("HUNG") and "cycle: 0 -> 1 -> 2" in lines[4]
    assert lines[lines.index("Stacks") + 1] == "  [0-4999] main at receive_ring.c:7"
    assert len(lines) < 150

    assert simulation.replay(tmp_path / "said", ["-Q", "--json"]) == 0
    last = json.loads(capsys.readouterr().out)["ranks"][-1]
    assert (last["rank"], last["host"], last["queues"]["receives"][0]["peer"]) == (4999, "n49", 0)


def test_ranks_with_their_own_tags_and_sizes_are_a_few_states_and_keep_them():
    with mpi_job(OPEN_MPI, 12, build("uneven_ring.c", OPEN_MPI)) as job:
        (snapshot,) = api.collect(str(job.id))
    assert any(like.figures for like in snapshot.table.like)
    said = [(call.peer, call.tag, call.bytes) for call in (r.mpi_call for r in snapshot.ranks)]
    assert said == [((n + 1) % 12, n, 100 * n + 1) for n in range(12)]
    assert api.diagnose(snapshot).suspects == tuple(range(12))
