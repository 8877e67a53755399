import random
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from padbpy import hostlist
from padbpy.features import node_map
from padbpy.features.node_grid import STATES, Cells, arranged
from padbpy.model.cluster import Cluster, Limits, Node, Partition, PlacedJob
from padbpy.model.details import Gap
from padbpy.protocol import codec

GB = 1 << 30


def node(name, state="idle", jobs=(), **more):
    used = 64 * bool(jobs)
    free = 64 * (state == "idle")
    figures = (64, used, free, used * 0.9, 256 * GB, used * 3 * GB, 200 * GB)
    return replace(Node(name, state, state.upper(), ("main",), tuple(jobs), *figures), **more)


def job(job_id, owner="bob", **more):
    return replace(PlacedJob(job_id, "running", owner, "solver", "main", 4000, 86400), **more)


def mapped(nodes, jobs, before=None):
    main = Partition("main", "up", Limits(time_seconds=86400), len(jobs), 3, {}, True)
    found = Cluster("slurm", tuple(nodes), tuple(jobs), (main,), ())
    return arranged(found, "ada", before or {})


def letters(cluster):
    return {one.family: one.letter for one in cluster.jobs if one.letter}


def symbols(cluster):
    return "".join(Cells(cluster).of_node(one)[0] for one in cluster.nodes)


def generated(count, name="n{:04}".format):
    chance, nodes, jobs = random.Random(1), [], []
    while len(nodes) < count:
        state = chance.choice(["busy"] * 12 + list(STATES))
        ids = [str(1000 + len(jobs) + n) for n in range({"busy": 1, "mixed": 2}.get(state, 0))]
        jobs += [job(one, chance.choice(["ada", *["bob"] * 30])) for one in ids]
        reason = f"fault {chance.randrange(20)}" if state in ("down", "drained") else None
        for _ in range(chance.choice([1, 2, 8, count // 60 + 1]) if ids else chance.randint(1, 3)):
            nodes.append(node(name(len(nodes) + 1), state, ids, reason=reason))
    return mapped(nodes[:count], jobs)


@pytest.mark.parametrize("width", [40, 80, 200])
def test_every_cell_of_5000_is_in_the_row_that_names_it(width):
    cluster = generated(5000)
    lines = list(node_map.lines(cluster, width))
    assert max(map(len, lines)) <= width
    assert all(line.isascii() for line in lines)
    drawn = {}
    for label, rest in re.findall(r"^(n\[[\d-]+\])  (.*)", "\n".join(lines), re.M):
        drawn.update(zip(hostlist.expand(label), rest.replace(" ", "")))
    assert "".join(drawn[one.name] for one in cluster.nodes) == symbols(cluster)
    assert len(lines) < 5000 / (width // 2) + 100


@pytest.mark.parametrize("count", [4, 17, 300])
@pytest.mark.parametrize("width", [40, 80, 200])
@pytest.mark.parametrize(
    "name", ["compute-rack7-{}.cluster.example.org".format, lambda n: f"{n * 7919:x}host"]
)
def test_awkward_names_fit(count, width, name):
    lines = list(node_map.lines(generated(count, name), width))
    assert max(map(len, lines)) <= width
    assert len(lines) < 110


def test_cells():
    nodes = [
        node("n1", "busy", ["1"]),
        node("n2", "busy", ["2"]),
        node("n3", "busy", ["1", "2"]),
        node("n4", "busy", ["2", "3_1"]),
        node("n5", "busy", ["3_1", "3_2"]),
        node("n6", "busy", unlisted_jobs=True),
        node("n7", "mixed", ["1"], unlisted_jobs=True),
        node("n8", "draining", ["2"]),
        node("n9", "busy", ["2", "4"]),
        node("n10"),
    ]
    jobs = [job("1", "ada"), job("2"), job("4", state="suspended")]
    jobs += [job("3_1", part_of="3"), job("3_2", part_of="3")]
    assert symbols(mapped(nodes[::-1], jobs)) == "Aa&+b=&>a."


def test_no_two_jobs_share_a_letter():
    jobs = [job(str(n), "ada" if n < 30 else "bob") for n in range(100)]
    cluster = mapped([node(f"n{n}", "busy", [str(n)]) for n in range(100)], jobs)
    assert re.fullmatch(r"[A-Z]{26}@{4}[a-z]{26}#{44}", symbols(cluster))
    assert len(set(letters(cluster).values())) == 52
    assert "No letter is left for 48 jobs, 4 of them ada's" in node_map.lines(cluster, 80)


def test_letters_last_and_are_not_reused_at_once():
    def running(ids, before=None):
        nodes = [node(f"n{n}", "busy", [one]) for n, one in enumerate(ids)]
        return letters(mapped(nodes, [job(one) for one in dict.fromkeys(ids)], before))

    first = running("1123")
    assert first == {"1": "a", "2": "b", "3": "c"}
    assert running("444432", first) == {"2": "b", "3": "c", "4": "d"}


NUMBER = st.none() | st.integers() | st.sampled_from([0, 10**400])
TEXT = st.text(max_size=6)
IDS = st.none() | st.lists(st.sampled_from(["1", "2", ""]), max_size=3).map(tuple)
NODES = st.builds(
    Node, TEXT, st.sampled_from(list(STATES)), TEXT, IDS, IDS, NUMBER, NUMBER, NUMBER,
    st.floats() | NUMBER, NUMBER, NUMBER, NUMBER, st.booleans(), st.none() | TEXT,
)  # fmt: skip
JOBS = st.builds(
    PlacedJob, st.sampled_from("12"), st.none(), TEXT, TEXT, TEXT, NUMBER, NUMBER, st.none(),
    st.sampled_from(["A", "", "ab", None]),
)  # fmt: skip


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(NODES, max_size=4), st.lists(JOBS, max_size=2), NUMBER, st.integers(-1, 200))
def test_any_saved_answer_can_be_drawn(nodes, jobs, number, width):
    partition = Partition("1", None, Limits(*[number] * 11), number, number, {})
    for times in (1, 17):
        cluster = Cluster("", tuple(nodes * times), tuple(jobs), (partition,), (Gap(""),))
        assert list(node_map.lines(cluster, width))


def test_it_can_be_saved():
    cluster = generated(40)
    assert codec.unpack(Cluster, codec.pack(cluster)) == cluster
