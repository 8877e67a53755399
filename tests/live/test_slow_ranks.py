"""Ranks that take long to read: those with thousands of threads, and those on slow file systems."""

import contextlib
import threading
import time
from collections import Counter

import pytest

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import images, passive
from padbpy.agent.capture.hold import hold
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import examine
from padbpy.agent.inspect.inspector import Inspector
from padbpy.agent.linux import limits, procfs
from padbpy.agent.stacks.libdw import Handles
from padbpy.agent.stacks.unwind import Unwinder
from padbpy.protocol.requests import Inspect, Options
from tests.support.command import functions, padbpy
from tests.support.jobs import OPEN_MPI, build, mpi_job
from tests.support.subjects import node_with_rank, subject

pytestmark = pytest.mark.wide


def test_every_one_of_4000_threads_has_its_stack():
    with mpi_job(OPEN_MPI, 2, build("many_threads.c", OPEN_MPI), 4000, 0) as job:
        rank = padbpy("--json", "-x", job.id).document["ranks"][0]
    stacks = [functions(rank, index) for index in range(len(rank["threads"]))]
    assert "main" in stacks[0] and sum("idle" in stack for stack in stacks) == 4000


def test_an_agent_on_this_host_has_the_whole_timeout_to_start():
    with subject("values") as job:
        padbpy("--ping", "-Oconnect-timeout=1ms", "-Olaunch-mode=local", job.id, rmgr="local")


@contextlib.contextmanager
def crowd():
    with subject("crowd") as job, contextlib.closing(Target(int(job.id), Images())) as target:
        yield target, Unwinder(Handles(debug_files=False), NATIVE)


def test_only_the_chosen_threads_are_read():
    with crowd() as (target, unwinder):
        chosen = [target.pid, procfs.threads(target.pid)[7]]
        seen = examine(target, hold, unwinder, None, None, only={*chosen, 1})
        assert not hold(target, only=()).threads
    assert [copy.tid for copy in seen.capture.threads] == chosen
    assert [walk.incomplete for walk in seen.walks] == [None, None]


def test_a_further_look_at_a_crowd_is_at_the_thread_that_needs_it(monkeypatch):
    reads, read_asleep = Counter(), passive.PassiveReader.read_asleep

    def starved_at_first(reader, tid):
        reads[tid] += 1
        if (tid, reads[tid]) == (tids[7], 1):
            return reader.spare(tid, passive.STARVED) or True
        return read_asleep(reader, tid)

    monkeypatch.setattr(passive.PassiveReader, "read_asleep", starved_at_first)
    with crowd() as (target, unwinder):
        tids = procfs.threads(target.pid)
        seen = examine(target, hold, unwinder, None, None)
        for copy, walk in zip(seen.capture.threads, seen.walks):
            assert unwinder.walk(target, copy, seen.capture.memory(target)) == walk
    assert reads == Counter([*tids, tids[7]])
    assert [copy.tid for copy in seen.capture.threads] == tids
    assert not any(walk.incomplete for walk in seen.walks)


def test_a_rank_whose_program_is_slow_to_open_holds_up_no_other_and_still_answers(monkeypatch):
    """The first rank's file does not open until the second rank has been copied."""
    options = Options((), (), "auto", "gdb", None, "", ())
    load, second_is_copied = images._load, threading.Event()

    def slowly(pid, memory_fd, first):
        if pid == slow.process.pid and first.path.endswith("/subject"):
            second_is_copied.wait()
        return load(pid, memory_fd, first)

    def holder(target, *arguments):
        if target.pid == other.process.pid:
            second_is_copied.set()
        return hold(target, *arguments)

    monkeypatch.setattr(images, "_load", slowly)
    monkeypatch.setattr(limits, "headroom", lambda: 0)  # so that no Python frames are sought
    monkeypatch.setattr(limits, "cap", lambda *_: None)
    with subject("values") as slow, subject("values", flags=("-g", "-O1")) as other:
        pids = [slow.process.pid, other.process.pid]
        ranks = [node_with_rank(p, started=procfs.stat(p).started).ranks[0] for p in pids]
        inspector = Inspector(options, time.monotonic() + 18)
        assert inspector.ranks.patience == pytest.approx(3, abs=0.2)
        inspector.ranks.holder = holder
        answer = inspector.inspect(ranks, Inspect({}, True, False), time.monotonic() + 60)
    assert not answer.failures
    for pid in pids:
        assert "main" in [frame.function for frame in inspector.ranks.threads[pid][0].frames]
