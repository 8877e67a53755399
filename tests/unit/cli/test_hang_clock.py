"""When --run reports on a hang, and when it ends one."""

from dataclasses import replace

import pytest

from padbpy.cli.run.clock import HangClock, SlowClock, period, relaxed
from padbpy.model.diagnosis import Diagnosis
from padbpy.protocol.progress import RankCounters, ThreadCounters
from padbpy_plugins.slurm.srun import own_step

CYCLE = Diagnosis("hung", (0, 1), permanent=True)
PIPE = Diagnosis("hung", (0, 1))
QUIET = RankCounters(7, 100, 1, 1, (ThreadCounters(7, 5.0, 3),))


def after(diagnoses, kill="auto", clock=None, start=0, vitals=lambda now: {0: QUIET}):
    """A clock with a timeout of 3, after a check each second."""
    clock = clock or HangClock(3, kill)
    for now, diagnosis in enumerate(diagnoses, start):
        clock.record(diagnosis, now)
        if clock.would_end(diagnosis):
            clock.guard.record(vitals(now), None, now)
    return clock


def due(clock):
    return clock.report_due, clock.end_due


def test_nothing_is_due_before_the_whole_timeout():
    assert due(after([CYCLE] * 3)) == (False, False)
    assert due(after([CYCLE] * 4)) == (True, True)


@pytest.mark.parametrize(
    "other",
    [*map(Diagnosis, ("slow", "unknown", "progressing")), Diagnosis("hung", (2,), permanent=True)],
)
def test_any_other_check_starts_the_clock_again(other):
    assert due(after([CYCLE] * 3 + [other] + [CYCLE] * 3, "always")) == (False, False)


@pytest.mark.parametrize("verdict", ["slow", "unknown", "progressing"])
def test_only_hung_counts(verdict):
    assert due(after([Diagnosis(verdict, (1,), permanent=True)] * 9, "always")) == (False, False)


@pytest.mark.parametrize(
    ("kill", "cycle", "pipe"),
    [("auto", True, False), ("always", True, True), ("never", False, False)],
)
def test_hang_kill(kill, cycle, pipe):
    assert due(after([CYCLE] * 4, kill)) == (True, cycle)
    assert due(after([PIPE] * 4, kill)) == (True, pipe)


def test_the_wait_must_be_permanent_for_the_whole_timeout():
    assert due(after([PIPE] * 3 + [CYCLE] * 3)) == (True, False)
    assert after([PIPE] * 3 + [CYCLE] * 4).end_due


@pytest.mark.parametrize("kill", ["auto", "always"])
def test_a_hang_beside_work_is_only_reported(kill):
    beside = replace(CYCLE, active=(2,))
    assert due(after([beside] * 5 + [CYCLE] * 3, kill)) == (True, False)
    assert after([beside] * 5 + [CYCLE] * 4, kill).end_due


@pytest.mark.parametrize(
    ("change", "objection"),
    [
        ({"characters": 101}, "read or written"),
        ({"messages": 2}, "exchanged"),
        ({"frames": 2}, "worked"),
        ({"efforts": (ThreadCounters(7, 5.1, 3),)}, "worked"),
        ({"efforts": (ThreadCounters(7, 5.1, 3, in_mpi=True),)}, "worked"),
        ({"efforts": (*QUIET.efforts, ThreadCounters(8, 0, 0))}, "started"),
    ],
)
def test_one_change_between_two_checks_starts_the_guard_again(change, objection):
    def vitals(now):
        return {0: QUIET, 1: QUIET if now < 2 else replace(QUIET, **change)}

    clock = after([CYCLE] * 5, "always", vitals=vitals)
    assert due(clock) == (True, False)
    assert clock.guard.objection.startswith("rank 1") and objection in clock.guard.objection
    assert after([CYCLE] * 6, vitals=vitals).end_due


@pytest.mark.parametrize(
    "unsure",
    [
        None,
        replace(QUIET, messages=None),
        replace(QUIET, sleeping=True),
        replace(QUIET, efforts=(ThreadCounters(7, 5.0, 3, running=True),)),
    ],
    ids=["unread", "uncounted", "sleeping", "starved"],
)
def test_what_the_guard_cannot_see_is_not_quiet(unsure):
    assert not after([CYCLE] * 9, "always", vitals=lambda now: {0: QUIET, 1: unsure}).end_due


