"""The manual agrees with itself and with the product."""

import re

from padbpy.cli.parser import build
from tests.command import padbpy
from tests.support import ROOT

PAGES = {path: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES.get(page, ""), re.M)
    return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}


def test_every_link_leads_somewhere_and_every_page_is_linked():
    linked = set()
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([^)]+))?\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                name,
                anchor,
            )
            linked.update([target] if page.name == "README.md" else [])
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_every_flag_in_the_help_is_described():
    manual = " ".join(PAGES.values())
    assert not [
        flag for flag in re.findall(r"--[a-z][\w-]+", build().format_help()) if flag not in manual
    ]


def test_the_report_in_the_readme_is_what_padbpy_prints():
    shown = (
        PAGES[ROOT / "README.md"].partition("$ padbpy --full-report 88\n")[2].partition("```")[0]
    )
    printed = padbpy("-i", ROOT / "tests/samples/snapshots/v1-full-report.json").out.splitlines()
    assert shown and [line for line in printed if line in shown.splitlines()] == shown.splitlines()
