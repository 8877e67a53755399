"""The manual agrees with itself and with the product."""

import gzip
import re
import shlex

import pytest

from padbpy import api
from padbpy.cli.parser import build
from tests.support import ROOT
from tests.support.command import padbpy
from tests.support.parts import NAMES

README = ROOT / "README.md"
PAGES = {path: path.read_text() for path in (README, *sorted(ROOT.glob("docs/**/*.md")))}
USER_PAGES = {path: text for path, text in PAGES.items() if path.name != "development.md"}
SAMPLES = ROOT / "tests/samples/snapshots"
FULL_REPORT = SAMPLES / "v1-full-report.json"
# The manual's jobs 88 to 90 are those of the samples. The other modes replay the full report.
SAMPLE_JOBS = {"88", "89", "90"}
SAMPLE_OF_MODE = {
    mode: SAMPLES / f"v1{mode[1:]}.json"
    for mode in ("--current-command", "--job-info", "--jobs", "--node-map", "--trace")
} | {mode: SAMPLES / f"v6{mode[1:]}.json" for mode in ("--print", "--profile")}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", PAGES.get(page, "")), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}


def commands():
    """The arguments of every padbpy command in the manual, up to any shell syntax."""
    found = set()
    for text in USER_PAGES.values():
        found.update(re.findall(r"`padb(?:py)? (-[^`]*)`", FENCE.sub("", text)))
        for _, block in FENCE.findall(text):
            found.update(re.findall(r"\bpadbpy (-.*?)(?: +[#|>].*|\).*)?$", block, re.M))
    return sorted(found - {"--run --"})


def sampled_outputs():
    """Each `$ padbpy ...` example that a sample can replay, with the output that it shows."""
    for page, text in USER_PAGES.items():
        for _, block in FENCE.findall(text):
            command, _, shown = block.partition("\n")
            if not command.startswith("$ padbpy "):
                continue
            words = shlex.split(command)[2:]
            if words[-1] in SAMPLE_JOBS or words[-1] in SAMPLE_OF_MODE:
                flags = [word for word in words if word not in SAMPLE_JOBS]
                yield pytest.param(flags, shown, id=f"{page.stem} {' '.join(flags)}")


def test_every_link_leads_somewhere_and_the_readme_links_every_page():
    linked = {README}
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([^)]+))?\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), (page, name)
            assert not anchor or anchor in anchors(target), (page, name, anchor)
            if page == README:
                linked.add(target)
    assert set(PAGES) <= linked


def test_every_flag_in_the_help_is_in_the_reference():
    flag = re.compile(r"--[a-z][\w-]+")
    described = flag.findall(PAGES[ROOT / "docs/reference/flags.md"])
    assert set(flag.findall(build().format_help())) <= set(described)


def test_only_the_development_page_names_source_files():
    source = re.compile(r"\b(?:padbpy|plugins|tests)/[\w/]+\.(?:py|c)\b")
    assert not [path for text in USER_PAGES.values() for path in source.findall(text)]


@pytest.mark.parametrize("command", commands())
def test_every_command_is_accepted_by_the_parser(command):
    try:
        build().parse_intermixed_args(shlex.split(command.partition(" -- ")[0]))
    except SystemExit as ended:  # --man-page and --completion print, and exit
        assert not ended.code


def test_every_setting_in_a_command_is_accepted():
    words = [word for command in commands() for word in shlex.split(command)]
    options = [word for word in words if word.startswith("-O")]
    assert options and not padbpy(*options, "-Ohelp").err


@pytest.mark.parametrize("command", [c for c in commands() if re.match("-i |--compare ", c)])
def test_every_command_that_reads_a_snapshot_runs(command, tmp_path):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    (tmp_path / "hang.json.gz").write_bytes(gzip.compress(FULL_REPORT.read_bytes()))
    for name in ("FILE", "before.json", "after.json"):
        (tmp_path / name).write_bytes(FULL_REPORT.read_bytes())
    assert padbpy(*shlex.split(command), cwd=tmp_path, status=4 * ("sweep" in command)).out


@pytest.mark.parametrize(("flags", "shown"), list(sampled_outputs()))
def test_the_output_shown_is_what_padbpy_prints(flags, shown):
    """The lines shown are printed in that order, though others may come between them."""
    sample = SAMPLE_OF_MODE.get("".join(flags[:1]), FULL_REPORT)
    printed = iter(padbpy("-i", sample, *flags).out.splitlines())
    for line in shown.splitlines():
        assert line == "..." or line in printed, line


def test_the_readme_shows_a_report():
    assert "$ padbpy 88\n" in PAGES[README]


def test_the_api_example_runs(tmp_path, monkeypatch, capsys):
    ((_, example),) = FENCE.findall(PAGES[ROOT / "docs/reference/api.md"])
    monkeypatch.setattr(api, "collect", lambda job_id: api.load(FULL_REPORT))
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert "tag 8" in capsys.readouterr().out
    assert api.load("hang.json.gz")


def test_every_path_on_the_development_page_exists():
    page = PAGES[ROOT / "docs/development.md"]
    paths = re.findall(r"`([\w/]+(?:/|\.py)|scripts/[\w-]+)[` ]", page)
    assert len(paths) > 50
    assert not [p for p in paths if not ((ROOT / p).exists() or (ROOT / "padbpy" / p).exists())]


def test_the_development_page_lists_every_part_of_the_tests():
    assert not [name for name in NAMES if f"`{name}`" not in PAGES[ROOT / "docs/development.md"]]
