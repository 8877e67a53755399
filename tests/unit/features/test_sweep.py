"""A sweep's lines from snapshots, its view, and its workers."""

import os
import pwd
import time
from dataclasses import replace
from unittest import mock

import pytest

from padbpy import api
from padbpy.collect.beside import with_other_work
from padbpy.config.settings import Settings
from padbpy.features.sweep import judge, mode, view
from padbpy.features.sweep.listing import Target
from padbpy.features.sweep.look import task_for
from padbpy.features.sweep.workers import MOST_ON_A_HOST, Task, _Pool, side_by_side
from padbpy.model.activity import Activity, Progress
from padbpy.model.job import Job, Missing
from padbpy.model.sweep import Sweep
from padbpy.privacy.masking import released
from padbpy.protocol.progress import Beside
from tests.support import ROOT, SAMPLES
from tests.support.command import padbpy
from tests.unit.verdict.test_verdict import BARRIER, COMPUTING, receive
from tests.unit.verdict.test_verdict import job as snapshot

JOB = Job("1", "slurm", "running", "alice", ("n0",), elapsed_seconds=36000)
SAMPLE = SAMPLES / "snapshots/v6-sweep.json"
RING = snapshot(receive(1), receive(0))
HEALTHY = snapshot(COMPUTING, COMPUTING)
BLOCKED = Activity("blocked", "still", seconds=1800)


def line(*snapshots, cpus=8, silence=None, age=None, job=JOB, busy=False):
    progress = Progress(1, silence, stall_timeout=30)
    launches = [judge.Launch.of(replace(s, progress=progress))._replace(age=age) for s in snapshots]
    return judge.judged(job, cpus, launches, sum(launch.size for launch in launches), busy=busy)


def cost(found):
    return found.bound, found.hung_seconds, found.wasted_core_hours


def text(*lines, **more):
    return "\n".join(view.lines(Sweep(lines, **more), 100))


def test_a_halted_rank_gives_a_lower_bound():
    found = line(snapshot(BLOCKED, BARRIER), silence=7200)
    assert (cost(found), found.seconds, found.place) == (("at least", 1800, 4), 1800, "a.c:9")
    assert ">=30m00s" in text(found) and "at least 4 core-hours" in text(found)


@pytest.mark.parametrize(
    ("silence", "age", "expected"),
    [
        (3600, 7200, ("about", 3600, 8)),
        (3600, None, ("about", 3600, 8)),
        (9000, 7200, ("at most", 7200, 16)),  # an earlier step wrote that
        (1, 7200, ("at most", 7200, 16)),  # something else writes there
        (None, 7200, ("at most", 7200, 16)),
        (None, None, ("at most", 36000, 80)),
        (50000, 72000, ("at most", 36000, 80)),  # it was suspended for the rest
    ],
)
def test_a_deadlock_that_spins_gets_what_the_evidence_supports(silence, age, expected):
    found = line(RING, silence=silence, age=age)
    assert (cost(found), found.seconds) == (expected, None)


def test_what_is_not_known_is_not_zero():
    found = line(RING, job=replace(JOB, elapsed_seconds=None))
    assert cost(found) == (None, None, None)
    assert text(found).splitlines()[1].split()[:5] == ["1", "HUNG", "?", "8", "?"]
    assert "Wasted" not in text(found) and "not known" in text(line(RING), found)


def test_only_the_stuck_ranks_waste_while_others_work():
    beside = line(HEALTHY, RING, cpus=64, age=3600)
    assert (beside.launches, beside.wasted_core_hours) == (("hung", "progressing"), 2)
    assert "(1 of 2 launches)" in text(beside)
    within = line(snapshot(receive(1), receive(0), COMPUTING), cpus=64, age=3600)
    assert within.wasted_core_hours == 2
    assert line(RING, RING, cpus=64, age=3600).wasted_core_hours == 64
    assert line(RING, cpus=64, age=3600, busy=True).wasted_core_hours == 2
    assert line(RING, cpus=None, age=3600).wasted_core_hours == 2


@pytest.mark.parametrize(
    ("others", "busy", "verdict"),
    [
        ((), False, "hung"),
        ((), True, "slow"),
        ((HEALTHY,), False, "slow"),
        ((RING,), False, "hung"),
        ((snapshot(BLOCKED),), False, "hung"),
        ((snapshot(replace(BLOCKED, seconds=5)),), False, "slow"),
    ],
)
def test_an_idle_helper_beside_a_working_program_is_no_hang(others, busy, verdict):
    fleet = mock.Mock(ask=lambda *_: {"n0": Beside(busy)})
    seen = [
        replace(s, progress=Progress(1, stall_timeout=30)) for s in (snapshot(BLOCKED), *others)
    ]
    found = judge.judged(JOB, 8, [judge.Launch.of(with_other_work(fleet, seen)[0])], 1)
    assert (found.verdict, found.wasted_core_hours is None) == (verdict, verdict == "slow")
    assert found.summary.endswith("may yet end that wait.") == (verdict == "slow")
    assert "a hang" not in found.summary


