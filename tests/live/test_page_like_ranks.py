"""Like ranks share their texts in the page, and each is still shown as it would be by itself."""

import re
from dataclasses import replace

import pytest

from padbpy.config.settings import Settings
from padbpy.model.job import Missing
from padbpy.model.queues import Communicator, MpiCall
from padbpy.model.ranks import RankTable
from padbpy.page.document import render
from tests.support.browser import opened
from tests.support.made_up_jobs import WORLD, both, collected, on_a_grid, rank_of, snapshot_of
from tests.support.page_samples import grouped, ring, scattered

PANELS = """articles => articles.map(article => {
    article.style.display = "none";  // or each choice would lay out the whole page
    const [input, panel] = [".number", ".rank"].map(part => article.querySelector(part));
    return Array.from(readLaunch(article).numbers, number => {
        input.value = number;
        input.form.requestSubmit();
        return [panel.innerHTML, panel.querySelector(".detail").textContent];
    });
})"""


@pytest.fixture
def alike(browser, tmp_path):
    def panels(snapshots):
        path = tmp_path / "page.html"
        path.write_text(render(snapshots, Settings()))
        with opened(browser, path) as page:
            return page.locator("article").evaluate_all(PANELS)

    def alike(*pairs):
        """Checks each job, grouped, against itself ungrouped. Gives the first's ranks' texts."""
        together, apart = map(panels, zip(*pairs))
        for (snapshot, _), found, expected in zip(pairs, together, apart):
            assert len(found) == len(snapshot.numbers())
            assert found == expected
        return [text for _, text in together[0]]

    return alike


def pair(ranks):
    table = collected(ranks)
    assert len(table.like) <= 2
    return snapshot_of(table), snapshot_of(RankTable.of(ranks))


def with_call(rank, call, **queues):
    threads = (replace(rank.threads[0], mpi_call=call), *rank.threads[1:])
    return replace(rank, mpi_call=call, threads=threads, queues=replace(rank.queues, **queues))


def test_only_a_ranks_own_numbers_are_its_own(alike):
    """For the first rank, the tag, root, size and name all look like its peer or its pid."""
    name = "rank 1, pid 700 \x1e0+1\x1e $& <b>1</b> -1 01"
    ranks = []
    for number in range(12):
        call = MpiCall("MPI_Sendrecv", name, number + 1, 1, 1, 1, 2, "receive", number - 1, 700)
        rank = rank_of(number, 13, "receive", [number + 1], 1)
        listed = (*rank.queues.communicators, Communicator(name, 2, 1, None, "0"))
        ranks.append(with_call(rank, call, communicators=listed, reason=name))
    text = alike(pair(ranks))[10]
    shown = name.replace("\x1e", r"\x1e")
    assert (
        f"on {shown}, from rank 11, tag 1, root rank 1, 1 byte, and to rank 9 with tag 700" in text
    )
    assert "MPI_COMM_SELF: size 1, world ranks [10]" in text
    assert f"{shown}: size 1, world ranks [0]" in text
    assert "pid 720," in text and re.findall(r"[Tt]hread (\d+)", text) == ["720", "722"]


def test_ranks_that_share_a_text_have_their_own_peers_tags_and_sizes(alike):
    ranks = [rank_of(n, 12, "receive", [n * n % 12], 5 - n, 12, 1 + 999 * n) for n in range(12)]
    texts = alike(pair(ranks))
    assert "from rank 0, tag 5, 1 byte," in texts[0]
    assert "from rank 1, tag -6, 10,990 bytes" in texts[11]


def test_ranks_that_share_a_text_have_their_own_rows_and_columns(alike):
    ranks = [rank_of(n, 120, "receive", [0], n, 60) for n in range(120)]
    text = alike(pair(on_a_grid(ranks, 3)))[118]
    assert "row: size 3, world ranks [117-119]" in text
    assert "column: size 40, world ranks [1,4,7," in text


@pytest.mark.wide
def test_seeded_jobs(alike):
    alike(*map(both, range(24)))


@pytest.mark.wide
def test_large_numbers_and_a_thread_that_is_not_the_main_one(alike):
    ranks = []
    for number in range(996, 1004):
        rank = rank_of(number, 1005, "receive", [number + 1], 1000)
        ranks.append(replace(rank, activity=replace(rank.activity, doing="computing", thread=1)))
    text = alike(pair(ranks))[-1]
    assert "in thread 732" in text and f"{WORLD}, from rank 1004, tag 1000" in text


@pytest.mark.wide
def test_usage_and_what_is_missing_are_each_ranks_own(alike):
    job = ring(70, 8)
    (launch,) = job.usage.launches
    rows = [replace(one, memory_bytes=one.rank << 20) for one in launch.ranks]
    rows[4:7] = [replace(rows[4], cpus_busy=None, cpu_ids=None), replace(rows[6], cpu_seconds=-1)]
    usage = replace(job.usage, launches=(replace(launch, ranks=tuple(rows)),))
    gaps = (Missing(None, (3, 4), "late", part="variables"), Missing(None, (4,), "error 5"))
    job, other = replace(job, usage=usage, missing=gaps), scattered(40, 8)
    texts = alike((grouped(job), job), (grouped(other), other))
    assert all(f"Memory{number}.0 MB" in texts[number] for number in range(6, 70))
    assert "UsageCPUunknown" in texts[4] and texts[4].endswith("On CPUsunknown")
    assert texts[5].endswith("UsageUnknown.") and "CPU timeunknown" in texts[6]
    assert [text.partition("Call")[0] for text in texts[2:6]] == [
        "",
        "Missingvariables: late",
        "Missingvariables: lateerror 5",
        "",
    ]
