"""A job near its memory limit loses no process to padbpy, and ends with its own status."""

import json
import subprocess

import pytest

from tests.support import require, status, wait_for
from tests.support.cluster import VENV, places
from tests.support.hoarder import HOSTS, MB, Hoarder

NO_SSH = "-Oremote-shell=false"
wide = pytest.mark.wide


def in_use(request, name):
    cluster = request.getfixturevalue(f"running_{name}")
    request.addfinalizer(cluster.clear)
    settings = cluster.shell("cat /etc/slurm/*.conf", user="root")
    require("ConstrainRAMSpace" in settings or name == "polling", "a v1 memory cgroup")
    return cluster


@pytest.fixture
def limited(request):
    return in_use(request, "accounted")


@pytest.fixture
def adopting(request):
    return in_use(request, "adopting")


@pytest.fixture
def polling(request):
    return in_use(request, "polling")


def left_alone(document):
    return sorted(one["host"] for one in document["missing"] if "left alone" in one["reason"])


def report(cluster, job, *options, **expected):
    return cluster.padbpy("--full-report", "--json", *options, job.id, **expected).document


def assert_whole(document, job):
    assert places(document) == job.job.places and not document["missing"]


@pytest.mark.parametrize(
    ("launcher", "spare"),
    [
        ("srun", 5),
        *(pytest.param(one, n, marks=wide) for one in ("srun", "mpirun") for n in (1, 20, 100)),
    ],
)
def test_a_full_job_is_read_over_ssh_or_else_left_alone(limited, launcher, spare):
    job = Hoarder(limited, launcher)
    job.leave(spare * MB)
    if spare < 64:
        assert left_alone(report(limited, job, NO_SSH, status=1)) == sorted(HOSTS)
    else:
        assert places(report(limited, job, NO_SSH)) == job.job.places
    assert_whole(report(limited, job), job)
    job.assert_ends_as_it_would_have()


@wide
def test_memory_that_slurm_does_not_count_costs_only_its_node(limited):
    fill = "test $(hostname) = v5 || head -c 300M /dev/zero >/dev/shm/$SLURM_JOB_ID"
    job = Hoarder(limited, before=fill)
    try:
        job.leave(MB, ["v6"])
        result = limited.padbpy("-x", NO_SSH, job.id, status=3)
        assert "hold_memory.c" in result.out and "100 MB more" in result.err
        assert "rank 1 on v6: left alone" in result.err
        assert_whole(report(limited, job), job)
        job.assert_ends_as_it_would_have()
    finally:
        limited.shell(f"rm /dev/shm/{job.id}", host="v6")


@wide
def test_page_cache_is_room(limited):
    # Reading it twice puts it on the kernel's active list.
    fill = "f=$(hostname).big; head -c 380M /dev/zero >$f; sync $f; cat $f $f >/dev/null"
    job = Hoarder(limited, before=fill)
    document = report(limited, job, "-Olaunch-mode=rmgr")
    assert_whole(document, job)
    assert "memory" not in json.dumps(document["notes"])
    job.assert_ends_as_it_would_have()
    limited.shell("rm /home/alice/*/*.big")


@wide
def test_every_mode_that_starts_a_step(limited):
    job = Hoarder(limited)
    job.leave(2 * MB)
    modes = ("-X", "-Q", "--usage", "--current-command", "--proc-summary", "--mpi-watch", "--check")
    for mode in modes:
        result = limited.run(f"{VENV}/bin/padbpy", mode, NO_SSH, "-Olaunch-mode=rmgr", job.id)
        assert result.status in (1, 3) and "left alone" in result.out + result.err, mode
        assert job.alive(), mode
    job.assert_ends_as_it_would_have()


def grow_under_a_watch(cluster, spare):
    job = Hoarder(cluster)
    options = ("-x", "--json", "--watch", "-Ointerval=100ms", "-Olaunch-mode=rmgr")
    with cluster.popen(f"{VENV}/bin/padbpy", *options, job.id, stdout=subprocess.PIPE) as watch:
        try:
            more = job.spare("v6") - spare
            assert_whole(json.loads(watch.stdout.readline()), job)
            job.grow("v6", more)
            wait_for(lambda: left_alone(json.loads(watch.stdout.readline())) == ["v6"], "v6 to go")
            document = json.loads(watch.stdout.readline())
            assert places(document) == job.job.places[:1] and left_alone(document) == ["v6"]
            job.assert_ends_as_it_would_have(agents_end_first=False)
        finally:
            cluster.shell(f"scancel {job.id}")
            watch.communicate(timeout=120)


