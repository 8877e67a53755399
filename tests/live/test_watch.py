"""--watch and --mpi-watch, on jobs on this machine."""

import math
import os
import pty
import signal
from collections import Counter

import psutil
import pytest

from padbpy.agent.linux import procfs
from padbpy.cli import watch
from padbpy.collect.rounds import Parts
from padbpy.collect.session import Session
from padbpy.config.settings import Settings
from padbpy.managers import Managers
from padbpy.model.ranks import Rank
from tests.support import runs_untraced, state, wait_for
from tests.support.background import background
from tests.support.command import padbpy, padbpy_argv, pids_of
from tests.support.jobs import OPEN_MPI, build, mpi_job, ready_pids, require_root, running
from tests.support.screen import on_terminal

WATCH = ("--watch", "-Ointerval=20ms")


@pytest.fixture(scope="module")
def job():
    with mpi_job(OPEN_MPI, 3, build("blocked_read.c", OPEN_MPI)) as started:
        yield started


def test_mpi_watch_once(job):
    assert "b: Barrier" in padbpy("--mpi-watch", job.id).out
    assert padbpy("--mpi-watch", "--json", "-r", "1-2", job.id).document["mpi_watch"] == "-b"


def test_the_legend_is_printed_once_and_ctrl_c_ends_it(job):
    with background("--mpi-watch", *WATCH, job.id) as watching:
        wait_for(lambda: watching.out.count("b-b\n") >= 3, "three refreshes")
        (agent,) = watching.agents()
        watching.process.send_signal(signal.SIGINT)
        assert watching.status() == 130
        assert watching.out.count("b: Barrier") == 1 and "\033" not in watching.out
        assert not agent.is_running()
    assert all(map(runs_untraced, job.pids.values()))


def open_files(pid):
    return Counter(procfs.descriptors(pid).values())


def test_the_agent_is_kept_leaks_nothing_and_is_replaced_if_it_dies(job):
    # The agent keeps two for a library from the refresh in which a rank is first found inside it.
    libraries = Counter({mapped.path: 2 for mapped in psutil.Process(job.pids[0]).memory_maps()})

    def descriptors(agent):
        counts = []
        for _ in range(5):  # some are open for a moment in each refresh
            watching.refreshed()
            held = open_files(watching.process.pid), open_files(agent.pid) - libraries
            counts.append([sum(files.values()) for files in held])
        return tuple(map(min, zip(*counts)))

    with background("-Q", "--json", *WATCH, job.id) as watching:
        watching.refreshed(2)
        (agent,) = watching.agents()
        before = descriptors(agent)
        watching.refreshed(5)
        wait_for(lambda: all(map(int.__le__, descriptors(agent), before)), "as few descriptors")
        agent.kill()
        wait_for(lambda: pids_of(watching.refreshed(2)) == job.pids, "the ranks again")
        (agent,) = watching.agents()
        wait_for(lambda: descriptors(agent)[0] <= before[0], "as few descriptors")


@pytest.mark.parametrize(("setting", "clears"), [("yes", True), ("no", False)])
def test_a_terminal_is_cleared(job, setting, clears):
    ours, theirs = pty.openpty()
    with background(
        "--job-info", *WATCH, f"-Owatch-clears-screen={setting}", job.id, stdout=theirs
    ):
        os.close(theirs)
        text = b""
        while text.count(b"State:") < 2:
            text += os.read(ours, 4096)
    os.close(ours)
    assert (b"\033[2J" in text) == clears


def test_a_listing_is_watched(job):
    with background("--show-jobs", "--json", *WATCH) as watching:
        assert {"id": job.id, "rmgr": "mpirun"} in watching.refreshed(2)["jobs"]


@pytest.mark.parametrize("user", [None, pytest.param("nobody", marks=pytest.mark.wide)])
def test_it_follows_a_job_from_launch_to_launch_until_it_ends(user):
    if user:
        require_root()
    launch = f"{OPEN_MPI.tool('mpirun')} --oversubscribe -n 2 {build('blocked_read.c', OPEN_MPI)}"
    script = f"echo ready 9 $$; for i in 1 2; do read go; {launch} </dev/null; done; read go"
    options = {"user": user, "cwd": "/", "environ": {"HOME": "/tmp"}}
    with (
        running(["bash", "-c", script], **options) as job,
        background("-Ompirun=bash", "-x", "--json", *WATCH, job.id) as watching,
    ):

        def stacks():
            ranks = watching.refreshed()["ranks"]
            return {
                r["rank"]: r["pid"] for r in ranks if r["threads"] and r["threads"][0]["frames"]
            }

        for ready in (3, 5):
            wait_for(lambda: not watching.refreshed()["ranks"], "a refresh with no ranks")
            os.write(job.process.stdin.fileno(), b"\n")
            wait_for(lambda n=ready: job.output().count("ready") == n, "the launch")
            pids = {rank: ready_pids(job.output())[rank] for rank in (0, 1)}
            wait_for(lambda pids=pids: stacks() == pids, "its stacks")
            assert watching.refreshed()["missing"] == []
            psutil.Process(pids[0]).parent().terminate()
        os.write(job.process.stdin.fileno(), b"\n")
        assert watching.status() == 0
        assert f"job {job.id} has ended" in watching.err


def test_an_unknown_job_is_not_waited_for():
    assert "no process" in padbpy("-x", *WATCH, "999999999", status=1).err


def test_agents_hear_from_padbpy_during_a_long_interval(monkeypatch):
    clock, heard = [0.0], [0.0]
    monkeypatch.setattr(watch.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(watch.time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    watch.rest(3600, lambda: heard.append(clock[0]))
    assert clock == [3600]
    assert max(b - a for a, b in zip(heard, heard[1:] + clock)) < 600


def test_only_ranks_are_signalled():
    sleeper = ["sh", "-c", "echo ready 0 $$; exec sleep 300"]
    settings = Settings(rmgr="local")
    with running(sleeper) as job, running(sleeper) as bystander:
        manager, found, _ = Managers(settings).find(job.id)
        with Session(found, manager, settings) as session:
            (rank,) = session.look(Parts(stacks=True))[0].ranks
            session.keep_alive()
            both = [rank, Rank(1, rank.host, bystander.pids[0], None)]
            assert session.signal(both, signal.SIGKILL)[rank.host].sent == (rank.pid,)
            wait_for(lambda: state(rank.pid) in "ZX", "the rank to die")
            assert session.signal(both, 0)[rank.host].sent == ()
        assert runs_untraced(bystander.pids[0])


@pytest.mark.wide
@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (40, 12)])
def test_the_verdict_stays_on_the_screen_even_once_the_job_has_ended(columns, rows):
    with (
        mpi_job(OPEN_MPI, 6, build("receive_ring.c", OPEN_MPI)) as job,
        on_terminal(
            padbpy_argv(*WATCH, "-Oprogress-window=200ms", job.id), columns, rows
        ) as screen,
    ):
        screen.expect(r"(?s)(more lines.*){2}")
        refresh = screen.text.split("\033[2J")[1].rpartition("\n")[0].split("\n")
        assert refresh[0].startswith(f"Job {job.id}") and "HUNG" in "".join(refresh[:4])
        assert sum(max(1, math.ceil(len(line) / columns)) for line in refresh) <= rows - 2
        job.process.terminate()
        assert "has ended" in screen.finish().text
        assert "Job " in screen.text.rpartition("\033[2J")[2]