def test_the_worst_come_first():
    unproven = snapshot(receive(1), receive(0), activity=Activity("mpi", "unseen"))
    lines = [
        line(RING, cpus=1000, silence=600),
        line(snapshot(BLOCKED, BARRIER)),
        line(RING, job=replace(JOB, elapsed_seconds=None)),
        line(unproven),
        line(snapshot(COMPUTING, BARRIER)),
        judge.failed(JOB, 8, Missing(None, None, "no way in")),
        line(HEALTHY),
        judge.not_running(replace(JOB, state="finished"), 8),
    ]
    assert sorted(lines[3:] + lines[2::-1], key=judge.order) == lines
    statuses = [mode.status(Sweep(tuple(lines[start:]))) for start in (0, 3, 6, 8)]
    assert statuses == [4, 3, 0, 0]
    assert "8 jobs of alice: 3 hung, 2 unknown, 1 slow, 1 progressing, 1 ended." in text(*lines)


def test_names_stay_text_and_owners_show_only_if_they_differ():
    odd = line(HEALTHY, job=replace(JOB, name="a\n2 HUNG\x1b[2J"))
    assert "a\\n2 HUNG\\x1b[2J" in text(odd) and "OWNER" not in text(odd)
    assert "OWNER" in text(odd, line(HEALTHY, job=replace(JOB, owner="bob")))
    assert text(user="ada", pending=2) == "No running jobs of ada. In the queue: 2 pending."


@pytest.mark.parametrize("name", ["outside-crashed", "outside-dead", "root_exception"])
def test_a_line_agrees_with_the_jobs_own_report(name):
    (seen,) = api.load(ROOT / f"tests/replay/recorded/{name}-openmpi.json.gz")
    found = judge.judged(seen.job, None, [judge.Launch.of(seen)], 4)
    (document,) = view.documents(Sweep((found,)))
    own = api.as_dict(seen)
    assert {**document["diagnosis"], "suspects": list(found.suspects)} == own["diagnosis"]
    assert document["job"] == own["job"] and (found.place or "") in found.summary


def test_redaction_leaves_no_message_of_the_programs():
    raised = replace(RING, progress=Progress(1, exception="ValueError: patient 17", raised_by=0))
    sweep = Sweep((judge.judged(JOB, 2, [judge.Launch.of(raised)], 2),))
    assert "patient" in repr(sweep) and "patient" not in repr(released(sweep, redact=True))
    (document,) = view.documents(released(sweep, redact=True))
    assert document["diagnosis"]["summary"] == "Ranks [0-1] wait for each other."


def test_the_sample_shows_what_the_manual_does():
    page = (ROOT / "docs/sweep.md").read_text()
    shown = page.partition("$ padbpy --sweep --all-users\n")[2].partition("```")[0]
    assert padbpy("-i", SAMPLE, status=4).out == shown
    documents = padbpy("-i", SAMPLE, "--json", "-Oredact=yes", status=4).documents
    assert [document["schema"] for document in documents] == [1] * 10
    assert "padbpy_sweep_verdict{" in padbpy("-i", SAMPLE, "--prometheus", status=4).out


@pytest.mark.parametrize(
    ("flags", "rmgr", "said"),
    [
        ("-u bob --all-users", "mpirun", "only one of them"),
        ("-x", "mpirun", "cannot be used with"),
        ("", "local", "needs pids"),
        ("-u no-one --prometheus", "mpirun", "has no user no-one"),
        (f"-u bob -i {SAMPLE}", "mpirun", "-i cannot be used with --user"),
    ],
)
def test_flags_that_do_not_fit(flags, rmgr, said):
    assert said in padbpy("--sweep", *flags.split(), rmgr=rmgr, status=2).err


def test_no_jobs_is_no_error():
    uid = str(pwd.getpwnam("daemon").pw_uid)
    assert padbpy("--sweep", "-u", uid).out == "No running jobs of daemon.\n"
    assert "padbpy_sweep_jobs" in padbpy("--sweep", "-u", "daemon", "--prometheus").out


def test_all_users_needs_a_sweep():
    assert "--all-users is for --sweep" in padbpy("--all-users", status=2).err


def test_a_task_costs_only_its_own_result():
    tasks = [
        Task("stalls", lambda _: time.sleep(60), 0.1),
        Task("crashes", lambda _: os.kill(os.getpid(), 9), 60),
        Task("raises", lambda _: 1 / 0, 60),
        Task("large", lambda connected: (connected(), "." * 1_000_000)[1], 60),
    ]
    *failures, large = side_by_side(tasks, Settings())
    for failure, words in zip(failures, ("within 0.1 s", "signal 9", "ZeroDivisionError")):
        assert words in failure.reason
    assert len(large) == 1_000_000


def at_first(tasks, **settings):
    """The names of those that start before any has said anything."""
    pool = _Pool(tasks, replace(Settings(), **settings))
    try:
        pool._start_more()
        return [tasks[worker.index].name for worker in pool._workers.values()]
    finally:
        pool.close()


def test_the_limits_hold():
    def task(name, *hosts, logins=1):
        return Task(name, lambda _: None, 60, hosts, logins)

    assert at_first([task(name, name) for name in "abc"], sweep_jobs=2) == ["a", "b"]
    crowd = [task("a", "n1")] * (MOST_ON_A_HOST + 1)
    assert at_first([*crowd, task("b", "n2")]) == ["a"] * MOST_ON_A_HOST + ["b"]
    sizes = [task("a", logins=3), task("b", logins=3), task("c")]
    assert at_first(sizes, fanout=4) == ["a", "c"]


def test_a_large_job_leaves_logins_for_others():
    large = Target(None, replace(JOB, hosts=tuple(f"n{n}" for n in range(500))), Settings())
    assert [task_for(large, among=count).logins for count in (1, 2, 100)] == [64, 32, 16]
