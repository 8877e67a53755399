"""Work that the agent does while it would otherwise only wait."""

import contextlib
import os
import time

import pytest

from padbpy.agent.capture import hold
from padbpy.agent.inspect.early_gdb import EarlyGdb
from padbpy.agent.inspect.inspector import Inspector, inspect
from padbpy.agent.inspect.variables import read_variables
from padbpy.agent.linux import limits, procfs
from padbpy.agent.progress import watch
from padbpy.model.job import Marks
from padbpy.protocol.progress import Observe, Revisit
from padbpy.protocol.requests import Inspect, Options
from padbpy.protocol.source import ReadVariables
from tests.support import require
from tests.support.subjects import node_with_rank, subject


@pytest.fixture(autouse=True)
def uncapped(monkeypatch):
    monkeypatch.setattr(limits, "cap", lambda *_: None)


def soon():
    return time.monotonic() + 60


def inspected(jobs, gdb="gdb"):
    nodes = [
        node_with_rank(j.process.pid, started=procfs.stat(j.process.pid).started) for j in jobs
    ]
    node = nodes[0]
    node.ranks = [one.ranks[0]._replace(rank=rank) for rank, one in enumerate(nodes)]
    node.options = Options((), (), "auto", gdb, None, "", ())
    node.job_pids, node.marks = [], Marks()
    assert not inspect(node, Inspect({"launch": f"0-{len(jobs)}"}, True, False), soon()).failures
    return node


def samplers():
    return [file for file in procfs.descriptors(os.getpid()).values() if "perf_event" in file]


def test_ranks_that_share_a_processor_are_asked_for_their_samples_together(monkeypatch):
    armed, begin = [], hold.HeadStart

    def counted(*arguments):
        begun = begin(*arguments)
        armed.append(len(samplers()))
        return begun

    monkeypatch.setattr(hold, "HeadStart", counted)
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(subject("spin")) for _ in range(3)]
        monkeypatch.setattr(os, "cpu_count", lambda: 3)
        inspected(jobs)
        assert not armed
        monkeypatch.setattr(os, "cpu_count", lambda: 1)
        threads = inspected(jobs).recall(Inspector).ranks.threads
    require(armed, "perf")
    assert armed[0] < armed[1] < armed[2] and not samplers()
    assert all("main" in [frame.function for frame in own[0].frames] for own in threads.values())


def test_the_gdb_that_starts_in_the_window_is_the_one_that_reads_the_variables(tmp_path):
    gdb, starts = tmp_path / "gdb", tmp_path / "starts"
    gdb.write_text(f'#!/bin/sh\necho >> {starts}\nexec gdb "$@"\n')
    gdb.chmod(0o755)
    with subject("values") as job:
        node = inspected([job], str(gdb))
        watch.observe(node, Observe(0.1, gdb_seconds=60), soon())
        assert node.recall(EarlyGdb)
        watch.revisit(node, Revisit(), soon())
        request = ReadVariables({procfs.machine_id(): (job.process.pid,)}, 60)
        (rank,) = read_variables(node, request, soon()).ranks
    assert any(frame.params for frame in rank.threads[0].frames)
    assert starts.read_text() == "\n"


def test_gdb_takes_no_processor_in_the_window_from_a_rank_that_works():
    with subject("values") as idle, subject("spin") as working:
        node = inspected([idle, working])
        watch.observe(node, Observe(0.1, gdb_seconds=60), soon())
    assert not node.recall(EarlyGdb)
