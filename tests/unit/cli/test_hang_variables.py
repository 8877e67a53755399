"""What hang-command is told in its environment."""

import subprocess
from dataclasses import replace

from padbpy.cli.run.hang_command import variables
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.ranges import unfold
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.report import verdict
from padbpy.rmgr import Job

SNAPSHOT = Snapshot(
    Job("7", "slurm", "running", "alice", ("v6",)), table=RankTable.of((Rank(2, "v6", 812, None),))
)


def told(monkeypatch, suspects, summary="", snapshot=SNAPSHOT):
    monkeypatch.setattr(verdict, "summary", lambda *_: summary)
    return variables(snapshot, Diagnosis("hung", suspects), ending=False)


def test_the_first_suspect_is_one_with_a_process(monkeypatch):
    names = ("PADBPY_SUSPECTS", "PADBPY_RANK", "PADBPY_HOST", "PADBPY_PID")
    assert [told(monkeypatch, (1, 2))[name] for name in names] == ["1-2", "2", "v6", "812"]
    assert [told(monkeypatch, (1,))[name] for name in names] == ["1", "", "", ""]


def test_any_job_fits_an_environment(monkeypatch):
    suspects = tuple(range(0, 100_000, 2))
    snapshot = replace(SNAPSHOT, job=replace(SNAPSHOT.job, id="7\n"))
    environ = told(monkeypatch, suspects, "a\0\n\udcff" * 100_000, snapshot)
    assert all(value.isprintable() for value in environ.values())
    listed = tuple(unfold(environ["PADBPY_SUSPECTS"]))
    assert len(listed) > 10_000 and listed == suspects[: len(listed)]
    subprocess.run(["/bin/sh", "-c", ":"], env=environ, check=True)
