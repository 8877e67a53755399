"""--prometheus as a flag: who takes it, what reaches stdout, and the manual's tables."""

import os
import re
import subprocess
import sys
import time
import tty
from contextlib import suppress

import pytest

from padbpy.cli import modes
from padbpy.cli.main import main
from padbpy.cli.parser import build
from padbpy.store.format import Problem, Report
from tests.support import SAMPLES
from tests.support.command import Result, padbpy_argv
from tests.support.metrics import HOSTILE, MANUAL, STATUS, Metrics, running, saved, saved_modes
from tests.support.standin import StandIns

REMEDY = "--sweep, --usage or --node-map"
OTHERS = [name for name in modes.MODES if name not in ("sweep", "usage", "node_map", "input_file")]


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments, status=0):
        with monkeypatch.context() as patch:
            for name in ("stdout", "stderr"):  # main replaces them
                patch.setattr(f"sys.{name}", getattr(sys, name))
            code = main(padbpy_argv("--prometheus", *arguments, rmgr="slurm")[1:])
        return Result(code, *capsys.readouterr()).expect(status)

    return run


@pytest.mark.parametrize("name", OTHERS)
def test_every_other_mode_refuses(name, run):
    (action,) = (action for action in build()._actions if action.dest == name)
    operands = ["x"] * (action.nargs if isinstance(action.nargs, int) else 1)
    command = ["--", "true"] if name in ("run", "learn_mpi") else []
    result = run(action.option_strings[-1], *operands, *command, status=2)
    assert REMEDY in result.err and not result.out


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("7", REMEDY),
        ("-t 7", REMEDY),
        ("--usage --kill 7", REMEDY),
        ("--usage --json 7", "Choose one format"),
        ("--node-map --watch", "cron"),
    ],
)
def test_other_refusals(flags, said, run):
    result = run(*flags.split(), status=2)
    assert said in result.err and not result.out


@pytest.mark.parametrize("name", ["full-report", "jobs", "show-jobs", "trace"])
def test_a_file_of_another_mode_is_refused(name, run):
    result = run("-i", SAMPLES / f"snapshots/v1-{name}.json", status=2)
    assert REMEDY in result.err and not result.out


def test_an_old_full_report_gives_its_usage_with_its_own_date(run):
    metrics = Metrics(run("-i", SAMPLES / "snapshots/v1-full-report.json", "--usage").out)
    assert list(metrics.by("node", "usage_memory_bytes")) == ["v5", "v6", "v15", "v16"]
    assert metrics.value("usage_timestamp_seconds") == 1798224599


def test_a_real_sweep(run):
    metrics = Metrics(run("-i", SAMPLES / "snapshots/v6-sweep.json", status=4).out)
    hung = metrics.by("job_id", "sweep_verdict", verdict="hung")
    assert len(hung) == 10 and {job for job in hung if hung[job]} == {"1", "2", "7", "10"}
    assert set(metrics.by("job_id", "sweep_hung_seconds", bound="at least")) == {"2", "10"}
    assert metrics.value("sweep_pending_jobs") == 2


@pytest.mark.parametrize("when", ["", "soon", "2026-01-01T00:00:00", "0001-01-01T00:00:00+05:00"])
def test_a_file_with_no_credible_date_has_none(when, run, tmp_path):
    path = saved(tmp_path / "file", "usage", reports=(Report((running(),)),), time=when)
    assert Metrics(run("-i", path).out).value("usage_timestamp_seconds") is None


def test_a_file_that_was_shown_as_json_and_lacks_a_job(run, tmp_path):
    content = {"reports": (Report((running(),)),), "problems": (Problem("no job 9", "look", 1),)}
    result = run("-i", saved(tmp_path / "file", "usage", flags=("json",), **content), status=3)
    assert Metrics(result.out).value("usage_unread_jobs") == 1
    assert "no job 9" in result.err


def test_names_are_masked_and_redacted(run, tmp_path):
    for path in saved_modes(tmp_path, ["./train --rate 0.125 --password=ZqhxVbmKjpLd"]).values():
        assert "ZqhxVbmKjpLd" not in run("-i", path, status=STATUS[path.stem]).out
        if path.stem != "node_map":  # where it is a node's reason
            metrics = Metrics(run("-i", path, "-Oredact=yes", status=STATUS[path.stem]).out)
            assert metrics.by("name", f"{path.stem}_job_info", job_id="7") == {
                "./train <redacted>": 1
            }


def test_no_jobs_is_an_answer_but_no_scheduler_is_not(run, tmp_path, monkeypatch):
    commands = StandIns(tmp_path, monkeypatch)
    assert not run("--usage", "-a", status=1).out
    commands.answer("squeue")
    before = int(time.time())
    metrics = Metrics(run("--usage", "-a").out)
    assert metrics.value("usage_unread_jobs") == 0
    assert before <= metrics.value("usage_timestamp_seconds") <= time.time()


def test_no_two_modes_share_a_metric_and_the_manual_has_each_with_its_labels(run, tmp_path):
    printed = {}
    for path in saved_modes(tmp_path).values():
        for name, series in Metrics(run("-i", path, status=STATUS[path.stem]).out).families.items():
            assert name not in printed
            printed[name] = {label for labels, _ in series for label in labels}
    described = {}
    for names, labels in re.findall(r"^\| (`padbpy_.*?) \|(.*?)\|", MANUAL, re.M):
        labels = set(re.findall(r"\w+", labels.replace("Job", "job_id user")))
        described.update(dict.fromkeys(re.findall(r"\w+", names), labels))
    assert printed == described


def test_neither_a_terminal_nor_the_locale_changes_a_byte(run, tmp_path):
    path = saved_modes(tmp_path, HOSTILE)["node_map"]
    expected = run("-i", path).out
    assert list(Metrics(expected).by("reason", "node_reason_info")) == list(HOSTILE.values())
    argv = padbpy_argv("--prometheus", "-i", path)
    piped = subprocess.check_output(argv, env={"LC_ALL": "C", "PYTHONIOENCODING": "latin-1"})
    assert piped == expected.encode()
    master, slave = os.openpty()
    tty.setraw(slave)
    shown = b""
    with subprocess.Popen(argv, stdout=slave, env={"LC_ALL": "C", "TERM": "xterm"}):
        os.close(slave)
        with open(master, "rb", buffering=0) as screen, suppress(OSError):
            while data := screen.read(1 << 16):
                shown += data
    assert shown == piped


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_metrics_that_cannot_be_written_are_a_failure(redirection):
    argv = padbpy_argv("--prometheus", "-i", SAMPLES / "snapshots/v1-node-map.json")
    result = Result.of(["sh", "-c", f'"$@" {redirection}', "sh", *argv]).expect(1)
    assert "cannot write to standard output" in result.err
