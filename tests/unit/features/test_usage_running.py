"""What --usage points out about a running job, and what it must not."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy.collect import session
from padbpy.collect.discover import Discovery
from padbpy.errors import NoRanks
from padbpy.features.usage import running
from padbpy.model.job import Job
from padbpy.model.snapshot import Snapshot
from padbpy.model.usage import Crowd, LaunchUsage, NodeUsage, ProcessUsage, RankUsage, Usage
from padbpy.protocol.codec import pack, unpack
from padbpy.protocol.requests import Survey

MB = 1 << 20
V2 = "cgroup v2"
HEALTHY = NodeUsage("n0", 4, 3.9, 2300, V2, 600 * MB, V2, 700 * MB, V2, 1000 * MB, 1000 * MB, 0)


def rank(number, busy=1.0, seconds=590.0, size=150, host="n0"):
    return RankUsage(number, host, 100 + number, busy, seconds, size * MB, size * MB, "0-3")


def seen(*nodes, ranks=(), hosts=None, elapsed=600, state="running", **changes):
    nodes = nodes or (replace(HEALTHY, **changes),)
    hosts = hosts or tuple(node.host for node in nodes)
    job = Job("7", "slurm", state, "ada", hosts, elapsed_seconds=elapsed)
    launches = (LaunchUsage("7.0", "srun", len(ranks), True, tuple(ranks)),) if ranks else ()
    return Snapshot(job, None, ("usage",), usage=Usage(1.0, 3600, None, nodes, launches))


def advice(snapshot):
    return {one["kind"]: one["text"] for one in running.keys(snapshot)["advice"]}


@pytest.mark.parametrize(
    "snapshot",
    [
        seen(ranks=[rank(number) for number in range(4)]),
        seen(peak_memory_bytes=1000 * MB, cache_bytes=400 * MB),
        seen(cpus_busy=1.0, runnable_threads=4),  # something else has the CPUs
        seen(cpus_busy=0.0, state="suspended"),
        seen(ranks=[rank(0), rank(1, busy=0.0)]),  # for this one window only
        seen(memory_bytes=MB, peak_memory_bytes=MB, elapsed=2),
        seen(memory_bytes=MB, peak_memory_bytes=MB, hosts=("n0", "lost")),
        seen(cpus=None, cpus_busy=0.0, requested_memory_bytes=None, memory_limit_bytes=None),
    ],
)
def test_nothing_is_said_without_evidence(snapshot):
    assert advice(snapshot) == {}


@pytest.mark.parametrize(
    ("snapshot", "kind", "text"),
    [
        (seen(cpus_busy=1.0), "idle_cores", "3 of 4 CPUs are idle"),
        (seen(cpus_busy=2.0, threads_per_core=2), "idle_cores", "spare hardware threads"),
        (
            seen(HEALTHY, replace(HEALTHY, host="n1", cpus_busy=0.0)),
            "idle_cores",
            "nothing is working on n1",
        ),
        (seen(memory_bytes=950 * MB), "memory_near_limit", "950 MB of 1.0 GB (95%)"),
        (seen(peak_memory_bytes=950 * MB), "peak_near_limit", "may have been killed"),
        (seen(peak_memory_bytes=950 * MB, oom_kills=0), "peak_near_limit", "No process has been"),
        (seen(peak_memory_bytes=950 * MB, oom_kills=1), "peak_near_limit", "ask for more"),
        (
            seen(peak_memory_bytes=950 * MB, ranks=[rank(0, size=940)]),
            "memory_near_limit",
            "has been near the limit",
        ),
        (seen(oom_kills=1), "out_of_memory", "on n0"),
        (seen(elapsed=3500), "time_near_limit", "1m40s"),
        (
            seen(ranks=[rank(0), rank(1)], crowds=(Crowd("0", 1, 2, (100, 101), True),)),
            "piled_on_core",
            "Ranks [0-1] are piled on CPU 0 of n0",
        ),
        (seen(crowds=(Crowd("0-3", 4, 9, (5,), True),)), "oversubscribed", "9 busy threads"),
        (seen(ranks=[rank(0), rank(1, 0.1, 50)]), "cpu_imbalance", "but 10% for rank 1"),
        (seen(ranks=[rank(0, size=400), rank(1)]), "memory_imbalance", "400 MB for rank 0"),
        (
            seen(cpus_busy=1.0, cpu_seconds=590, memory_bytes=MB, peak_memory_bytes=200 * MB),
            "better_request",
            "ask for 1 CPU and --mem=300M",
        ),
    ],
)
def test_what_matters(snapshot, kind, text):
    assert text in advice(snapshot)[kind]


def looked_at(named, used, own):
    surveys = {host: Survey(programs=("one",) * (host in used)) for host in named.split()}
    job = Job("7", "slurm", "running", "ada", tuple(surveys))
    return session.with_true_hosts(Discovery(job, surveys, []), own and tuple(own.split()))[0]


@pytest.mark.parametrize(
    ("named", "used", "own", "hosts", "measured"),
    [
        ("b", "", "a b", "a b", "b"),
        ("b z", "b", "a b", "a b", "b"),
        ("b z", "b z", "a b", "a b z", "b z"),
        ("b.site a.site", "", "a b", "a.site b.site", "b.site a.site"),
        ("x y", "x y", "a b", "x y", "x y"),
        ("y", "y", "a b", "a b", "y"),
        ("a z", "a", None, "a", "a"),
    ],
)
def test_hosts_says_where_to_look_and_not_where_the_job_is(named, used, own, hosts, measured):
    found = looked_at(named, used.split(), own)
    assert (list(found.job.hosts), list(found.surveys)) == (hosts.split(), measured.split())


@pytest.mark.parametrize("own", ["a b", None])
def test_a_host_with_none_of_the_job_is_no_answer(own):
    with pytest.raises(NoRanks, match="no processes on z"):
        looked_at("z", (), own)


def test_a_large_job_fits_one_screen_and_shows_what_stands_out():
    nodes = [replace(HEALTHY, host=f"n{n}", cpus_busy_history=(0.0, 3.9)) for n in range(500)]
    nodes[321] = replace(nodes[321], cpus_busy=2.9)
    ranks = [rank(number, host=f"n{number // 4}") for number in range(2000)]
    ranks[1285] = rank(1285, 0.0, 3.0, host="n321")
    snapshot = seen(*nodes, ranks=ranks)
    lines = list(running.lines(snapshot))
    assert len(lines) <= 25
    assert max(map(len, lines)) <= 100
    assert {"n321", "1285"} <= {line.split()[0] for line in lines if line}
    assert any("▁█" in line for line in lines)
    assert snapshot.usage.by_rank()["7.0", 1285].host == "n321"


INTS = st.sampled_from([0, 1, -1, 4, 900 * MB, 10**400])
FLOATS = st.floats() | st.sampled_from([0.0, 1.0, 5e-324]) | INTS
MAYBE, TEXT = st.none() | INTS, st.sampled_from(["", "n1", "a\nb", "[", "9" * 50])
SOURCE = st.sampled_from([V2, "/proc"])
FIGURES = (st.none() | FLOATS, st.none() | FLOATS, MAYBE, MAYBE, st.none() | TEXT)


def some(items):
    return st.lists(items, max_size=3).map(tuple)


NODES = st.builds(
    NodeUsage,
    *(TEXT, MAYBE, *FIGURES[:2], SOURCE, MAYBE, SOURCE, MAYBE, SOURCE, *[MAYBE] * 4, *[INTS] * 3),
    some(st.builds(Crowd, TEXT, INTS, INTS, some(INTS), st.booleans())),
    some(st.builds(ProcessUsage, INTS, TEXT, *FIGURES)),
    some(FLOATS),
    some(INTS),
)
RANKS = some(st.builds(RankUsage, INTS, TEXT, INTS, *FIGURES))
LAUNCHES = some(st.builds(LaunchUsage, TEXT, TEXT, MAYBE, st.booleans(), RANKS))


@settings(max_examples=100)
@given(st.builds(Usage, FIGURES[0], MAYBE, MAYBE, some(NODES), LAUNCHES, st.booleans()), MAYBE)
def test_any_saved_usage_can_be_shown(usage, elapsed):
    usage = unpack(Usage, json.loads(json.dumps(pack(usage))))
    snapshot = replace(seen(elapsed=elapsed), usage=usage)
    assert list(running.lines(snapshot))
    json.dumps(running.keys(snapshot))
