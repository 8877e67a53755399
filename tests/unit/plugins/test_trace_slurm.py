"""--trace on records that the test cluster cannot make."""

from types import SimpleNamespace

import pytest

from padbpy.errors import UnknownJob
from padbpy_plugins.slurm import history

START = 1_700_000_000


def row(job_id="88", at=0, **fields):
    times = {"Submit": at, "Start": at + 10, "End": at + 7210}
    return {
        **dict.fromkeys(history.FIELDS, ""),
        **{name: str(START + offset) for name, offset in times.items()},
        **{"JobID": job_id, "User": "ann", "State": "COMPLETED", "ExitCode": "0:0"},
        **{"NodeList": "n1", "Elapsed": "02:00:00", "TotalCPU": "00:00:00", **fields},
    }


@pytest.fixture
def trace():
    def run(job_id, *table):
        return history.history(SimpleNamespace(sacct=lambda *_: list(table)), job_id)

    return run


def test_an_id_that_was_used_again(trace):
    history = trace("88", row(State="FAILED"), row(at=90 * 86400))
    assert [event.kind for event in history.events] == ["queued", "started", "ended"]
    assert "also used" in history.notes[0].text


def test_a_node_s_failure_and_the_next_run_are_one_job(trace):
    history = trace("88", row(State="NODE_FAIL"), row(at=7210, NodeList="n2"))
    assert [event.hosts for event in history.events if event.hosts] == [("n1",), ("n2",)]
    assert (history.exit_status, history.notes) == (0, ())


def test_unmeasured_is_not_zero(trace):
    used = trace("88", row(), row("88.batch")).resources
    assert (used.cpu_seconds, used.peak_memory_bytes) == (None, None)
    used = trace("88", row(), row("88.batch", MaxRSS="0")).resources
    assert (used.cpu_seconds, used.peak_memory_bytes) == (0, 0)


def test_a_record_that_is_not_complete_yet(trace):
    history = trace("88", row(JobName="allocation", NodeList="None assigned"))
    assert (history.job.name, history.job.hosts, history.events[0].text) == (None, None, "Queued")
    assert "not complete" in history.notes[0].text


def test_array_elements(trace):
    waiting = {"State": "PENDING", "NodeList": "None assigned", "Start": "", "End": ""}
    table = (row("88_1", JobIDRaw="89"), row("88_10"), row("88_[11-20%2]", **waiting))
    assert trace("88_1", *table).job.id == trace("89", *table).job.id == "88_1"
    assert trace("88_12", *table).job.state == "pending"
    whole = trace("88", *table)
    assert (whole.job.id, whole.job.state, whole.exit_status) == ("88", "pending", None)
    for job_id in ("88_2", "8", "0", "-a", "88,89"):
        with pytest.raises(UnknownJob):
            trace(job_id, *table)


def test_elements_that_never_started():
    never = {"State": "CANCELLED", "NodeList": "None assigned", "Start": "", "Elapsed": "00:00:00"}
    table = [row("88_1", State="CANCELLED"), row("88_[3-9:2,20%2]", JobIDRaw="88", **never)]
    client = SimpleNamespace(sacct=lambda *asked: table if asked[-1] == "88" else [])
    job = history.history(client, "88_7").job
    assert (job.id, job.state, job.hosts) == ("88_7", "finished", ())
    assert "6 CANCELLED" in history.history(client, "88").notes[0].text
    with pytest.raises(UnknownJob):
        history.history(client, "88_4")


def test_events_are_in_order_when_steps_outlast_the_job(trace):
    steps = row("88.0", End=str(START + 7214)), row("88.1", End=str(START + 7212))
    history = trace("88.0", row(), *steps)
    times = [event.time for event in history.events]
    assert times == sorted(times)
    assert "whole job" in history.notes[-1].text