@pytest.mark.parametrize(
    "effort",
    [
        lambda now: ThreadCounters(7, now, 3, in_mpi=True),
        lambda now: ThreadCounters(7, now / 20, now * 1000),
    ],
    ids=["spinning", "dozing"],
)
def test_waiting_takes_processor_time_too(effort):
    assert after([CYCLE] * 4, vitals=lambda n: {0: replace(QUIET, efforts=(effort(n),))}).end_due


def test_a_suspect_in_common_keeps_the_clock_running():
    assert due(after([CYCLE, Diagnosis("hung", (1,), permanent=True)] * 2)) == (True, True)


def test_each_hang_is_reported_once():
    clock = after([PIPE] * 4)
    clock.mark_reported()
    assert not after([Diagnosis("unknown")] + [PIPE] * 5, clock=clock, start=4).report_due
    assert after([Diagnosis("progressing")] + [PIPE] * 4, clock=clock, start=10).report_due


def test_time_in_which_nothing_was_checked_does_not_count():
    clock = after([CYCLE])
    assert due(after([CYCLE], clock=clock, start=1000)) == (False, False)
    clock.interrupt()
    assert due(after([CYCLE] * 3, clock=clock, start=2000)) == (False, False)


def after_a_command(*counters):
    clock = after([CYCLE] * 4)
    clock.mark_reported(ending=True)
    clock.disturb(10)
    return after(
        [CYCLE] * len(counters), clock=clock, start=4, vitals=lambda n: {0: counters[n - 4]}
    )


def test_a_core_dump_is_not_taken_for_messages():
    dumped = replace(QUIET, messages=2, packets=9)
    assert not after_a_command(dumped).end_due
    assert after_a_command(dumped, dumped).end_due
    assert not after_a_command(dumped, replace(dumped, messages=3)).end_due


@pytest.mark.parametrize(
    "change",
    [
        {"characters": 101},
        {"frames": 2},
        {"messages": None},
        {"efforts": (ThreadCounters(7, 6, 3),)},
    ],
)
def test_life_while_the_command_ran_saves_the_job(change):
    clock = after_a_command(*[replace(QUIET, **change)] * 2)
    assert due(clock) == (False, False) and clock.reported_as_ending


def test_progress_makes_the_next_hang_a_new_one():
    clock = after_a_command(QUIET)
    assert clock.is_disturbed(9) and not clock.is_disturbed(10)
    clock.record(Diagnosis("progressing"), 5)
    assert not clock.is_disturbed(9)
    assert not after([CYCLE] * 4, clock=clock, start=6).reported_as_ending


def slow(suspects, clock=None, start=0, output=(), age=None):
    clock = clock or SlowClock(3)
    for now, ranks in enumerate(suspects, start):
        diagnosis = Diagnosis("progressing") if ranks is None else Diagnosis("slow", ranks)
        clock.record(diagnosis, now, output=now in output, output_age=age)
    return clock


def test_a_slow_job_needs_the_same_ranks_for_the_whole_timeout():
    assert slow([(1,), (1, 2), (1,), (0, 1)]).report_due
    for suspects in ([(1,)] * 3, [(1,), (1, 2), (2,), (2,)], [(1,), None, (1,), (1,)], [()] * 4):
        assert not slow(suspects).report_due


def test_a_slow_job_needs_no_output_for_the_whole_timeout():
    assert [slow([(1,)] * n, output={2}).report_due for n in (5, 6)] == [False, True]
    assert [slow([(1,)] * 9, age=age).report_due for age in (0, 2, 3)] == [False, False, True]


def test_ranks_are_reported_as_slow_only_once():
    clock = slow([(1,)] * 4)
    clock.mark_reported()
    assert not clock.report_due
    assert not slow([None] + [(1,)] * 9, clock, start=4).report_due
    assert slow([(2,)] * 4, clock, start=14).report_due


def test_a_short_timeout_is_checked_often():
    assert (period(10, 600), period(10, 3), period(10, 0.01)) == (10, 0.6, 0.1)


def test_a_healthy_job_is_checked_less_and_less_often():
    assert [relaxed(seconds, 10, 600) for seconds in (10, 20, 40, 60)] == [20, 40, 60, 60]
    assert relaxed(0.6, 10, 3) == period(10, 3)


def test_a_step_is_known_by_its_sruns_host_and_pid():
    text = "".join(
        f"StepId=7.{step} UserId=1\n   State=RUNNING\n   SrunHost:Pid={srun}\n\n"
        for step, srun in [("batch", "(null):0"), (0, "v5:41"), (1, "v6:412"), (2, "v5.x:412")]
    )
    assert own_step(text, "v5", 412) == "2"
    assert own_step(text, "v6.x", 412) == "1"
    assert own_step(text, "v5", 4) is None
