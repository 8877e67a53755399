"""--prometheus with Debian's Prometheus, promtool and node exporter, set up as the manual says."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from dataclasses import replace

import pytest

from padbpy.features.metrics import of_sweep
from padbpy.features.metrics.node_map import of_node_map
from padbpy.model.sweep import Sweep
from tests.support import PROGRAMS, installs, wait_for
from tests.support.command import PADBPY, Result, padbpy
from tests.support.jobs import OPEN_MPI, mpi_job
from tests.support.metrics import (
    HOSTILE,
    MANUAL,
    MB,
    STATUS,
    Metrics,
    cluster,
    cron_command,
    examples,
    install_script,
    node,
    saved_modes,
    swept,
)
from tests.support.standin import StandIns

HOUR, DAY = 3600, 86400
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def programs():
    return installs.from_debian("prometheus", "prometheus-node-exporter") / "usr/bin"


@contextlib.contextmanager
def serving(log, *argv):
    """The address of a server, on a port of loopback that the kernel chose."""
    with log.open("w") as file:
        argv = [*argv, "--web.listen-address=127.0.0.1:0"]
        server = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

    def address():
        assert server.poll() is None, log.read_text()
        return re.search(r'"Listening on" address=(127\.0\.0\.1:\d+)\s', log.read_text())

    try:
        yield wait_for(address, "the server to listen")[1]
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def prometheus(programs, folder, config, *flags):
    """A function that queries it."""
    (folder / "prometheus.yml").write_text(json.dumps(config))
    paths = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
    log = folder / "prometheus.log"
    with serving(log, programs / "prometheus", *paths, *flags) as address:

        def query(text, **more):
            url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text, **more})}"
            with DIRECT.open(url, timeout=60) as answer:
                found = json.load(answer)["data"]["result"]
            return [(one["metric"], float(one["value"][1])) for one in found]

        wait_for(lambda: "Server is ready" in log.read_text(), "Prometheus to be ready")
        yield query


def check(programs, text):
    argv = [programs / "promtool", "check", "metrics"]
    done = subprocess.run(argv, input=text, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_running_job_and_one_that_is_not_there():
    with mpi_job(OPEN_MPI, 2, sys.executable, PROGRAMS / "known_load.py", 0, 60) as job:
        result = padbpy(
            "--usage", "--prometheus", "-Oprogress-window=0.3", job.id, 1 << 23, status=3
        )
    metrics = Metrics(result.out)
    assert metrics.value("usage_unread_jobs") == 1 and str(1 << 23) in result.err
    assert metrics.by("job_id", "usage_job_complete") == {str(job.id): 1}
    assert 120 * MB < metrics.value("usage_memory_bytes") < 250 * MB
    assert metrics.value("usage_cpus") is None


@pytest.mark.wide
def test_every_series_is_scraped_as_it_was_printed(programs, tmp_path):
    printed = {}
    for mode, path in saved_modes(tmp_path, HOSTILE).items():
        text = padbpy("-i", path, "--prometheus", environ={"LC_ALL": "C"}, status=STATUS[mode]).out
        check(programs, text)
        (tmp_path / f"{mode}.prom").write_text(text)
        printed.update(Metrics(text).families)
    (tmp_path / "rules.yml").write_text(*examples("yaml"))
    only = "--collector.disable-defaults", "--collector.textfile"
    exporter = programs / "prometheus-node-exporter", *only
    log = tmp_path / "exporter.log"
    with serving(log, *exporter, f"--collector.textfile.directory={tmp_path}") as address:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [address]}]}],
        }
        with prometheus(programs, tmp_path, config) as query:
            assert wait_for(lambda: query("up"), "a scrape")[0][1] == 1
            assert query("node_textfile_scrape_error")[0][1] == 0
            scraped = query('{__name__=~"padbpy_.*"}')
            hung = 'ALERTS{alertname="JobHung"}'
            assert len(wait_for(lambda: query(hung), "the alert to be pending")) == len(HOSTILE)
    assert "level=error" not in log.read_text()
    added = {"job": "node", "instance": address}
    expected = [
        ({"__name__": name, **labels, **added}, value)
        for name, series in printed.items()
        for labels, value in series
    ]
    assert len(scraped) == len(expected) and all(one in scraped for one in expected)
    for label in ("name", "reason"):
        assert {labels.get(label) for labels, _ in scraped} >= set(HOSTILE.values())


@pytest.mark.wide
@pytest.mark.parametrize(
    ("sweeps", "hung", "stale"),
    [
        # One letter every five minutes: the verdict, or `-` for no job, or `x` for a failed run.
        ("phhhhhhp", range(20, 35), ()),
        ("phhuhhhp", range(20, 35), ()),
        ("phuuhhpp", (), ()),
        ("phphphph", (), ()),
        ("phuuuuuu", (), ()),
        ("ph------", (), ()),
        ("phhhh---", range(20, 33), ()),
        ("phxxxxxx", (), range(24, 40)),
        ("phhxhhhp", range(20, 35), ()),
        ("xxpppppp", (), range(5, 10)),
        ("pfffffff", (), ()),  # it could not be looked at
    ],
)
def test_the_alerts_fire_in_just_these_minutes(sweeps, hung, stale, programs, tmp_path):
    verdicts = {"h": "hung", "p": "progressing", "u": "unknown", "f": "unknown"}
    files, latest = [], {}
    for turn, letter in enumerate(sweeps):
        if letter != "x":
            jobs = (swept(verdicts[letter], name=f"name {turn}"),) if letter in verdicts else ()
            jobs = (replace(jobs[0], unjudged="failed"),) if letter == "f" else jobs
            lines = (line for line in of_sweep(Sweep(jobs)) if not line.startswith("#"))
            latest = dict(line.rsplit(" ", 1) for line in lines)
            latest["padbpy_sweep_timestamp_seconds"] = str(turn * 300)
        files += [latest] * 5
    inputs = [
        {"series": series, "values": " ".join(file.get(series, "stale") for file in files)}
        for series in set().union(*files)
    ]
    alerts = {
        'JobHung",job_id="7",user="ada",verdict="hung': hung,
        'JobUnjudged",job_id="7",user="ada",cause="failed': range(35, 40) if "f" in sweeps else (),
        "SweepStale": stale,
    }
    checks = [
        {
            "expr": 'ALERTS{alertstate="firing"}',
            "eval_time": f"{minute}m",
            "exp_samples": [
                {"labels": f'ALERTS{{alertstate="firing",alertname="{alert}"}}', "value": 1}
                for alert, minutes in alerts.items()
                if minute in minutes
            ],
        }
        for minute in range(len(files))
    ]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (tmp_path / "rules.yml").write_text(*examples("yaml"))
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [test]}))
    Result.of([programs / "promtool", "test", "rules", tmp_path / "test.yml"]).expect()


@pytest.mark.wide
def test_a_months_load_needs_the_retention_that_the_manual_gives(programs, tmp_path):
    """For ten days both nodes are full. Then one is down, and the other a quarter full."""
    end = int(time.time()) // DAY * DAY - DAY
    lines = []
    for hour in range(30 * 24):
        now = end - (30 * 24 - hour - 1) * HOUR
        loads = (8.0, 8.0) if hour < 10 * 24 else (2.0, None)
        text = of_node_map([cluster(*(node(f"n{n}", load=load) for n, load in enumerate(loads)))])
        lines += [f"{line} {now}" for line in text if re.match("padbpy_node_(load|cpus)", line)]
        # The last five days are of a file that nothing replaces.
        lines.append(f"padbpy_node_map_timestamp_seconds {min(now, end - 5 * DAY)} {now}")
    (tmp_path / "month").write_text("\n".join([*lines, "# EOF\n"]))
    backfill = "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=60h"
    Result.of([programs / "promtool", *backfill, tmp_path / "month", tmp_path / "data"]).expect()
    by_node, whole = examples("promql")
    (retention,) = re.findall(r"`(--storage\S+)`", MANUAL)
    with prometheus(programs, tmp_path, {}, retention) as query:
        means = {labels["node"]: value for labels, value in query(by_node, time=end + 1)}
        assert means == pytest.approx({"n0": (10 + 20 / 4) / 30, "n1": 1})
        assert query(whole, time=end + 1) == [({}, pytest.approx((10 + 15 / 4) / 25))]
    with prometheus(programs, tmp_path, {}) as query:
        assert query(whole, time=end + 1) == [({}, pytest.approx(1 / 4))]


class Cron:
    """The manual's script and lines, with stand-ins for whichever commands a test chooses."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.bin = folder / "collected", folder / "bin"
        self.folder.mkdir()
        self.bin.mkdir()
        with monkeypatch.context() as patch:  # only cron's PATH leads to them
            self.commands = StandIns(self.bin, patch)
        install_script(self.bin, str(self.folder))

    def argv(self, name):
        return cron_command(name, self.bin, os.path.dirname(PADBPY))

    def run(self, name):
        return Result.of(self.argv(name))

    def served(self):
        return [path.read_text() for path in self.folder.glob("*.prom")]


