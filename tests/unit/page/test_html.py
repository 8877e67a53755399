"""The page as text, and its graph. tests/live/test_page.py opens it in a browser."""

import html
import json
import re
from dataclasses import replace
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.model import ranks as model
from padbpy.model.job import Missing
from padbpy.model.queues import MpiCall
from padbpy.model.ranges import fold
from padbpy.model.ranks import RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.page import graph, markup
from padbpy.page.document import render
from padbpy.page.ranks import Places
from padbpy.report import overview, profile, verdict
from padbpy.verdict.graph import WaitGraph
from padbpy.verdict.rules import diagnose
from padbpy.verdict.states import RankStates
from tests.support.made_up_jobs import both
from tests.support.page_samples import (
    ALLREDUCE,
    grouped,
    hub,
    launch,
    named,
    profiled,
    receive,
    ring,
    scattered,
)

FINALIZE, BARRIER = MpiCall.named("MPI_Finalize"), replace(ALLREDUCE, name="MPI_Barrier")


def page(*snapshots):
    return render(snapshots, Settings())


def prose(text):
    return html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", "", text))


def tables(text):
    return json.loads(re.search(r'application/json">(.*?)</script>', text)[1])


def merged(snapshot):
    diagnosis = diagnose(snapshot)
    return graph.merged(
        WaitGraph(RankStates(snapshot)), diagnosis, Places(snapshot, diagnosis.suspects)
    )


def arrows(snapshot):
    """`=>` is in a cycle, `?` is to any of several, and `!` marks suspects."""
    drawn = merged(snapshot)
    names = [fold(box.ranks) + "!" * bool(box.suspects) for box in drawn.boxes]
    return {
        f"{names[a.source]} {'=' if a.cycle else '-'}>{'' if a.certain else '?'} {names[a.target]}"
        for a in drawn.arrows
    }


@pytest.mark.parametrize(
    ("snapshot", "expected"),
    [
        (ring(1), {"0! => 0!"}),
        (ring(3), {"0! => 1!", "1! => 2!", "2! => 0!"}),
        (ring(99), {"0! => 1!", "1! => 2-97!", "2-97! => 2-97!", "2-97! => 98!", "98! => 0!"}),
        (hub(99), {"0! =>? 1-98", "1-98 => 0!"}),
        (launch([ALLREDUCE] * 8 + [5]), {"0-7 -> 8!"}),
        (launch([ALLREDUCE] * 8 + [None]), {"0-7 -> 8!"}),
        (launch([ALLREDUCE] * 8 + [BARRIER]), {"0-7 -> 8!"}),
        (launch([ALLREDUCE] * 2 + [BARRIER] * 2), {"0-1! => 2-3!", "2-3! => 0-1!"}),
        (launch([receive(1), receive(2), receive(3), 5]), {"0-2 -> 0-2", "0-2 -> 3!"}),
        (launch([receive(1), ALLREDUCE, ALLREDUCE]), {"0! => 1!", "1! => 0!", "2 -> 0!"}),
        (launch([1, 2, 3]), set()),
    ],
)
def test_like_ranks_are_merged_and_the_cycle_or_culprit_is_marked(snapshot, expected):
    assert arrows(snapshot) == expected


def test_ranks_in_many_places_are_merged_by_what_they_do():
    places = [box.place for box in merged(scattered(400, 8)).boxes]
    assert [place.what for place in places] == ["missing", "computing", "MPI_Allreduce"]
    assert re.fullmatch(r"in \d+ places", places[1].where)


def test_a_rare_suspect_keeps_a_letter_among_many_places():
    places = Places(launch([*range(40), *range(39)]), [39])
    assert places.keys[places.index[places.of[39]]].ranks == [39]
    assert places.keys[-1].label == "30 other places"


def test_the_verdict_and_what_is_missing_are_the_text_reports_and_come_first():
    snapshot = scattered(40, 8)
    head = prose(page(snapshot)).partition("Ranks by node")[0]
    _, *sentences = verdict.lines(snapshot, diagnose(snapshot))
    for line in (*sentences, *overview.caveats(snapshot, diagnose(snapshot))):
        assert line.strip() in head


def test_a_part_that_was_not_collected_is_said_to_be():
    seen = ring(2)
    ranks = tuple(replace(rank, threads=None, activity=None) for rank in seen.ranks)
    text = prose(page(Snapshot(seen.job, seen.launch, ("queues",), RankTable.of(ranks))))
    assert "NO VERDICT" in text and "UNKNOWN" not in text
    assert "Not collected: stacks, variables, usage." in text
    assert "No stacks were collected." in text


@pytest.mark.parametrize("waiting", [[0.8, 0, 0.8], [0.1, 0.1], [0.5], [0.2, None, 0.2], [None]])
def test_a_profile_leads_with_the_text_reports_answer(waiting):
    snapshot = profiled(waiting)
    found, head = profile.Findings(snapshot), prose(page(snapshot)).partition("Where the time")[0]
    word, rest = found.heading
    for said in (word.rstrip(":"), rest[1:], *found.sentences(), *overview.caveats(snapshot)):
        assert said in head
    assert "NO VERDICT" not in head and "Not collected" not in head


