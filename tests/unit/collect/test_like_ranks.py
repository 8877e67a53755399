"""Ranks that are kept as groups must read as they would one by one."""

import copy
import dataclasses
import json
import pickle
import random
from dataclasses import replace

import pytest

from padbpy import api
from padbpy.collect.roster import rosters
from padbpy.errors import BadSnapshot
from padbpy.model.histories import Histories
from padbpy.model.messaging import Messaging
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.ranges import fold
from padbpy.model.ranks import RankTable
from padbpy.protocol import pool
from padbpy.protocol.requests import Inspection, StackGroup, ThreadStack
from padbpy.report import full, queues
from padbpy.verdict.rules import diagnose
from tests.support import made_up_jobs, waits
from tests.support.made_up_jobs import WORLD, both, collected, rank_of, snapshot_of


def job(size, kind, peers):
    return [rank_of(n, size, kind, peers(n), 1) for n in range(size)]


def ring(size):
    return job(size, "receive", lambda n: [(n + 1) % size])


def test_groups_get_the_verdict_and_report_that_their_ranks_would():
    kinds, uneven = set(), 0
    for seed in range(300):
        grouped, apart = both(seed)
        assert grouped.ranks == apart.ranks, seed
        found = diagnose(grouped)
        assert found == diagnose(apart), seed
        assert api.report(grouped) == api.report(apart), seed
        reports = [list(full.deadlock_report(one, several=False)) for one in (grouped, apart)]
        assert reports[0] == reports[1], seed
        uneven += any(like.figures for like in grouped.table.like)
        kinds.update(finding.kind for finding in found.findings)
    assert uneven > 60
    assert kinds >= {"cycle", "mismatch", "transfer", "activity", "absent", "collective"}


@pytest.mark.parametrize("seed", range(16))
def test_groups_are_saved_narrowed_and_changed_whole(seed, tmp_path):
    grouped, apart = both(seed)
    api.save(grouped, tmp_path / "saved")
    (loaded,) = api.load(tmp_path / "saved")
    assert loaded.ranks == apart.ranks and len(loaded.table.like) == len(grouped.table.like)
    assert api.as_dict(loaded) == api.as_dict(apart)
    assert tuple(grouped.table.only(lambda n: n % 3 == 2).ranks()) == apart.ranks[2::3]
    odd = [replace(rank, exe="other") for rank in apart.ranks[::4]]
    assert grouped.table.with_ranks(odd) == apart.table.with_ranks(odd)
    for change in (lambda r: replace(r, queues=None), lambda r: replace(r, activity=None)):
        assert grouped.table.changed(change) == apart.table.changed(change)


def test_a_snapshot_is_a_value_however_its_ranks_are_grouped():
    grouped, apart = (snapshot_of(table) for table in (collected(ring(9)), RankTable.of(ring(9))))
    api.report(grouped)  # which fills what it keeps for later
    copies = (apart, copy.deepcopy(grouped), pickle.loads(pickle.dumps(grouped)))
    assert {grouped, *copies} == {grouped} != {snapshot_of(collected(ring(8)))}


def test_a_ring_a_halo_and_a_masters_workers_are_a_few_states_on_any_number_of_nodes():
    def halo(number):
        return [peer for peer, *_ in waits.receives("halo", number, 400)]

    assert [len(like.numbers) for like in collected(ring(200)).like] == [199, 1]
    assert len(collected(job(400, "halo", halo)).like) == 9  # its grid is one rank deep
    assert len(collected(job(200, "send", lambda _: [0])).like) == 1


def test_the_rows_and_columns_of_a_grid_part_its_ranks_only_where_they_wait():
    every = made_up_jobs.on_a_grid(ring(240), 12)
    table = collected(every)
    assert len(table.like) == 2 and list(table.ranks()) == every
    every = made_up_jobs.on_a_grid(job(240, "collective", lambda _: []), 12, busy=True)
    table = collected(every)
    assert len(table.like) == 20 and list(table.ranks()) == every


def test_a_communicator_of_any_shape_keeps_its_members():
    chance = random.Random(1)
    for _ in range(2000):
        start, step = chance.randrange(12), chance.choice((1, 1, 2, 3, 4))
        members = list(range(start, start + step * chance.randint(1, 4), step))
        members = chance.choice((members, members, members[::-1], [*members, 40], [50, *members]))
        rank, size = chance.choice(members), len(members) + (chance.random() < 0.1)
        held = Queues((Communicator("c", 3, size, members.index(rank), fold(members)),), (), (), ())
        state = Messaging.of(rank, None, (), held, relative=True)
        for place, other in enumerate(members):
            (one,) = state.at(other)[1].communicators
            assert one == replace(held.communicators[0], rank=place)


def test_two_threads_whose_calls_differ_only_in_size_keep_their_peers():
    def sender(number):
        rank = rank_of(number, 10, "send", [number ^ 1], 5, each=10, room=100 + number)
        (main, _), (sent,) = rank.threads, rank.queues.sends
        other = replace(main, tid=main.tid + 1, mpi_call=replace(main.mpi_call, bytes=999 + number))
        sends, receives = (sent, replace(sent, bytes=999 + number)), (replace(sent, tag=6),)
        held = replace(rank.queues, sends=sends, receives=receives)
        return replace(rank, threads=(main, other), queues=held)

    every = list(map(sender, range(10)))
    found = diagnose(snapshot_of(collected(every)))
    assert found == diagnose(snapshot_of(RankTable.of(every)))
    assert (found.verdict, found.suspects) == ("hung", tuple(range(10)))