@pytest.fixture
def cron(tmp_path, monkeypatch):
    return Cron(tmp_path, monkeypatch)


@pytest.mark.wide
def test_cron_keeps_the_last_map_when_the_scheduler_fails(cron, programs):
    nodes = "NodeName=n1 CPUAlloc=0 CPUTot=8 CPULoad=0.25 State=IDLE Partitions=a\n   Reason=été\n"
    cron.commands.answer("scontrol", stderr="no partitions today", status=1)
    cron.commands.answer("scontrol", nodes, when="*node")
    cron.commands.answer("squeue")
    assert cron.run("nodes") == Result(0, "", "")
    (text,) = cron.served()
    check(programs, text)
    metrics = Metrics(text)
    assert (metrics.value("node_load"), metrics.value("node_map_complete")) == (0.25, 0)
    assert metrics.by("reason", "node_reason_info") == {"été": 1}
    cron.commands.answer("scontrol", stderr="the controller is away", status=1)
    mail = cron.run("nodes").expect(1).out
    assert "exit status 1" in mail and "the controller is away" in mail
    assert cron.served() == [text]


@pytest.mark.wide
@pytest.mark.parametrize("status", [0, 1, 2, 3, 4, 124, 127, 137])
def test_cron_replaces_the_file_or_says_why_not(status, cron):
    cron.commands.answer("padbpy", "old\n")
    cron.run("sweep").expect()
    cron.commands.answer("padbpy", "new\n", stderr="a note\n", status=status)
    with next(cron.folder.glob("*.prom")).open() as being_read:
        result = cron.run("sweep")
        assert being_read.read() == "old\n"
    good = status in (0, 3, 4)
    assert cron.served() == ["new\n" if good else "old\n"]
    assert result == Result(0, "", "") if good else "a note" in result.expect(1).out


@pytest.mark.wide
def test_cron_runs_one_sweep_at_a_time_and_serves_no_half(cron):
    os.mkfifo(gate := cron.bin / "gate")
    (cron.bin / "padbpy").write_text(f"#!/bin/sh\necho first\nread line <{gate}\necho second\n")
    (cron.bin / "padbpy").chmod(0o755)
    with subprocess.Popen(cron.argv("sweep")), gate.open("w"):
        assert "has not ended" in cron.run("sweep").expect(1).out
        assert cron.served() == []
    assert cron.served() == ["first\nsecond\n"]
