"""The page in a real browser. `opened` fails on any console message or request."""

import contextlib
import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from padbpy.config.settings import Settings
from padbpy.model.job import Missing
from padbpy.model.profile import Profile
from padbpy.model.queues import Queues
from padbpy.model.ranges import fold, unfold
from padbpy.model.ranks import RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Variable
from padbpy.page.document import render
from tests.support import ROOT
from tests.support.browser import opened
from tests.support.cases import SHORT_WINDOW
from tests.support.command import padbpy
from tests.support.jobs import OPEN_MPI, build, mpi_job
from tests.support.page_samples import ALLREDUCE, launch, named, profiled, receive, ring, with_frame
from tests.support.profiles import loaded

expect.set_options(timeout=60_000)

PIXELS = """(canvas, name) => {
    const hex = getComputedStyle(canvas).getPropertyValue(`--${name}`).match(/\\w\\w/g);
    const ink = new Uint32Array(Uint8Array.of(...hex.map(x => parseInt(x, 16)), 255).buffer)[0];
    const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Uint32Array(image.data.buffer).filter(pixel => pixel === ink).length;
}"""
SMALLEST_TEXT = """texts => Math.min(...texts.map(
    text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a))"""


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


def picked(page):
    return list(unfold(page.locator(".picked:visible .numbers").inner_text()))


def lit(page):
    """The ranks that the map does not dim."""
    return sorted(map(int, page.locator(".cells .chip:not(.dim) small").all_text_contents()))


def painted(page, name):
    """How many pixels of the picture have the colour of that name in page.css."""
    return page.locator("canvas").evaluate(PIXELS, name)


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
        assert page.locator("svg:visible .arrow.cycle").count() == 2
        assert page.locator(".box.suspect:visible").count() == 2
        assert re.search(r"Library: Open MPI \d", page.locator(".about").inner_text())

        page.locator(".cells button").nth(3).click()
        assert f"pid {job.pids[3]}" in detail(page) and "in MPI_Allreduce" in detail(page)
        page.locator(".box:visible", has_text="Rank 1 (suspect)").click()
        assert chosen(page) == "Rank 1"
        page.locator(".ranks", has_text="[0-1,3]").click()
        assert chosen(page) == "Rank 1" and picked(page) == [0, 1, 3]

        within = page.locator(".thread").first.locator(".name").last.inner_text()
        assert within not in frames(page)
        page.get_by_role("searchbox").fill(within)
        assert within in frames(page)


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
        aside = ["PMPI_Allreduce"] * (wanted == "ALLRED")
        assert frames(page) == [whole[index] for index in found] + aside
        assert page.locator(".row mark").count() == bool(wanted and found) + len(aside)


@pytest.mark.wide
def test_the_keyboard_alone(show):
    page = show(launch([receive(1), ALLREDUCE, ALLREDUCE, ALLREDUCE]))

    def reach(selector):
        for _ in range(60):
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
    reach('.box[data-ranks="[2-3]"]')
    assert press("Enter") == "Rank 3" and picked(page) == [2, 3]
    reach(".next")
    assert press("Enter") == "Rank 2"
    press("Escape")
    expect(page.locator(".picked")).to_be_hidden()
    assert page.locator(".box:focus").count()
    reach(".row")
    assert press("ArrowDown", "ArrowLeft", "ArrowDown", "Enter") == "Rank 2"
    assert picked(page) == [1, 2, 3]
    assert "MPI_Recv" not in frames(page)
    reach(".number")
    assert press("3", "Enter") == "Rank 3"