@wide
def test_an_agent_gives_way_to_a_job_that_grows(limited):
    grow_under_a_watch(limited, 5 * MB)


@wide
@pytest.mark.parametrize(
    ("site", "launcher"), [("accounted", "srun"), ("accounted", "mpirun"), ("polling", "srun")]
)
def test_run_gives_way_to_a_job_that_grows(request, site, launcher):
    cluster = in_use(request, site)
    run = f"{VENV}/bin/padbpy {NO_SSH} -Ointerval=1s --run --"
    job = Hoarder(cluster, launcher, prefix=run)

    def agents():
        """Those that are well under way."""
        sizes = [status(one.pid).get("VmRSS", "0").split()[0] for one in cluster.agents()]
        return [size for size in sizes if int(size) > 20_000]

    wait_for(lambda: len(agents()) == 2, "the agents")
    for host, spare in [(host, job.spare(host)) for host in HOSTS]:
        job.grow(host, spare + 2 * MB)  # which fits only once padbpy has made room
    wait_for(lambda: "near its limit" in job.job.output(), "the warning")
    if site != "polling":
        for host in HOSTS:
            job.grow(host, -200 * MB)
        wait_for(lambda: len(agents()) == 2, "the watch to resume")
    job.assert_ends_as_it_would_have(agents_end_first=False)


@wide
@pytest.mark.parametrize("spare", [1, 20])
def test_an_adopted_login_is_no_way_round(adopting, spare):
    job = Hoarder(adopting)
    assert "step_extern" in adopting.shell("ssh v6 cat /proc/self/cgroup")
    job.leave(spare * MB, ["v6"])
    assert left_alone(report(adopting, job, status=3)) == ["v6"]
    if spare > 1:  # the login itself takes 2 MB
        assert left_alone(report(adopting, job, "-Olaunch-mode=ssh", status=3)) == ["v6"]
    job.assert_ends_as_it_would_have()


def through_v5(cluster, *arguments):
    cluster.shell("mkdir -p tree; printf '[routes]\\nlogin: v5\\nv5: v6\\n' >tree/topology.conf")
    padbpy = ("env", "CLUSTERSHELL_CFGDIR=/home/alice/tree", f"{VENV}/bin/padbpy")
    return (*padbpy, "-Olaunch-mode=clush", "-x", "--json", *arguments)


def gateway_gave_way(document):
    return any("gateway v5: memory there" in one["reason"] for one in document["missing"])


@wide
def test_a_gateway_that_is_a_full_node_of_the_job_is_left_alone(adopting):
    job = Hoarder(adopting)
    job.leave(8 * MB, ["v5"])
    assert gateway_gave_way(adopting.run(*through_v5(adopting, job.id)).document)
    job.assert_ends_as_it_would_have()


@wide
def test_a_gateway_gives_way_to_a_job_that_grows(adopting):
    job = Hoarder(adopting)
    more = job.spare("v5") - 10 * MB
    command = through_v5(adopting, "--watch", "-Ointerval=100ms", job.id)
    with adopting.popen(*command, stdout=subprocess.PIPE) as watch:
        try:
            assert_whole(json.loads(watch.stdout.readline()), job)
            job.grow("v5", more)
            wait_for(lambda: gateway_gave_way(json.loads(watch.stdout.readline())), "v5 to go")
            job.assert_ends_as_it_would_have(agents_end_first=False)
        finally:
            adopting.shell(f"scancel {job.id}")
            watch.communicate(timeout=120)


@wide
@pytest.mark.parametrize(("launcher", "spare"), [("srun", 3), ("mpirun", 20)])
def test_a_limit_that_slurm_polls(polling, launcher, spare):
    job = Hoarder(polling, launcher)
    job.leave(spare * MB, ["v6"])
    ask = f"sstat -anP --noconvert -o MaxRSS -j {job.id}"
    wait_for(lambda: max(map(int, polling.shell(ask).split())) > 300 * MB, "Slurm to see it")
    assert left_alone(report(polling, job, NO_SSH, status=3)) == ["v6"]
    assert_whole(report(polling, job), job)
    job.assert_ends_as_it_would_have()


@wide
def test_an_agent_gives_way_under_a_limit_that_slurm_polls(polling):
    grow_under_a_watch(polling, 10 * MB)
