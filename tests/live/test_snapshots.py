"""--save, -i, --compare and the Python API, on a live job."""

import gzip
import json
import os
import resource
import signal
import subprocess

import pytest

from padbpy import api
from padbpy.errors import BadSnapshot, UnknownJob
from tests.support import wait_for
from tests.support.command import padbpy, padbpy_argv
from tests.support.jobs import OPEN_MPI, OPEN_MPI_ENVIRON, build, mpi_job, running

SECRET = "s3cret-argument"


@pytest.fixture(scope="module")
def job():
    with mpi_job(OPEN_MPI, 4, build("unpaired_tag.c", OPEN_MPI), SECRET) as job:
        yield job


@pytest.fixture(scope="module")
def report(job, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "report.json"
    return path, padbpy("--save", path, "--html", path.with_suffix(".html"), job.id)


def test_a_saved_report_reads_back_identically(report):
    path, live = report
    assert "HUNG" in live.out and padbpy("-i", path) == live
    assert path.stat().st_mode & 0o777 == 0o600
    assert json.loads(path.read_text())["schema"] == 8
    assert sorted(one.name for one in path.parent.iterdir()) == ["report.html", "report.json"]


def test_a_snapshot_gives_the_page_that_the_job_gave(report, tmp_path):
    path, _ = report
    padbpy("-i", path, "--html", tmp_path / "again.html")
    assert (tmp_path / "again.html").read_bytes() == path.with_suffix(".html").read_bytes()


@pytest.mark.wide
@pytest.mark.parametrize(
    "flags",
    [
        "-x -t -Otree-indent=3 --no-strip-below-main",
        "-Q -c -r 1-2",
        "--json -x -Othread-id=1",
        "--proc-format=rank,vmrss -Ocolumn-separator=|",
        *("-j --group-id 0", "-X -C -v", "--mpi-watch", "--proc-info", "--ping"),
        *("--usage", "--usage --json", "--current-command", "--job-info", "--command"),
        *("--list-threads", "--full-report --json", "--check"),
    ],
)
def test_every_mode_reads_back_identically(job, tmp_path, flags):
    path = tmp_path / "saved.json.gz"
    live = padbpy(*flags.split(), "--save", path, job.id)
    assert json.loads(gzip.decompress(path.read_bytes()))["format"] == "padbpy snapshot"
    assert live.out and padbpy("-i", path, "-Otimeout=5") == live


@pytest.mark.wide
def test_a_listing_and_a_job_that_was_not_found_read_back(job, tmp_path):
    path = tmp_path / "saved.json"
    assert padbpy("--show-jobs", "--save", path) == padbpy("-i", path)
    live = padbpy("--ping", "--save", path, job.id, "4194305", status=3)
    assert padbpy("-i", path, status=3) == live


@pytest.mark.wide
def test_a_full_report_gives_the_other_views(job, report):
    path, _ = report
    assert padbpy("-i", path, "-Q", "-c").out == padbpy("-Q", "-c", job.id).out
    assert "Stack trace(s) for thread: 1" in padbpy("-i", path, "-x", "-t").out
    assert padbpy("-i", path, "-j").out.split("\n")[2].startswith("HUNG")
    document = padbpy("-i", path, "-x", "-r", "2", "--json").document
    assert [rank["pid"] for rank in document["ranks"]] == [job.pids[2]]
    assert document["collected"] == ["stacks"]
    assert padbpy("-i", path, "--usage", "--json").document["usage"]["launches"][0]["size"] == 4
    assert "not enough for --proc-info" in padbpy("-i", path, "--proc-info", status=1).err
    assert "no such rank" in padbpy("-i", path, "-r", "9", status=2).err


def test_a_failed_save_keeps_the_earlier_file_and_prints_the_report(job, tmp_path):
    path = tmp_path / "saved.json"
    path.write_text("earlier")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = padbpy("-x", "--save", path, job.id, status=1, preexec_fn=little_room)
    assert "main()" in result.out and "the earlier file is unchanged" in result.err
    assert path.read_text() == "earlier" and os.listdir(tmp_path) == [path.name]
    os.mkfifo(tmp_path / "pipe")
    for bad in (tmp_path / "pipe", tmp_path, tmp_path / "absent" / "saved.json"):
        result = padbpy("--ping", "--save", bad, job.id, status=1)
        assert "ACK" in result.out and f"cannot write {bad}" in result.err
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.wide
def test_it_is_saved_though_nobody_reads_the_report(job, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    argv = padbpy_argv("-x", "--save", tmp_path / "saved.json", job.id)
    assert subprocess.run(argv, stdout=writing).returncode == 128 + signal.SIGPIPE
    os.close(writing)
    assert "main()" in padbpy("-i", tmp_path / "saved.json").out


@pytest.mark.wide
def test_redact_leaves_out_values_arguments_and_source(job, report, tmp_path):
    def values(path):
        stacks = json.loads(path.read_text())["stacks"]
        return {v["value"] for s in stacks for frame in s for v in frame.get("params", ())}

    path, public = report[0], tmp_path / "public.json"
    assert values(path) - {None} and '"sources"' in path.read_text()
    shown = padbpy("-i", path, "-Oredact=yes", "--save", public)
    assert "HUNG" in shown.out and padbpy("-i", public) == shown
    assert values(public) == {"<redacted>"} and '"sources"' not in public.read_text()
    for mode in ("--proc-info", "--current-command"):
        assert SECRET in padbpy(mode, job.id).out
        assert SECRET not in padbpy(mode, "-Oredact=yes", "--save", public, job.id).out
        assert SECRET not in public.read_text()


@pytest.mark.wide
def test_a_watch_leaves_the_last_sight_of_a_job_that_is_killed(tmp_path):
    path = tmp_path / "saved.json"
    with running(["sh", "-c", "echo ready 0 $$; read line"]) as job:
        argv = padbpy_argv("-x", "--watch", "-Ointerval=0.1", "--save", path, job.id, rmgr="local")
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as watcher:
            wait_for(path.exists, "the first refresh")
            job.process.kill()
            job.process.wait()
            assert watcher.wait(60) == 0
    assert "read" in padbpy("-i", path).out


@pytest.mark.wide
def test_run_saves_the_report_that_it_prints(tmp_path):
    path, page = tmp_path / "saved.json", tmp_path / "page.html"
    command = [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, "-n", 2, build("receive_ring.c", OPEN_MPI)]
    flags = ["-Ohang-timeout=1s", "--save", path, "--html", page, "--run", "--"]
    live = padbpy(*flags, *command, status=124, environ=OPEN_MPI_ENVIRON)
    again = padbpy("-i", path).out
    assert "HUNG" in again and again in live.err and "MPI_Recv" in page.read_text()


def test_a_hung_job_has_not_moved_between_two_snapshots(job, report, tmp_path):
    padbpy("-x", "--save", tmp_path / "later.json", job.id)
    document = padbpy("--json", "--compare", report[0], tmp_path / "later.json").document
    assert (document["moved"], document["unmoved"]) == ([], [0, 1, 2, 3])
    assert "[0-1,3] in main at unpaired_tag.c:12" in padbpy("--compare", report[0], report[0]).out


def test_the_api(job, report, tmp_path):
    (snapshot,) = api.collect(job.id, settings={"rmgr": "mpirun"})
    assert {rank.rank: rank.pid for rank in snapshot.ranks} == job.pids
    api.save(snapshot, tmp_path / "saved.gz")
    assert api.load(tmp_path / "saved.gz") == [snapshot]
    assert padbpy("-i", tmp_path / "saved.gz").out == api.report(snapshot)
    found, told = api.diagnose(snapshot), api.as_dict(snapshot)["diagnosis"]
    assert (found.verdict, list(found.suspects), found.permanent) == (
        "hung",
        told["suspects"],
        True,
    )
    assert api.diagnose(api.load(report[0])[0]).suspects == found.suspects
    with pytest.raises(UnknownJob):
        api.collect(4194305, settings={"rmgr": "mpirun"})
    with pytest.raises(BadSnapshot):
        api.load(report[0].with_suffix(".html"))
