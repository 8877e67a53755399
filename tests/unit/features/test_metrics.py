"""What the metrics say, what they leave out, and how labels are escaped."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.errors import UnknownJob
from padbpy.features.metrics import of_sweep
from padbpy.features.metrics.exposition import Metric, exposition
from padbpy.features.metrics.node_map import of_node_map
from padbpy.features.usage.metrics import of_usage
from padbpy.model.details import Gap
from padbpy.model.job import Missing
from padbpy.model.snapshot import Snapshot
from padbpy.model.sweep import Sweep
from tests.support.metrics import (
    HOSTILE,
    MB,
    Metrics,
    cluster,
    finished,
    job,
    node,
    running,
    swept,
)

THING = Metric("padbpy_thing", "A thing.")
AWKWARD = st.sampled_from('\\"\nn\t{},=# ')


def read_back(text):
    ((labels, _),) = Metrics(exposition([(THING, {"name": text}, 1)])).series("thing")
    return labels.get("name", "")


@pytest.mark.parametrize(("text", "label"), HOSTILE.items(), ids=ascii)
def test_hostile_labels(text, label):
    assert read_back(text) == label


@given(st.text(AWKWARD | st.characters(categories=("L", "M", "N", "P", "S", "Zs", "Co"))))
def test_text_is_read_back_unchanged(text):
    assert read_back(text) == text


@given(st.lists(st.text(AWKWARD | st.characters() | st.characters(categories=("Cs", "Cc")))))
def test_any_labels_make_a_valid_file_that_no_terminal_would_obey(texts):
    lines = list(exposition((THING, {"name": text}, 1) for text in ["a", *texts]))
    text = "".join(f"{line}\n" for line in lines).encode().decode()
    assert text.splitlines() == lines
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)
    assert Metrics(text).series("thing")


@given(st.none() | st.floats() | st.integers() | st.just(10**400))
def test_a_figure_is_exact_or_absent(value):
    metrics = Metrics(exposition([(THING, {}, value), (THING, {"other": "x"}, 1)]))
    known = value is not None and 0 <= value < 2**1024
    assert [got for labels, got in metrics.series("thing") if not labels] == (
        [float(value)] if known else []
    )


def test_names_that_are_spelt_alike_make_one_series():
    samples = [(THING, {"name": name}, 1) for name in ("\x1b", r"\x1b", "", None)]
    assert len(Metrics(exposition(samples)).series("thing")) == 2


def test_a_sweep():
    jobs = swept("hung", "7"), swept("progressing", "8"), swept("unknown", "9")
    metrics = Metrics(of_sweep(Sweep(jobs)))
    assert metrics.by("job_id", "sweep_verdict", verdict="hung") == {"7": 1, "8": 0}
    assert metrics.by("verdict", "sweep_verdict", job_id="9") == {"unknown": 1}
    assert metrics.by("verdict", "sweep_jobs") == {
        "hung": 1,
        "slow": 0,
        "progressing": 1,
        "unknown": 1,
    }
    assert metrics.by("job_id", "sweep_suspects") == {"7": 1, "8": 0}
    assert metrics.by("job_id", "sweep_permanent") == {"7": 1}
    assert metrics.by("job_id", "sweep_wasted_cpu_seconds", bound="about") == {"7": 360}
    assert metrics.by("job_id", "sweep_hung_seconds", bound="about") == {"7": 90}
    assert metrics.by("job_id", "sweep_unknown_info", cause="unclear") == {"9": 1}
    assert metrics.value("sweep_pending_jobs") is None


def test_a_hang_of_unknown_length_has_no_cost():
    line = replace(swept(), hung_seconds=None, wasted_core_hours=None, bound=None)
    metrics = Metrics(of_sweep(Sweep((line,))))
    assert metrics.value("sweep_hung_seconds") is metrics.value("sweep_wasted_cpu_seconds") is None


def test_of_two_jobs_with_one_id_the_worse_stands():
    metrics = Metrics(of_sweep(Sweep((swept("hung"), swept("unknown", name="other")))))
    assert metrics.value("sweep_verdict", verdict="hung") == 1
    assert metrics.value("sweep_unknown_info") is None


def test_a_hung_job_keeps_its_series_as_its_story_changes():
    later = replace(swept(name="renamed"), summary="else", suspects=(0, 1), place="f")
    first, second = (Metrics(of_sweep(Sweep((one,)))).families for one in (swept(), later))
    changed = [name for name in first if first[name][0][0] != second[name][0][0]]
    assert changed == ["padbpy_sweep_job_info"]


def test_a_sweep_says_that_it_missed_something():
    gap = Missing("n1", None, "it did not answer")
    assert Metrics(of_sweep(Sweep(()))).value("sweep_complete") == 1
    assert Metrics(of_sweep(Sweep((swept(),), (gap,)))).value("sweep_complete") == 0
    failed = replace(swept("unknown", "8"), unjudged="failed", missing=(gap,))
    metrics = Metrics(of_sweep(Sweep((swept(), failed))))
    assert metrics.value("sweep_complete") == 0
    assert metrics.by("job_id", "sweep_job_complete") == {"7": 1, "8": 0}
    assert metrics.by("job_id", "sweep_unknown_info", cause="failed") == {"8": 1}


def test_several_jobs_of_which_one_is_named_twice_and_one_is_unknown():
    error = UnknownJob("no job 9", remedy="look")
    metrics = Metrics(of_usage([running("7"), finished(), error, running("8"), running("7")]))
    assert metrics.value("usage_unread_jobs") == 1
    assert metrics.by("job_id", "usage_job_complete") == {"6": 1, "7": 1, "8": 1}
    assert metrics.by("job_id", "usage_memory_bytes", node="n1") == {"7": 600 * MB, "8": 600 * MB}
    assert metrics.by("job_id", "usage_final_cpu_seconds") == {"6": 9000}
    assert metrics.value("usage_busy_cpus", job_id="7") == 3.5
    assert metrics.value("usage_cpu_seconds_total", job_id="7") == 2000.5


def test_a_lost_node_has_no_figures():
    gap = Missing("n2", None, "it did not answer", part="usage")
    metrics = Metrics(of_usage([replace(running(), missing=(gap,))]))
    assert metrics.value("usage_job_complete") == 0
    assert metrics.by("node", "usage_node_complete") == {"n1": 1, "n2": 0}
    assert list(metrics.by("node", "usage_memory_bytes")) == ["n1"]
    metrics = Metrics(of_usage([Snapshot(job(), None, ("usage",), missing=(gap,))]))
    assert metrics.value("usage_job_complete") == metrics.value("usage_node_complete") == 0


def test_processes_that_cannot_be_read_are_counted_only_by_a_cgroup():
    gap = Missing("n1", None, "permission denied")
    seen = replace(running(cpu_source="/proc", cpus_busy=0.0), missing=(gap,))
    metrics = Metrics(of_usage([seen]))
    assert metrics.value("usage_node_complete") == 0
    assert metrics.value("usage_busy_cpus") is None
    assert metrics.value("usage_memory_bytes") == 600 * MB


def test_cpu_time_that_can_fall_is_no_counter():
    metrics = Metrics(of_usage([running(cpu_source="/proc")]))
    assert metrics.value("usage_cpu_seconds_total") is None
    assert metrics.value("usage_busy_cpus") == 3.5


@pytest.mark.parametrize(
    ("changes", "cpu", "peak"),
    [
        ({}, 9000, 500 * MB),
        ({"cpu_seconds": 0.0, "peak_memory_bytes": 0}, None, None),
        ({"elapsed_seconds": 5, "cpu_seconds": 1.0, "peak_memory_bytes": 0}, 1, None),
        ({"cpu_seconds": 1e15, "peak_memory_bytes": 1 << 60}, None, None),
        ({"ending": "out_of_memory"}, 9000, None),
    ],
)
def test_a_finished_job_has_only_credible_figures(changes, cpu, peak):
    metrics = Metrics(of_usage([finished(**changes)]))
    assert metrics.value("usage_final_cpu_seconds") == cpu
    assert metrics.value("usage_final_peak_memory_bytes") == peak


def test_a_finished_job_without_an_account():
    metrics = Metrics(of_usage([Snapshot(job(state="finished"))]))
    assert metrics.value("usage_job_complete") == 0
    assert len(metrics.families) == 3


def test_a_node_that_is_down_has_no_load():
    down = node("n2", state="down", load=None, memory_free_bytes=None, jobs=(), reason="fan")
    metrics = Metrics(of_node_map([cluster(node(), down)]))
    assert metrics.by("node", "node_load") == {"n1": 2.5}
    assert metrics.by("node", "node_cpus") == {"n1": 8, "n2": 8}
    assert metrics.by("state", "node_state", node="n2") == {"down": 1}
    assert metrics.by("reason", "node_reason_info") == {"fan": 1}
    assert metrics.series("node_job_info") == [({"node": "n1", "job_id": "7", "user": "ada"}, 1)]


def test_a_map_whose_jobs_and_queues_are_unknown():
    whole = cluster(node(partitions=None))
    partition = replace(whole.partitions[0], running_jobs=None, waiting_jobs=None, node_states={})
    partial = replace(whole, jobs=None, partitions=(partition,), missing=(Gap("no qstat"),))
    metrics = Metrics(of_node_map([partial]))
    assert metrics.value("node_map_complete") == 0
    assert metrics.series("node_job_info") == [({"node": "n1", "job_id": "7"}, 1)]
    assert not [name for name in metrics.families if "partition" in name]
