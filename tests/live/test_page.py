"""The page in a real browser. `opened` fails on any console message or request."""

import contextlib
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from padbpy.config.settings import Settings
from padbpy.model.job import Missing
from padbpy.model.queues import Queues
from padbpy.model.snapshot import Snapshot
from padbpy.page.document import render
from tests.support.browser import chromium, opened
from tests.support.cases import SHORT_WINDOW
from tests.support.command import padbpy
from tests.support.jobs import OPEN_MPI, build, mpi_job
from tests.support.page_samples import ALLREDUCE, launch, named, receive, ring

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def show(browser, tmp_path):
    with contextlib.ExitStack() as stack:

        def show(*snapshots, **options):
            path = tmp_path / "page.html"
            path.write_text(render(snapshots, Settings()))
            return stack.enter_context(opened(browser, path, **options))

        yield show


def chosen(page):
    return page.locator(".who b").inner_text()


def detail(page):
    return " ".join(page.locator(".detail").inner_text().split())


def frames(page):
    return page.locator(".row .name").all_inner_texts()


def type_rank(page, text):
    page.get_by_label("Rank to show").fill(text)
    page.keyboard.press("Enter")


def test_a_real_hang(browser, tmp_path):
    path, token = tmp_path / "hang.html", "only-in-the-environment"
    program = build("unpaired_tag.c", OPEN_MPI)
    with mpi_job(OPEN_MPI, 4, program, environ={"TOKEN": token}) as job:
        padbpy("--full-report", SHORT_WINDOW, "--html", path, job.id)
    assert token not in path.read_text()
    with opened(browser, path) as page:
        expect(page.locator(".verdict")).to_contain_text("with tag 7: check the tags")
        assert page.title().startswith("HUNG") and chosen(page) == "Rank 2"
        assert "unexpected message from rank 1, tag 7" in detail(page)
        assert "int argc = 1" in detail(page) and re.search(r"Memory [\d.]+ MB", detail(page))
        expect(page.locator(".source .here")).to_contain_text("MPI_Waitall(2, requests, statuses);")
        assert page.locator(".arrow.cycle").count() == page.locator(".box.suspect").count() == 2

        page.locator(".cells button").nth(3).click()
        assert f"pid {job.pids[3]}" in detail(page) and "in MPI_Allreduce" in detail(page)
        page.locator(".box", has_text="Rank 1 (suspect)").click()
        assert chosen(page) == "Rank 1"
        page.locator(".ranks", has_text="[0-1,3]").click()
        assert chosen(page) == "Rank 0"


@pytest.mark.wide
def test_searching_and_folding(show):
    page = show(launch([receive(1), ALLREDUCE, ALLREDUCE]))
    whole = ["main", "exchange_halo", "MPI_Recv", "advance", "MPI_Allreduce"]
    assert frames(page) == whole
    page.locator(".row .name", has_text="advance").click()
    assert frames(page) == whole[:-1]
    page.get_by_role("button", name="Fold all", exact=True).click()
    assert frames(page) == ["main"]
    for wanted, found in (("ALLRED", [0, 3, 4]), ("(halo,", [0, 1, 2]), (".*", []), ("", range(5))):
        page.get_by_role("searchbox").fill(wanted)
        assert frames(page) == [whole[index] for index in found]
        assert page.locator("mark").count() == bool(wanted and found)