def test_a_rank_that_was_hardly_sampled_has_no_share_on_the_map():
    snapshot = profiled([0.5, 0.5, 0.5])
    first, second, _ = snapshot.profile.ranks
    ranks = (first, replace(second, samples=2))
    held = tables(page(replace(snapshot, profile=replace(snapshot.profile, ranks=ranks))))
    assert [label for _, _, label in held["keys"]] == ["waiting 40-59%", "too few samples"]
    assert held["waiting"] == markup.runs([50, -1, -1])


def test_every_set_that_is_cut_is_kept_whole():
    text = page(scattered(400, 8))
    whole = tables(text)["sets"]
    cut = re.findall(r"\[[\d,-]+\.\.\.(?:#\d+)?\](?: \([\d,]+ ranks\))?", text)
    assert cut and set(cut) <= set(whole)
    assert all(ranges.startswith(label[1:].partition("...")[0]) for label, ranges in whole.items())


@pytest.mark.parametrize(
    ("time", "said"),
    [("2024-02-29T23:05:00+00:00", "on 2024-02-29 23:05:00 UTC"), ("soon", "at an unknown time")],
)
def test_the_date_and_a_library_that_only_the_stacks_name(time, said):
    text = prose(render([ring(2)], Settings(), time))
    assert f"Seen {said}. Owner: alice. Library: libmpi.so.40." in text


def test_pages_with_no_ranks():
    lost = Missing("n0", None, "ssh: refused")
    assert "ssh: refused" in page(Snapshot(ring(2).job, collected=("stacks",), missing=(lost,)))
    assert "No job was seen" in page()


def test_a_name_cannot_end_the_data_or_open_an_element():
    text = page(named("</script><!--<img src=x>\u2028\ud800\x1b[31m\u202e\xe9"))
    assert text.isascii() and "\x1b" not in text
    assert "<img" not in text and "<!--" not in text
    assert text.count("</script>") == 2


def test_deep_recursion_is_one_row():
    seen = launch([1])
    frames = (Frame("descend", "a.c", 3, "a"),) * 5000 + (Frame("main", "a.c", 9, "a"),)
    deep = replace(
        seen, table=RankTable.of((replace(seen.ranks[0], threads=(Thread(1, frames),)),))
    )
    assert [row[4] for row in tables(page(deep))["tree"]] == ["", "5,000 times"]


def test_a_rank_adds_little_to_the_page():
    assert len(page(ring(3000, 128))) - len(page(ring(1000, 128))) < 2000 * 80


def test_no_rank_is_made_for_the_page_but_a_few(monkeypatch):
    snapshot, made, make = grouped(ring(1000, 128)), [], model.Rank
    monkeypatch.setattr(model, "Rank", lambda *fields: made.append(fields) or make(*fields))
    assert len(tables(page(snapshot))["queues"]["changes"]) == 2
    assert 0 < len(made) < 30


@pytest.mark.parametrize("seed", range(20))
def test_like_ranks_are_drawn_as_they_would_be_apart(seed):
    together, apart = both(seed)
    assert merged(together) == merged(apart)


@given(st.lists(st.text("0019 x\u0663", max_size=30) | st.sampled_from(["", "x 1"])))
def test_a_column_reads_back(texts):
    column, last, read = markup.column(texts), {}, []
    pairs = zip(column["rows"][::2], column["rows"][1::2])
    for row in accumulate(step for step, times in pairs for _ in range(times)):
        form, *steps = column["changes"][row]
        last[form] = [a + b for a, b in zip(last.get(form, [0] * len(steps)), steps)]
        read.append("".join(f"{a}{b}" for a, b in zip(["", *last[form]], column["forms"][form])))
    assert read == texts


STATES = st.one_of(
    st.builds(receive, st.one_of(st.integers(-1, 14), st.sampled_from(["any", None]))),
    st.sampled_from([ALLREDUCE, BARRIER, FINALIZE, MpiCall.named("MPI_Init"), None]),
    st.integers(0, 12),
)
LACKING = st.sets(st.sampled_from(["threads", "queues", "mpi_call", "activity", "exe"]))


@given(st.lists(STATES, min_size=1, max_size=14), st.dictionaries(st.integers(0, 13), LACKING))
def test_any_job_is_drawn_in_a_few_boxes_that_hold_every_suspect(states, lacking):
    seen = launch(states)
    ranks = (replace(one, **dict.fromkeys(lacking.get(one.rank, ()))) for one in seen.ranks)
    snapshot = replace(seen, table=RankTable.of(ranks))
    drawn, diagnosis = merged(snapshot), diagnose(snapshot)
    held = [rank for box in drawn.boxes for rank in box.ranks]
    assert len(drawn.boxes) <= 8 and len(held) == len(set(held))
    assert set(diagnosis.suspects) <= set(held)
    assert diagnosis.verdict.upper() in page(snapshot)