def test_a_row_keeps_its_members_when_masking_gives_it_a_busy_communicators_name():
    def masked(rank):
        listed = tuple(replace(one, name=WORLD) for one in rank.queues.communicators)
        return replace(rank, queues=replace(rank.queues, communicators=listed))

    every = made_up_jobs.on_a_grid(ring(24), 4)
    assert list(collected(every).changed(masked).ranks()) == list(map(masked, every))


def test_a_long_ring_is_listed_by_one_example():
    assert list(queues.summary(collected(ring(200))))[1:] == [
        "Rank 199: in MPI_Recv on MPI_COMM_WORLD, from rank 0, tag 1, 4 bytes",
        "Rank 0: in MPI_Recv on MPI_COMM_WORLD, from rank 1, tag 1, 4 bytes",
        "        likewise ranks [1-198], each with its peers at the same distances",
    ]


def test_moving_a_state_loses_no_field():
    def full_of(kind, **given):
        return kind(**{field.name: 5 for field in dataclasses.fields(kind)} | given)

    def at(rank):
        some = (full_of(Message, peer=rank + 1), full_of(Message, peer="any"))
        traffic = Traffic(some, some, some)
        lists = dict.fromkeys(("receives", "sends", "unexpected", "probes"), some)
        listed = (full_of(Communicator, members="9,0-8", rank=rank + 1),)
        more = {"collective": traffic, "partial": traffic, "histories": Histories()}
        held = full_of(Queues, communicators=listed, **lists, **more)
        return [full_of(MpiCall, peer=rank + 1, send_peer=rank - 1)], held

    (call,), held = at(3)
    state = Messaging.of(3, call, [call], held, relative=True)
    blank, figures = state.apart()
    assert state.at(6) == blank.at(6, figures) == at(6) != blank.at(6)


def test_ranks_that_all_differ_are_sent_as_one_state_and_their_figures():
    every = [rank_of(n, 32, "halo", [n * n % 32, 5], 100 + n, each=16) for n in range(32)]
    assert len(made_up_jobs.answers_of(every)["n1"][1].messaging) == 1
    table = collected(every)
    assert len(table.like) == 1 and list(table.ranks()) == every


def test_merged_answers_merge_again():
    said = {host: own[1] for host, own in made_up_jobs.answers_of(ring(40)).items()}
    hosts = list(said)
    halves = [pool.inspections({h: said[h] for h in some})[0] for some in (hosts[:2], hosts[2:])]
    again = pool.inspections(dict(zip("ab", map(made_up_jobs.sent, halves))))
    assert again == pool.inspections(said)


@pytest.mark.parametrize(
    "unsound",
    [
        Inspection(stacks=(ThreadStack((3,)),)),
        Inspection(groups=(StackGroup("1", (9,), (0,), (0,)),)),
        Inspection(stacks=(ThreadStack(None),), groups=(StackGroup("1", (9,), (0,), ()),)),
    ],
)
def test_an_answer_that_makes_no_sense_costs_only_its_node(unsound):
    _, sound, _ = made_up_jobs.answers_of(ring(8))["n0"]
    merged, why = pool.inspections({"n0": sound, "n1": unsound})
    assert list(why) == ["n1"] and merged.groups == sound.groups


def test_a_process_that_only_bears_a_ranks_number_is_not_asked_about():
    survey, _, _ = made_up_jobs.answers_of(ring(8))["n0"]
    twin = replace(survey, found=(replace(survey.found[0], ranks=(2,), pids=(99,)),))
    (roster,) = rosters({"n0": survey, "n1": twin})
    assert (roster.impostors, roster.pids[2]) == ({"n1": [99]}, 720)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"numbers": [5]}, "have no row"),
        ({"pids": []}, "do not fit"),
        ({"tids": [0]}, "do not fit"),
        ({"numbers": [0, 2, 1, 3, 4, 5, 6]}, "do not fit"),
        ({"numbers": [0, 1, 2, 3, 4, 5, 7]}, "a rank twice"),
        ({"numbers": [0, 1, 2, 3, 4, 5, 10**9]}, "2,000,000 ranks"),
        ({"figures": [1, 2, 3]}, "do not fit"),
        ({"relative": "yes"}, "damaged"),
    ],
)
def test_a_saved_group_that_makes_no_sense_is_refused(change, cause, tmp_path):
    api.save(snapshot_of(collected(ring(8))), path := tmp_path / "saved")
    document = json.loads(path.read_text())
    document["reports"][0]["snapshots"][0]["like"][0].update(change)
    path.write_text(json.dumps(document))
    with pytest.raises(BadSnapshot, match=cause):
        api.load(path)


@pytest.mark.parametrize("stride", [1, 21])
def test_a_report_makes_few_of_its_ranks(stride, monkeypatch):
    every = [rank_of(n, 400, "receive", [(stride * n + 7) % 400], 1, 100) for n in range(400)]
    snapshot = snapshot_of(collected(every))
    monkeypatch.setattr(RankTable, "ranks", None)
    made, at = [], Messaging.at
    monkeypatch.setattr(Messaging, "at", lambda *given: made.append(given) or at(*given))
    assert "ranks [0-399] wait for each other" in api.report(snapshot)
    assert len(made) < 50