@pytest.mark.wide
def test_the_keyboard_alone(show):
    page = show(launch([receive(1), ALLREDUCE, ALLREDUCE, ALLREDUCE]))

    def reach(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return chosen(page)

    reach(".cells button")
    moves = [press(key) for key in ("Home", "ArrowDown", "ArrowLeft", "ArrowRight", "End")]
    assert moves == ["Rank 0", "Rank 2", "Rank 1", "Rank 2", "Rank 3"]
    reach('.box[data-rank="2"]')
    assert press("Enter") == "Rank 2"
    reach(".row")
    assert press("ArrowDown", "ArrowLeft", "ArrowDown", "Enter") == "Rank 1"
    assert "MPI_Recv" not in frames(page)
    reach(".number")
    assert press("3", "Enter") == "Rank 3"


@pytest.mark.wide
def test_unknown_is_not_empty_and_missing_is_not_unknown(show):
    seen = launch([receive(1), ALLREDUCE, ALLREDUCE, None])
    unread = replace(seen.ranks[1], queues=Queues.unknown("no reader"), threads=None)
    silent = Missing("n9", None, "no route")
    ranks = (seen.ranks[0], unread, seen.ranks[2])
    page = show(replace(seen, ranks=ranks, missing=(*seen.missing, silent)))
    type_rank(page, "0")
    assert "Sends none Unexpected none" in detail(page)
    assert re.search(r"CPU \d+% CPU time \S+ Memory \d+ MB", detail(page))
    type_rank(page, "1")
    assert "Sends unknown Unexpected unknown Why no reader" in detail(page)
    assert "VARIABLES Unknown." in detail(page)
    page.get_by_label("Rank 3 (suspect): missing").first.click()
    assert detail(page) == "Missing ssh: timed out"
    expect(page.locator(".node", has_text="n9")).to_contain_text("its ranks are missing")
    type_rank(page, "4")
    expect(page.locator(".rank .status")).to_have_text("This report has no rank 4.")


def test_names_are_only_ever_text(show):
    markup = "</script><img src=x onerror=alert(1)><!--\"'&amp;\xe9"
    name = markup + "\x1b[31m\n\x1f\u2028\u202e\ud800"
    shown = markup + r"\x1b[31m\n\x1f\u2028\u202e\ud800"
    page = show(named(name))
    type_rank(page, "0")
    parts = "title h1 .verdict .caveats .label .host .who dd .name .where .code .value .source"
    for part in (*parts.split(), ".box>title"):
        assert any(shown in text for text in page.locator(part).all_text_contents()), part
    assert page.locator("img").count() == 0
    assert not re.search("[\x1b\x1f\u2028\u202e]", page.locator("main").inner_text())


@pytest.mark.wide
def test_a_large_job(show):
    states = [ALLREDUCE] * 3000
    states[2345] = receive(7)
    page = show(launch(states, 64))
    page.get_by_role("button", name="Show more").click()
    assert page.locator(".host").all_text_contents() == ["n0", "n36", "n46", "n1and 43 like nodes"]
    type_rank(page, "2,999")
    assert "MPI_COMM_SELF: size 1, world ranks [2999]" in detail(page)
    page.locator("canvas").click(position={"x": 1, "y": 1})
    assert chosen(page) == "Rank 0"
    page.locator(".legend button", has_text="MPI_Recv").click()
    assert chosen(page) == "Rank 2345" and "from rank 7, tag 7" in detail(page)


@pytest.mark.wide
def test_several_launches_are_apart(show):
    seen = ring(4)
    ranks = tuple(replace(rank, queues=None, activity=None) for rank in seen.ranks)
    page = show(seen, Snapshot(seen.job, seen.launch, ("stacks",), ranks), Snapshot(seen.job))
    assert page.locator("nav .word").all_inner_texts() == ["HUNG", "NO VERDICT", "NO VERDICT"]
    first, second, _ = page.locator("article").all()
    second.locator(".cells button").last.click()
    assert (chosen(first), chosen(second)) == ("Rank 0", "Rank 3")
    assert "QUEUES Not collected." in detail(second)


@pytest.mark.wide
def test_dark_and_narrow(show):
    page = show(named("long" * 60), width=360, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 26)")
    page.locator(".cells button").first.click()
    expect(page.locator(".who")).to_be_in_viewport()


@pytest.mark.wide
def test_the_verdict_and_the_graph_need_no_script(show):
    page = show(ring(4), java_script_enabled=False)
    expect(page.get_by_text("The waits form a cycle: 0 -> 1 -> 2 -> 3 -> 0.")).to_be_visible()
    expect(page.locator("svg")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_be_hidden()
