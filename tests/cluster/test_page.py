"""The page of a job across nodes, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, opened
from tests.support.cluster import LAUNCHES


@pytest.mark.wide
def test_a_silent_node_is_shown_as_missing(cluster, tmp_path):
    job = cluster.sbatch(" ".join(LAUNCHES["pmix"]))
    path = f"/home/alice/job-{job.id}.html"
    cluster.shell("ip link set eth0 down", user="root", host="v15")
    try:
        cluster.padbpy("--html", path, "-Oconnect-timeout=4", job.id, status=3)
    finally:
        cluster.shell("ip link set eth0 up", user="root", host="v15")
        cluster.shell("ip neigh flush all", user="root")
    cluster.clear()
    # pytest keeps the copy, for whoever wants to look at it.
    copy = tmp_path / "silent.html"
    copy.write_bytes(cluster.outside(path).read_bytes())
    with chromium() as browser, opened(browser, copy) as page:
        expect(page.locator("h1")).to_contain_text("6 of 8 ranks")
        expect(page.locator(".about")).to_contain_text("Owner: alice. Library: Open MPI")
        expect(page.locator(".word")).to_have_text("UNKNOWN")
        expect(page.locator(".caveats .lack")).to_contain_text("ranks [4-5] on v15")
        assert page.locator(".host").all_inner_texts() == ["v5", "v6", "v15", "v16"]
        expect(page.locator(".node", has_text="v15").locator(".place-missing")).to_have_count(2)
        expect(page.locator(".box:visible", has_text=": missing")).to_have_count(1)

        page.locator(".caveats .set").click()
        expect(page.locator(".numbers")).to_have_text("4-5")
        expect(page.locator(".hosts")).to_have_text("v15")
        assert page.locator(".cells .chip:not(.dim) small").all_inner_texts() == ["4", "5"]
        expect(page.locator(".detail dt")).to_have_text(["Missing"])

        page.get_by_label("Rank 6").click()
        expect(page.locator(".detail")).to_contain_text(f"pid {job.places[6][1]}")
        expect(page.locator(".detail")).to_contain_text("in MPI_Recv on MPI_COMM_WORLD")