@pytest.mark.wide
def test_unknown_is_not_empty_and_missing_is_not_unknown(show):
    seen = launch([receive(1), ALLREDUCE, ALLREDUCE, None])
    unread = replace(seen.ranks[1], queues=Queues.unknown("no reader"), threads=None)
    silent = Missing("n9", None, "no route")
    ranks = (seen.ranks[0], unread, seen.ranks[2])
    page = show(replace(seen, table=RankTable.of(ranks), missing=(*seen.missing, silent)))
    type_rank(page, "0")
    assert "Sends none Unexpected none" in detail(page)
    assert re.search(r"CPU \d+% CPU time \S+ Memory \d+ MB", detail(page))
    type_rank(page, "1")
    assert "Sends unknown Unexpected unknown Why no reader" in detail(page)
    assert "VARIABLES Unknown." in detail(page)
    page.get_by_label("Rank 3 (possible suspect): missing").first.click()
    assert detail(page) == "Missing ssh: timed out"
    expect(page.locator(".node", has_text="n9")).to_contain_text("its ranks are missing")


@pytest.mark.wide
def test_a_rank_that_does_not_exist_leaves_nothing_on_show(show):
    page = show(ring(4))
    for typed in ("4", "-1", "1,2", "x", ""):
        type_rank(page, "3")
        assert "pid" in detail(page) and page.locator('.chip[aria-current="true"]').count()
        type_rank(page, typed)
        said = "This report has no rank 4." if typed == "4" else "Type a rank's number."
        expect(page.locator(".rank .status")).to_have_text(f"{said} It has ranks [0-3].")
        assert detail(page) == "" and not page.locator('.chip[aria-current="true"]').count()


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
    page.locator("canvas").click(position={"x": 9, "y": 9})
    assert chosen(page) == "Rank 0"
    page.locator(".legend button", has_text="MPI_Recv").click()
    assert chosen(page) == "Rank 2345" and "from rank 7, tag 7" in detail(page)


@pytest.mark.wide
def test_several_launches_are_apart(show):
    seen = ring(4)
    ranks = tuple(replace(rank, queues=None, activity=None) for rank in seen.ranks)
    page = show(
        seen, Snapshot(seen.job, seen.launch, ("stacks",), RankTable.of(ranks)), Snapshot(seen.job)
    )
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
    expect(page.locator("svg").first).to_be_visible()
    expect(page.get_by_role("searchbox")).to_be_hidden()


