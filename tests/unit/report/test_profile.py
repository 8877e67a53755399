"""The report of a profile, from made-up samples and from a saved one."""

import json
from dataclasses import replace

import pytest

from padbpy import api, calltree
from padbpy.model.job import Job, Launch, Missing
from padbpy.model.profile import ProfileBuilder, RankProfile
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.report import profile
from tests.support import SAMPLES
from tests.support.command import padbpy
from tests.support.frames import stack

SAVED = SAMPLES / "snapshots/v6-profile.json"
MAIN = "_start app; __libc_start_main libc.so.6; main app /u/s.c:9"
WORK = f"{MAIN}; relax app /u/s.c:4"
DUMP = f"{MAIN}; dump app /u/s.c:20; H5Dwrite libhdf5.so.103; write libc.so.6"


def job(*ranks, hosts="aabb", missing=()):
    """Each rank is its shares by stack. It waits for the rest of the time."""
    built = ProfileBuilder()
    for number, work in enumerate(ranks):
        waiting = 1 - sum(work.values())
        places = [built.number(stack(text), None) for text in work]
        places.append(built.number(stack(MAIN), "MPI_Barrier"))
        shares = (*work.values(), waiting)
        built.add(RankProfile(number, 300, waiting, 0, 0, 1, 0, 9, tuple(places), shares))
    return Snapshot(
        Job("7", "slurm", "running", "u", tuple(dict.fromkeys(hosts))),
        Launch("0", "srun", len(hosts)),
        ("stacks", "profile"),
        RankTable.of(Rank(number, host, 1, None) for number, host in zip(range(len(ranks)), hosts)),
        missing,
        profile=built.profile(10),
    )


LIGHT, HEAVY = {WORK: 0.2}, {WORK: 1.0}


def test_what_a_straggler_does_that_the_others_do_not():
    found = profile.keys(job({WORK: 0.2, DUMP: 0.8}, LIGHT, LIGHT, LIGHT))
    assert (found["stragglers"], found["cost"]) == ((0,), 0.6)
    assert [spot["function"] for spot in found["differences"]] == ["dump"]
    assert "80% in dump at s.c:20 (mostly in H5Dwrite), where no other was" in found["summary"]


@pytest.mark.parametrize(
    ("ranks", "hosts", "host", "said"),
    [
        ((HEAVY, HEAVY, LIGHT, LIGHT), "aabb", "a", "are all its ranks: it may be at fault"),
        ((HEAVY, HEAVY, LIGHT, LIGHT), "aaab", "a", "with ranks that keep up"),
        ((HEAVY, LIGHT, HEAVY, LIGHT), "aabb", None, "several nodes"),
    ],
)
def test_whether_they_share_a_node(ranks, hosts, host, said):
    found = profile.keys(job(*ranks, hosts=hosts))
    assert found["shared_host"] == host
    assert said in found["summary"]


def test_no_straggler_is_said_only_of_the_ranks_that_were_seen():
    lost = (Missing("b", (2, 3), "its agent did not answer"),)
    text = "\n".join(profile.lines(job(LIGHT, LIGHT, missing=lost), several=False))
    assert "NO STRAGGLER among the 2 ranks sampled" in text
    assert "MISSING: ranks [2-3] on b" in text


def test_waiting_is_not_put_down_to_communication_while_some_ranks_are_left_out():
    out = padbpy("-i", SAVED, "-r", "0-1").out
    assert "NO STRAGGLER among the 2 ranks sampled" in out
    assert "may be waiting for a rank that was not sampled" in out and "communication" not in out


def test_an_imbalance_that_the_samples_cannot_prove_is_not_denied():
    """As measured on a node with ten times too much to run, where two had six times the work."""
    snapshot = job({WORK: 0.14}, {WORK: 0.61}, {WORK: 0.07}, {WORK: 0.81})
    ranks = (
        replace(rank, samples=43, running=running, queued=1 - running)
        for rank, running in zip(snapshot.profile.ranks, (0.043, 0.108, 0.037, 0.108))
    )
    found = profile.keys(replace(snapshot, profile=replace(snapshot.profile, ranks=tuple(ranks))))
    assert found["stragglers"] == ()
    assert found["summary"].startswith("Ranks [1,3] may hold up the rest.")
    assert found["summary"].endswith("Raise -Oprofile-time.")


def test_a_large_job_and_a_deep_recursion_fit_a_page():
    deep = {MAIN + "; descend app /u/s.c:2" * 900: 1.0}
    snapshot = job(deep, *[LIGHT] * 999, hosts="a" * 1000)
    assert len(list(profile.lines(snapshot, several=False))) < 30
    assert json.loads(json.dumps(profile.keys(snapshot)))["tree"][0]["name"] == "main"


def test_folded_stacks_keep_their_form_whatever_a_function_is_called():
    snapshot = job({WORK: 0.25}, hosts="a")
    frames = snapshot.profile.frames
    object.__setattr__(next(f for f in frames if f.function == "relax"), "function", "a;b\n1")
    assert list(calltree.folded([snapshot])) == ["main;MPI_Barrier 7500", "main;a:b\\n1 2500"]


def test_a_saved_profile_opens_and_can_be_narrowed(tmp_path):
    assert padbpy("-i", SAVED, "--json").document["profile"]["stragglers"] == [2]
    padbpy("-i", SAVED, "-r", "0-1", "--save", tmp_path / "two.json")
    (two,) = api.load(tmp_path / "two.json")
    assert [rank.rank for rank in two.profile.ranks] == [0, 1]
    assert {n for rank in two.profile.ranks for n in rank.stacks} == {
        *range(len(two.profile.stacks))
    }


@pytest.mark.parametrize(("key", "value"), [("rank", 9), ("waiting", 2), ("stacks", [99])])
def test_a_profile_that_does_not_fit_is_refused(key, value, tmp_path):
    document = json.loads(SAVED.read_text())
    document["reports"][0]["snapshots"][0]["profile"]["ranks"][0][key] = value
    (path := tmp_path / "bad.json").write_text(json.dumps(document))
    assert "damaged snapshot" in padbpy("-i", path, status=1).err


def test_folded_stacks_need_a_profile(tmp_path):
    report, path = SAMPLES / "snapshots/v1-full-report.json", tmp_path / "stacks"
    assert "not enough for --profile" in padbpy("-i", report, "--folded", path, status=1).err
    assert "--profile" in padbpy("-i", report, "-x", "--folded", path, status=2).err
    assert not path.exists()
