"""padb's modes, on real processes."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from padbpy.agent import probes
from padbpy.agent.linux import procfs
from padbpy.agent.linux.procfs import machine_id
from padbpy.protocol.probes import Describe, Signal
from tests.support import require_command, runs_untraced, state, status, wait_for
from tests.support.background import background
from tests.support.command import PADBPY, Result, only_rank, padbpy, padbpy_argv
from tests.support.jobs import OPEN_MPI, build, mpi_job, require_root, running
from tests.support.subjects import NOBODY, node_with_rank, subject

QUICK = "-Oprogress-window=50ms"


@pytest.fixture(scope="module")
def hung():
    with mpi_job(OPEN_MPI, 3, build("unpaired_tag.c", OPEN_MPI)) as job:
        yield job


@pytest.fixture(scope="module")
def single():
    with subject("values") as job:
        yield job


def lines(job, *flags, **options):
    return padbpy(*flags, job.id, **options).out.splitlines()


def alone(job, *flags, **options):
    return lines(job, *flags, rmgr="local", **options)


def test_proc_summary(hung):
    head, *rows = lines(hung, "--proc-summary", QUICK)
    assert " ".join(head.split()) == "rank hostname pid vmsize vmrss S uptime %cpu lcore command"
    assert {len(row) for row in rows} == {len(head)}
    assert {int(row.split()[0]): int(row.split()[2]) for row in rows} == hung.pids
    order = ("-Oproc-sort-key=n", "-Oreverse-sort-order=1", "-Onprocs-output=2")
    layout = ("-Oproc-show-header=no", "-Ocolumn-seperator= | ")
    result = padbpy("--proc-format=rank=N,Name,nothing=x", *order, *layout, hung.id)
    assert result.out == "2 | unpaired_tag | ??\n1 | unpaired_tag | ??\n"
    assert "no rank has the field nothing" in result.err


def test_proc_info(single):
    shown = alone(single, "--proc-info", QUICK, *(f"-Oproc-shows-{x}=1" for x in ("fds", "stat")))
    assert shown[1:3] == [f"exe: {build('subject.c', flags=('-g', '-O0'))}", "Name: subject"]
    assert {"stat.state: S", "threads: 1", "pcpu: 0"} <= set(shown)
    assert any(re.fullmatch(r"fd0: pipe:\[\d+\] \(0 0\d*\)", line) for line in shown)
    maps = alone(single, "--proc-info", "-Oproc-shows-proc=no", "-Oproc-shows-maps=yes")
    assert maps == [f"maps: {m}" for m in Path(f"/proc/{single.id}/maps").read_text().splitlines()]
    process = only_rank(single.id, "--proc-info", QUICK)["process"]
    (fields,) = alone(single, "--proc-summary", "--proc-format=fields")
    assert process["pid"] == single.id and process.keys() <= set(fields.split())


@pytest.mark.wide
def test_these_modes_never_wake_a_rank(single):
    before = status(single.id)["voluntary_ctxt_switches"]
    for mode in ("--proc-info", "--proc-summary", "--list-threads", "--ping", "--command"):
        assert only_rank(single.id, mode, QUICK)["pid"] == int(single.id)
    assert status(single.id)["voluntary_ctxt_switches"] == before


@pytest.mark.wide
def test_ping_threads_and_thread_id(hung):
    assert lines(hung, "--ping") == ["0:ACK", "1:ACK", "2:ACK"]
    count = len(os.listdir(f"/proc/{hung.pids[1]}/task"))
    assert lines(hung, "--list-threads", "-r1") == [",".join(map(str, range(1, count + 1)))]
    second = lines(hung, "-xt", "-Othread-id=2")
    assert second[0] == "Stack trace(s) for thread: 2" and "main()" not in "".join(second)
    assert "no thread 99" in padbpy("-x", "-Othread-id=99", hung.id, status=3).err


@pytest.mark.wide
def test_queues_and_groups(hung):
    shown = lines(hung, "-q", "-r2")
    assert shown[:5] == [
        "comm0: name: 'MPI_COMM_WORLD'",
        "comm0: rank: '2'",
        "comm0: size: '3'",
        "comm0: id: '0'",
        "comm0: Rank: local 0 global 0",
    ]
    assert shown[7:12] == [
        "msg0: Operation 1 (pending_receive) status 0 (pending)",
        "msg0: Rank local 1 global 1",
        "msg0: Size desired 4",
        "msg0: tag_wild 0",
        "msg0: Tag desired 8",
    ]
    both = lines(hung, "-j", QUICK, "--group-id=0(0)", "--group-id", "0x77")
    assert both[-4] == "  MPI_COMM_WORLD, ranks [0-2]" and "No communicator 0x77" in both[-1]


@pytest.mark.wide
def test_stripping_and_saved_text(hung, tmp_path):
    common = ("-x", "-Othread-id=1", "-Ostack-strip-above=PMPI_Allreduce,PMPI_Waitall")
    saved = tmp_path / "saved"
    saved.write_text(padbpy(*common, "--nostrip-below-main", "--no-strip-above-wait", hung.id).out)
    assert saved.read_text().startswith("0:_start() at")
    again = padbpy(*common, "-t", "-i", saved).out.splitlines()
    assert again == lines(hung, *common, "-t")[1:] and "PMPI_Waitall" in again[-1]


def test_command(hung):
    expected = [f"{rank}:{rank}\t{pid} \\x1b" for rank, pid in sorted(hung.pids.items())]
    command = "-Ocommand=echo no >&2; printf '%r\\t%p \\033\\n'; exit '%r'"
    result = padbpy("--command", command, hung.id)
    assert result.out.splitlines() == expected
    assert "0:no\n" in result.err and "exited with status 2 for rank 2" in result.err


@pytest.mark.wide
def test_a_command_is_bounded(single):
    def run(command, *more):
        return padbpy("--command", f"-Ocommand={command}", *more, single.id, rmgr="local", status=3)

    slow = run("sleep 300 & echo $!; wait", "-Otimeout=1")
    assert "ended after 1 s" in slow.err
    wait_for(lambda: state(int(slow.out)) in "ZX", "its child to end")
    assert "256 kB of output" in run("yes 0123456789").err
    assert "status 127" in run("no-such-command").err


@pytest.mark.wide
def test_a_command_does_not_outlive_its_agent(single, tmp_path):
    mark = tmp_path / "pid"
    command = f"-Ocommand=echo $$ >{mark}; exec sleep 300"
    with background("--command", command, single.id, rmgr="local") as run:
        pid = int(wait_for(lambda: mark.exists() and mark.read_text(), "the command"))
        run.agents()[0].kill()
        wait_for(lambda: state(pid) in "ZX", "it to end")


def test_root_runs_a_command_as_the_owner():
    require_root()
    with subject("values", **NOBODY) as job:
        command = "-Ocommand=id -u; id -G; echo ${OF_ROOT-unset}"
        seen = alone(job, "--command", command, environ={"OF_ROOT": "1"})
    assert seen == ["65534", "65534", "unset"]


@pytest.mark.wide
def test_lstopo(single):
    failed = padbpy("--lstopo", "-Olstopo-command=false", single.id, rmgr="local", status=3)
    assert "status 1" in failed.err
    require_command("lstopo")
    assert "Machine" in "".join(alone(single, "--lstopo"))


@pytest.mark.wide
def test_watch_and_several_jobs(hung):
    with background("--ping", "--json", "--watch", "-Ointerval=10ms", "-r1", hung.id) as watching:
        assert [rank["ping"] for rank in watching.refreshed(2)["ranks"]] == [True]
    assert f"\nCollecting information for job '{hung.id}'\n\n0:ACK" in (
        padbpy("--ping", hung.id, hung.id).out
    )


def test_kill_signals_only_the_named_ranks(hung, single):
    try:
        assert lines(hung, "--kill", "--signal", "stop", "-r1") == []
        wait_for(lambda: state(hung.pids[1]) == "T", "rank 1 to stop")
        assert all(map(runs_untraced, (hung.pids[0], hung.pids[2], hung.id, single.id)))
    finally:
        sent = padbpy("--kill", "-Osignal=SIGCONT", "--json", hung.id).document
    assert [rank["signal"] for rank in sent["ranks"]] == [True] * 3
    wait_for(lambda: runs_untraced(hung.pids[1]), "it to go on")
    with subject("values") as job:
        alone(job, "--kill")
        assert job.process.wait(60) == -signal.SIGTERM


def test_kill_never_takes_every_process_for_a_job():
    refused = padbpy("--kill", "--signal=ZERO", "-a", "-u", "root", rmgr="local", status=2)
    assert "needs a pid" in refused.err


def test_a_reused_pid_is_neither_signalled_nor_described(single):
    pid = int(single.id)
    node = node_with_rank(pid, started=procfs.stat(pid).started - 1)
    assert probes.send_signal(node, Signal({machine_id(): (pid,)}, signal.SIGKILL), 0).sent == ()
    assert probes.describe(node, Describe({"launch": "0"}), float("inf")).ranks[0].gone
    assert runs_untraced(pid)


def test_core_stack(tmp_path):
    exe, core = tmp_path / 'a "b" $c', tmp_path / "the core"
    shutil.copy(build("subject.c", flags=("-g", "-O0")), exe)
    with running([exe, "values"]) as job:
        dump = [require_command("gdb"), "-nx", "-batch", "-p", job.id, "-ex", "gcore core"]
        subprocess.run(dump, cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "core").rename(core)
    for script in (".gdbinit", f"{exe.name}-gdb.gdb"):
        (tmp_path / script).write_text(f"shell touch {tmp_path}/ran\n")
    flags, environ = ("--core-stack", f"--core={core}"), {"HOME": str(tmp_path)}
    shown = padbpy(*flags, f"--exe={exe}", environ=environ, cwd=tmp_path).out
    assert re.search(r"\n\nmain\(\) at subject.c:\d+\nwith_values\(\) at", shown)
    assert not (tmp_path / "ran").exists()
    assert "with_values (count=42, " in padbpy(*flags, "--exe", exe, "-X").out
    wrong = padbpy(*flags, "--exe=/bin/sh", "--json", status=3).document
    assert "may not match" in wrong["warnings"][0]
    # gdb writes its notes last, so a segment that claims too much stands for a cut.
    with open(core, "r+b") as file:
        file.seek(64 + 56 + 32)  # the second segment's size in the file
        file.write((1 << 40).to_bytes(8, sys.byteorder))
    assert "cut short" in padbpy(*flags, "--exe", exe, status=3).err
    assert "not a core" in padbpy("--core-stack", "--core", exe, "--exe", exe, status=1).err


@pytest.mark.wide
def test_verbose_and_debug(single, tmp_path):
    told = padbpy("--ping", "-vv", single.id, rmgr="local").err
    assert "it is the pid given" in told and "DEBUG (signon): " in told and "(config)" not in told
    log = tmp_path / "log"
    told = padbpy("--ping", "--debug=all,ctree", "--debug-file", log, single.id, rmgr="local").err
    assert "no topic ctree" in told and "DEBUG" not in told
    assert len(set(re.findall(r"DEBUG \((\w+)\)", log.read_text()))) == 6


@pytest.mark.wide
@pytest.mark.parametrize("install", [os.symlink, shutil.copy])
def test_under_the_name_padb(single, tmp_path, install):
    install(PADBPY, tmp_path / "padb")
    argv = [tmp_path / "padb", *padbpy_argv("--ping", single.id, rmgr="local")[1:]]
    assert Result.of(argv).expect().out == "ACK\n"


@pytest.mark.wide
def test_all_jobs_with_bundled_flags(tmp_path):
    launcher = tmp_path / f"run{os.getpid()}"  # so that -a finds no other job
    shutil.copy(require_command("bash"), launcher)
    script = 'for r in 0 1; do RANK=$r WORLD_SIZE=2 "$0" values & done; wait'
    with running([launcher, "-c", script, build("subject.c", flags=("-g", "-O0"))]) as job:
        wait_for(lambda: job.output().count("ready") == 2, "two ranks")
        ours = f"-Ompirun={launcher.name}"
        assert "2 processes, 100% of total [0-1]" in padbpy("-axt", ours).out
        assert padbpy("-a", "--list-threads", ours).out == "0:1\n1:1\n"