@pytest.mark.wide
def test_a_set_opens_in_full_wherever_it_stands(show):
    size = 300
    working, lost, waiting = (list(range(start, size, 3)) for start in range(3))
    seen = launch([5, None, ALLREDUCE] * (size // 3), 100)
    seen = with_frame(seen, waiting[::2], locals=(Variable("step", "int", "7"),))
    first = seen.ranks[0]
    rows = replace(first.queues.communicators[0], name="rows", members=fold(lost[::-1]))
    first = replace(first, queues=replace(first.queues, communicators=(rows,)))
    page = show(replace(seen, table=RankTable.of((first, *seen.ranks[1:]))))
    type_rank(page, "0")
    for link, expected in (
        (page.locator("dd", has_text="rows:").locator(".set"), lost),
        (page.locator(".verdict > p .set", has_text="[2,5,"), waiting),
        (page.locator(".lack .set"), lost),
        (page.locator(".box:visible", has_text="MPI_Allreduce"), waiting),
        (page.locator(".row", has_text="kernel_5").locator(".ranks"), working),
        (page.locator(".value", has_text="step").locator(".set"), waiting[::2]),
        (page.locator("pre .set", has_text="[0,3,"), working),
        (page.locator(".legend button", has_text="missing"), lost),
        (page.locator(".legend button", has_text="suspects"), sorted(working + lost)),
    ):
        link.first.click()
        assert picked(page) == lit(page) == expected
        expect(page.locator(".picked .title")).to_contain_text(f"{len(expected)} ranks on 3 nodes")
        expect(page.locator(".hosts")).to_have_text("n[0-2]")
        expect(page.locator(".picked")).to_be_in_viewport()
        page.get_by_role("button", name="Close").click()
        assert lit(page) == list(range(size))
    shown = page.locator("main").inner_text().count(",...]")
    assert shown == page.locator("[role=button]:visible:not(.box)", has_text=",...]").count()


@pytest.mark.wide
def test_sets_that_are_cut_alike_stay_apart(show):
    seen = launch([1, 2] * 100 + [2, 2, 1, 2, 1], 41)
    one, other = [*range(0, 200, 2), 202], [*range(0, 200, 2), 204]
    seen = with_frame(seen, one, params=(Variable("one", "int", "1"),))
    page = show(with_frame(seen, other, locals=(Variable("other", "int", "1"),)))
    links = [page.locator(".row .value", has_text=x).locator(".set") for x in ("one", "other")]
    assert links[0].inner_text() == links[1].inner_text()
    for link, expected in zip(links, (one, other)):
        link.click()
        assert picked(page) == expected


@pytest.mark.wide
def test_search_finds_all_that_a_ranks_stacks_show(show):
    page = show(launch([receive(1), ALLREDUCE, ALLREDUCE, 5]))
    for wanted, names, ranks in (
        ("pmpi_all", ["PMPI_Allreduce"], [1, 2]),
        ("libpmix", ["loop"], [0, 1, 2, 3]),
        ("advance", ["main", "advance", "MPI_Allreduce"], [1, 2]),
    ):
        page.get_by_role("searchbox").fill(wanted)
        assert frames(page) == names
        page.locator(".stacks .status .set").click()
        assert picked(page) == lit(page) == ranks
        expect(page.locator(".detail mark")).to_be_visible()


@pytest.mark.wide
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_any_number_of_suspects_is_marked(show, scheme):
    few = show(launch([ALLREDUCE] * 2000 + [5], 64), color_scheme=scheme)
    assert painted(few, "mark-slow") > 20 and not painted(few, "mark-hung")
    page = show(
        launch([receive(n ^ 2) if n % 2 else ALLREDUCE for n in range(6000)], 64),
        color_scheme=scheme,
    )
    assert painted(page, "mark-hung") >= 3000
    page.locator(".legend button", has_text="suspects").click()
    assert picked(page) == list(range(1, 6000, 2))
    height = page.locator(".numbers").bounding_box()["height"]
    page.get_by_role("button", name="Expand").click()
    assert page.locator(".numbers").bounding_box()["height"] > 3 * height
    page.get_by_role("button", name="Copy").click()
    page.get_by_label("Rank to show").clear()
    page.keyboard.press("Control+V")
    expect(page.get_by_label("Rank to show")).to_have_value(fold(range(1, 6000, 2)))
    page.get_by_role("button", name="Expand").click()
    assert painted(page, "mark-hung") >= 3000
    page.locator(".legend button", has_text="MPI_Allreduce").click()
    assert picked(page) == list(range(0, 6000, 2)) and not painted(page, "mark-hung")


def contrast(*colours):
    """As the Web Content Accessibility Guidelines define it."""

    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
        linear = [x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in parts]
        return 0.05 + sum(x * weight for x, weight in zip(linear, (0.2126, 0.7152, 0.0722)))

    return max(map(luminance, colours)) / min(map(luminance, colours))


@pytest.mark.wide
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_suspects_look_as_grave_as_the_verdict_and_their_rings_are_plain(show, scheme):
    jobs = ring(2), launch([ALLREDUCE, 5]), launch([ALLREDUCE, None])
    page = show(*jobs, color_scheme=scheme)
    assert page.locator("nav .word").all_inner_texts() == ["HUNG", "SLOW", "UNKNOWN"]
    looks = []
    for article in page.locator("article").all():
        chip, box = (
            article.locator(part).first.evaluate("element => ({...getComputedStyle(element)})")
            for part in (".cells .suspect", ".box.suspect > rect")
        )
        # A casing lies between the ring and the place's colour, which may be as bright.
        casing = re.search(r"rgb\([^)]*\)[^,]*inset", chip["boxShadow"])[0]
        assert contrast(chip["borderTopColor"], casing) > 4.5
        shape = (chip["borderTopStyle"], chip["borderRadius"], box["strokeDasharray"])
        looks.append((chip["borderTopColor"], *shape, article.locator(".who .flag").inner_text()))
    assert all(len(set(trait)) == 3 for trait in zip(*looks))


@pytest.mark.wide
def test_the_graph_is_readable_at_any_width_and_keeps_the_lines_number(show):
    for size in (2, 5):
        seen = launch([*(receive((n + 1) % size) for n in range(size)), ALLREDUCE, ALLREDUCE])
        page = show(with_frame(seen, [0], file="a_very_long_name_for_a_source.f90", line=12345))
        for width in (1600, 1280, 1000, 800, 600, 480, 360):
            page.set_viewport_size({"width": width, "height": 800})
            (drawing,) = page.locator("svg:visible").all()
            assert drawing.locator("[class^=line]").evaluate_all(SMALLEST_TEXT) >= 11
            assert page.locator(".drawing").evaluate("box => box.scrollWidth <= box.clientWidth")
            assert drawing.locator(".line-1").first.text_content().endswith("source.f90:12345")


@pytest.mark.wide
def test_the_date_is_that_of_the_data(browser, tmp_path):
    old, path = ROOT / "tests/samples/snapshots/v1-full-report.json", tmp_path / "old.html"
    padbpy("-i", old, "--html", path)
    day, clock = re.match(r"(.*)T(.{8})", json.loads(old.read_text())["time"]).groups()
    with opened(browser, path) as page:
        expect(page.locator(".about")).to_contain_text(f"Seen on {day} {clock} UTC.")


def bars(page):
    return [" ".join(text.split()) for text in page.locator(".bar").all_text_contents()]


def bar(page, name):
    return page.locator(".bar", has_text=name)


def width_of(page, name):
    return bar(page, name).bounding_box()["width"] / page.locator(".bars").bounding_box()["width"]


@pytest.mark.wide
def test_a_real_profile(browser, tmp_path):
    path = tmp_path / "profile.html"
    with loaded(OPEN_MPI, 4, build("uneven_load.c", OPEN_MPI)) as job:
        said = padbpy("--profile", "-Oprofile-time=3", "--html", path, job.id).expect().out
    with opened(browser, path) as page:
        assert page.title().startswith("STRAGGLER") and chosen(page) == "Rank 2"
        for sentence in page.locator(".verdict > p").all_inner_texts():
            assert sentence in " ".join(said.split())
        assert page.locator(".cells .straggler small").all_inner_texts() == ["2"]
        page.get_by_role("button", name="The stragglers").click()
        assert width_of(page, "relax_cells") > 0.6
        page.get_by_role("button", name="The others").click()
        assert width_of(page, "MPI_Allreduce (waiting)") > 0.5


def test_the_flame_graph_shows_whose_time_is_chosen(show):
    page = show(profiled([0.8, 0.8, 0, 0.8, None]))
    assert page.locator(".cells .chip").all_text_contents() == [
        *("80%0", "80%1", "0%2", "80%3", "\N{MULTIPLICATION SIGN}4")
    ]
    assert page.locator(".cells .straggler small").all_inner_texts() == ["2"]
    assert "Waiting 0%" in detail(page) and "100% solve at solver.c:30" in detail(page)
    above = ["main 100%", "step 100%"]
    assert bars(page) == [
        *("All ranks (4) 100%", *above, "solve 40%", "dcopy_ 10%", "MPI_Allreduce (waiting) 60%")
    ]
    assert width_of(page, "MPI_Allreduce") == pytest.approx(0.6, abs=0.01)
    expect(bar(page, "MPI_Allreduce")).to_have_css("background-image", re.compile("gradient"))
    expect(bar(page, "solve")).to_have_css("background-image", "none")
    views = page.locator(".views")
    views.get_by_text("The stragglers").click()
    assert bars(page) == ["The stragglers (1) 100%", *above, "solve 100%", "dcopy_ 25%"]
    views.get_by_text("The others").click()
    others = bars(page)[1:]
    assert others[-1] == "MPI_Allreduce (waiting) 80%"
    views.get_by_text("Rank 2").click()
    page.get_by_label("Rank 3: waiting 80%").click()
    assert bars(page) == ["Rank 3 100%", *others]
    for typed, said in (("4", "There are no samples."), ("5", "Choose a rank on the map.")):
        type_rank(page, typed)
        assert not bars(page) and page.locator(".flame .status").inner_text() == said


@pytest.mark.wide
def test_the_flame_graph_zooms_searches_and_explains(show):
    page = show(profiled([0.8, 0.8, 0, 0.8]), width=400)
    bar(page, "solve").hover()
    assert page.get_by_role("tooltip").inner_text().split("\n") == [
        "solve in solver.c",
        "40% of the time, or 4 s a rank",
        "30% in itself, and 0% in waits within it",
        "Stragglers 100%, the others 20%",
    ]
    bar(page, "solve").click()
    assert width_of(page, "dcopy_") == pytest.approx(0.25, abs=0.01)
    assert not bar(page, "MPI_Allreduce").count()
    page.get_by_role("button", name="Zoom out").click()
    bar(page, "MPI_Allreduce").hover()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    for wanted, said, marked in (
        ("DCOPY", "1 function found, with 10% of the time", 1),
        ("solver.c", "3 functions found, with 100% of the time", 3),
        ("absent", "No function matches", 0),
    ):
        page.get_by_role("searchbox").fill(wanted)
        expect(page.locator(".flame .status")).to_have_text(said)
        assert page.locator(".bar.found").count() == marked


@pytest.mark.wide
def test_the_flame_graph_by_keyboard(show):
    page = show(profiled([0.8, 0.8, 0, 0.8]))
    page.locator(".views button").last.focus()
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.get_by_role("tooltip")).to_contain_text("Waiting for other ranks")
    for key in ("ArrowLeft", "Enter"):
        page.keyboard.press(key)
    assert width_of(page, "solve") == pytest.approx(1, abs=0.01)
    page.keyboard.press("Escape")
    assert width_of(page, "solve") == pytest.approx(0.4, abs=0.01)
    expect(bar(page, "solve")).to_be_focused()


@pytest.mark.wide
def test_a_functions_name_is_only_text_in_a_profile(show):
    name = "</script><img src=x onerror=alert(1)>"
    page = show(profiled([0.8, 0.8, 0], solver=name + "\x1b"))
    page.locator(".bar.work").last.hover()
    assert r"\x1b" in page.get_by_role("tooltip").inner_text() and not page.locator("img").count()


@pytest.mark.wide
def test_a_profile_of_a_large_job(show, monkeypatch):
    monkeypatch.setattr("padbpy.page.profile._MOST_STACKS", 300)
    page = show(profiled([0.7 if n % 5 else 0.05 for n in range(2000)], 64))
    assert painted(page, "mark-straggler") >= 400
    page.locator(".verdict h2 .set").click()
    assert picked(page) == list(range(0, 2000, 5))
    page.locator(".views").get_by_text("Rank 0").click()
    type_rank(page, "1")
    assert bars(page)[-1] == "MPI_Allreduce (waiting) 70%"
    type_rank(page, "1999")
    expect(page.locator(".flame .status")).to_contain_text("-r 1999")
    assert "Waiting 70%" in detail(page) and not bars(page)


@pytest.mark.wide
def test_a_verdict_marks_its_stragglers_and_has_no_flame_graph(show):
    shares = profiled([0.8, 0.8, 0, 0.8]).profile
    ranks = tuple(replace(rank, stacks=(), shares=()) for rank in shares.ranks)
    page = show(replace(launch([1, 1, 2, 1]), profile=Profile(1, ranks)))
    expect(page.locator(".verdict")).to_contain_text("Rank 2 is a straggler")
    assert page.locator(".cells .straggler").all_text_contents() == ["B2"]
    assert page.locator(".who .flag").inner_text() == "straggler"
    assert not page.locator(".flame").count()


@pytest.mark.wide
def test_a_narrow_bar_keeps_the_end_of_a_qualified_name(show):
    page = show(profiled([0.85, 0.85], solver="Simulation::PairPotential::compute"))
    assert "PairPotential::compute 15%" in bars(page)
    page.set_viewport_size({"width": 700, "height": 700})
    expect(page.locator(".bar.work").last).to_have_text("compute 15%")
