"""The agent's readers of counters, on real sockets and on file trees."""

import os
import socket
import sys

import pytest

from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.progress import traffic, watch
from padbpy.agent.progress.threads import runs_program
from padbpy.agent.progress.traffic import TrafficMonitor
from padbpy.model.job import Marks
from padbpy.model.stack import Frame, Thread
from tests.support import wait_for
from tests.support.jobs import running


def test_a_connection_counts_its_bytes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with client, server.accept()[0] as accepted:
            inode = os.fstat(accepted.fileno()).st_ino
            assert traffic.tcp_connections()[inode].received == 0
            client.sendall(b"x" * 123)
            wait_for(
                lambda: traffic.tcp_connections()[inode].received == 123, "the bytes to arrive"
            )


OPENERS = {
    "pipe = os.pipe(); pair = socket.socketpair(); file = open('/dev/urandom')": set(),
    "one = socket.create_server(('127.0.0.1', 0))": set(),
    "one = socket.socket(type=socket.SOCK_DGRAM)": {"UDP"},
    "one = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); one.bind('')": {"UNIX"},
}


@pytest.mark.parametrize(("opener", "uncounted"), OPENERS.items())
def test_what_is_not_known_to_be_harmless_may_carry_messages(opener, uncounted):
    script = f"import os, socket; {opener}; print('ready 0', os.getpid(), flush=True); input()"
    with running([sys.executable, "-c", script]) as job:
        target = Target(job.pids[0], Images())
        signals = TrafficMonitor({target.pid: target}, lambda _: None)
        signals.read()
        signals.read()
        assert traffic.Survey(()).channels(target).uncounted == uncounted
        assert signals.motion(target.pid) == ("unseen" if uncounted else "still")
        assert (signals.totals(target.pid) is None) == bool(uncounted)
        target.close()


@pytest.mark.parametrize(("counts", "total"), [((3, 4), 7), ((0, 0), None), ((2**32 - 1, 4), None)])
def test_infiniband_counters_must_be_able_to_move(tmp_path, counts, total):
    folder = tmp_path / "mlx5_0/ports/1/counters"
    folder.mkdir(parents=True)
    for name, count in zip(("port_xmit_packets", "port_rcv_packets"), counts):
        (folder / name).write_text(f"{count}\n")
    assert traffic.infiniband_packets(str(tmp_path)) == total


@pytest.mark.parametrize(
    ("mount", "controllers", "name"),
    [
        ("cgroup2 none rw", "", "memory.events"),
        ("cgroup none rw,memory", "memory", "memory.oom_control"),
    ],
)
def test_only_the_jobs_own_kills_count(tmp_path, mount, controllers, name):
    for folder, kills in (("slurm", 9), ("slurm/job_7", 0), ("slurm/job_7/step_0", 2)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(f"under_oom 0\noom_kill {kills}\n")
    for pid in ("self", "5"):
        (tmp_path / pid).mkdir()
    (tmp_path / "self/mountinfo").write_text(f"1 0 0:1 / {tmp_path} rw - {mount}\n")
    (tmp_path / "5/cgroup").write_text(f"0:{controllers}:/slurm/job_7/step_0\n")
    assert watch.oom_kills([5], Marks(cgroups=("/job_7(/|$)",)), str(tmp_path)) == 2
    assert watch.oom_kills([5], Marks(), str(tmp_path)) == 0


PROGRAMS_OWN = "librt_model.so libc_api.so libm-solver.so libevent_sim.so libflux.so libsharpen.so"
RUNTIMES = (
    "libm-2.17.so libgomp-a34b3233.so.1.0.0 libevent_core-2.1.so.7 libfabric.so.1 "
    "libmpi_cray.so.12 libflux-core.so.2 libsharp_coll.so.5 libnuma.so.1 libasan.so.8"
)


@pytest.mark.parametrize("library", [*PROGRAMS_OWN.split(), *RUNTIMES.split()])
def test_a_thread_is_the_programs_though_its_library_begins_like_a_runtime(library):
    frames = Frame("work", None, None, library), Frame("start_thread", None, None, "libc.so.6")
    assert runs_program(Thread(1, frames)) == (library in PROGRAMS_OWN.split())
