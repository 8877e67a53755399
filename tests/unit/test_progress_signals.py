"""The agent's readers of counters, on real sockets and on file trees."""

import os
import socket

import pytest

from padbpy.agent.progress import network, traces
from padbpy.model.job import Marks
from tests.support import wait_for


def test_a_connection_counts_its_bytes():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with client, server.accept()[0] as accepted:
            inode = os.fstat(accepted.fileno()).st_ino
            assert inode in network.endpoints(os.getpid()).sockets
            assert network.connections()[inode].received == 0
            client.sendall(b"x" * 123)
            wait_for(lambda: network.connections()[inode].received == 123, "the bytes to arrive")


@pytest.mark.parametrize(("counts", "total"), [((3, 4), 7), ((0, 0), None), ((2**32 - 1, 4), None)])
def test_infiniband_counters_must_be_able_to_move(tmp_path, counts, total):
    folder = tmp_path / "mlx5_0/ports/1/counters"
    folder.mkdir(parents=True)
    for name, count in zip(("port_xmit_packets", "port_rcv_packets"), counts):
        (folder / name).write_text(f"{count}\n")
    assert network.infiniband(str(tmp_path)) == total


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
    assert traces.oom_kills([5], Marks(cgroups=("/job_7(/|$)",)), str(tmp_path)) == 2
    assert traces.oom_kills([5], Marks(), str(tmp_path)) == 0
