"""A secret is planted in every text field of the model, and looked for in all that comes out."""

import dataclasses
import gzip
import json
import re
import sys
from dataclasses import replace

import pytest

from padbpy import api
from padbpy.cli import modes
from padbpy.cli.check import Check
from padbpy.cli.main import main
from padbpy.cli.parser import parse
from padbpy.cli.rank_text import SavedJob
from padbpy.features.compare.mode import ComparedFiles
from padbpy.features.compare.moves import Comparison
from padbpy.features.core_file import Core
from padbpy.features.jobs.ids import ManagerJobs
from padbpy.features.mode import JobMode, Question
from padbpy.model.probes import Fields
from padbpy.model.profile import RankProfile
from padbpy.model.ranks import LikeRanks, Rank, RankTable
from padbpy.model.snapshot import Excerpt, Snapshot
from padbpy.model.stack import Variable
from padbpy.model.text import MARKS
from padbpy.privacy.masking import NOTE, released, rewritten
from padbpy.protocol import codec, progress, requests, source
from padbpy.protocol.probes import Capabilities, Probes
from padbpy.protocol.source import SourceLines
from padbpy.protocol.whole_job import Measured, NodeCommands
from padbpy.store import format, narrow, reader
from padbpy.store.format import Report, Saved, Shown, Transcript
from tests.support import ROOT, page_samples

FOLDER = ROOT / "tests/samples/snapshots"
REPORT = FOLDER / "v1-full-report.json"
# The value of a secret variable, which nothing may show. A page's packing would split it at digits.
SECRET = "ZqhxVbmKjpLdwRgt"
PRIVATE = "unpublished"  # the program's data, which only redaction leaves out
PLANTED = {
    "Label": SECRET,
    "Name": f"/a/{SECRET}",
    "Title": f"./job {SECRET} {PRIVATE}",
    "CommandLine": f"./{SECRET} {PRIVATE}",
    "ErrorLine": f"ValueError: {SECRET} {PRIVATE}",
}
# Views do sums with these, so a file with other text there is refused as damaged.
FORMATTED = {
    **dict.fromkeys(("members", "remote_members", "cpu_ids"), "0"),
    **dict.fromkeys(
        ("time", "seen_at", "submitted", "started", "ended", "estimated_start", "reason_time"),
        "2025-01-02T03:04:05+00:00",
    ),
}
SAVING = [mode for mode in map(modes.load, modes.MODES) if isinstance(mode, (JobMode, Question))]
PARTS = {
    mode.name: mode.collects(parse([mode.flag, *["n"] * (mode.name == "print")]))
    for mode in SAVING
    if isinstance(mode, JobMode) and mode.collects
}
ANSWERS = (
    requests.Survey,
    requests.Inspection,
    progress.Activities,
    progress.Observed,
    source.Variables,
    source.Evaluated,
)
OUTPUTS = (
    Saved,
    Core,
    ComparedFiles,
    ManagerJobs,
    Check,
    SavedJob,
    Probes,
    NodeCommands,
    Measured,
    SourceLines,
    Capabilities,
)


def names_in(kind):
    return {**codec.LATE_NAMES, **vars(sys.modules[kind.__module__])}


def test_every_text_field_has_a_mark():
    unmarked, seen, pending = [], set(), [*OUTPUTS, *ANSWERS]
    while pending:
        seen.add(kind := pending.pop())
        for field in dataclasses.fields(kind):
            words = re.findall(r"\w+", field.type)
            unmarked += [f"{kind.__name__}.{field.name}"] * ("str" in words)
            inner = map(names_in(kind).get, words)
            pending += [one for one in inner if dataclasses.is_dataclass(one) and one not in seen]
    assert not unmarked, "in place of str, give each a mark from padbpy/model/text.py"


def test_a_field_with_no_mark_is_private():
    @dataclasses.dataclass(frozen=True)
    class Novel:
        one: "str"
        several: "dict[str, tuple[str, ...]] | None"
        odd: "object"

    novel = Novel(PRIVATE, {PRIVATE: (PRIVATE,)}, [PRIVATE])
    assert PRIVATE not in repr(released(novel, redact=True))
    with pytest.raises(TypeError):
        released(replace(novel, odd=PRIVATE.encode()))


def planted(kind, labels):
    """One of a class with every field filled in, from its annotations alone."""
    names = names_in(kind)

    def make(text, field):
        text = re.sub(r" \| None$", "", text)
        if inner := re.fullmatch(r"tuple\[(.*), \.\.\.\]", text):
            if inner[1] == "Argument":
                return (f"./{SECRET}", PRIVATE, SECRET)
            return (make(inner[1], field),)
        if inner := re.fullmatch(r"dict\[(\w+), (.*)\]", text):
            return {make(inner[1], field): make(inner[2], field)}
        text = text.partition(" | ")[0]
        if text == "Label" and (field in FORMATTED or not labels):
            return FORMATTED.get(field, "label")
        if text in (*MARKS, "str"):
            return PLANTED.get(text, f"{SECRET} {PRIVATE}")
        if text in ("int", "float", "bool"):
            is_index = field in ("thread", "behind", "stacks", "frames")
            return {"int": int(not is_index), "float": 1.0, "bool": False}[text]
        choice = eval(text, names)
        return planted(choice, labels) if dataclasses.is_dataclass(choice) else choice.__args__[0]

    one = kind(*(make(field.type, field.name) for field in dataclasses.fields(kind)))
    if kind is Fields:
        return Fields((*one.names, "cmdline"), (*one.values, PLANTED["CommandLine"]))
    fitting = {LikeRanks: {"numbers": (1, 2), "figures": ()}, RankProfile: {"like": ()}}
    return replace(one, **fitting.get(kind, {}))


def planted_file(mode, labels, path):
    """As that mode would save it, but with all that any other mode holds too."""
    saved = planted(Saved, labels)
    (snapshot,) = saved.snapshots()
    parts = PARTS.get(mode)
    snapshot = replace(snapshot, collected=parts.parts if parts else ())
    if mode == "full_report":
        snapshot = replace(snapshot, collected=(*snapshot.collected, "usage"))
    shown = replace(saved.shown, mode=mode)
    saved = replace(saved, shown=shown, transcript=None, reports=(Report((snapshot,)),))
    format.save(saved, str(path))
    assert SECRET in path.read_text() and PRIVATE in path.read_text()
    return path


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """All that the command prints and writes, and its status."""
    monkeypatch.setenv("PLANTED_TOKEN", SECRET)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("padbpy.cli.main._guard_streams", lambda: None)

    def run(*flags, page=False):
        files = {"--save": tmp_path / "out.json", "--html": tmp_path / "out.html"}
        for path in files.values():
            path.unlink(missing_ok=True)
        written = [word for pair in list(files.items())[: 1 + page] for word in pair]
        status = main(list(map(str, ["--norc", "--config-file=/dev/null", *flags, *written])))
        texts = [path.read_text() for path in files.values() if path.exists()]
        return "".join([*capsys.readouterr(), *texts]), status

    return run


@pytest.mark.parametrize("redact", [True, False], ids=["redacted", "masked"])
@pytest.mark.parametrize("mode", [mode.name for mode in SAVING])
def test_no_mode_shows_what_is_planted(mode, redact, run, tmp_path):
    path = planted_file(mode, redact, tmp_path / "in.json")
    parts = PARTS.get(mode)
    page = bool(parts and (parts.stacks or parts.queues))
    for layout in ([], ["--json"], ["-v", "-C"]):
        text, _ = run("-i", path, f"-Oredact={redact}", *layout, page=page)
        assert '"format": "padbpy snapshot"' in text and ("<html" in text) == page, text
        assert SECRET not in text and not (redact and PRIVATE in text)
        assert "<masked>" in text and "<unknown>" not in text


def test_nor_do_other_views_of_a_report_a_comparison_or_the_api(run, tmp_path):
    path = planted_file("full_report", True, tmp_path / "in.json")
    later = tmp_path / "later.json"
    later.write_text(path.read_text().replace(PRIVATE, f"{PRIVATE} still"))
    views = ["-j", "-x -t", "-X", "-X -t", "-Q", "--mpi-watch", "--usage", "--job-info", "-X -r 1"]
    texts = [run("-i", path, "-Oredact=yes", *view.split())[0] for view in views]
    texts += [run("--compare", path, later, "-Oredact=yes", *f)[0] for f in ([], ["--json"])]
    api.save(reader.load(str(path)).snapshots(), tmp_path / "api.gz", redact=True)
    texts.append(gzip.decompress((tmp_path / "api.gz").read_bytes()).decode())
    for text in texts:
        assert "padbpy snapshot" in text and SECRET not in text and PRIVATE not in text, text
    assert SECRET not in repr(api.load(planted_file("full_report", False, path)))


@pytest.mark.parametrize("kind", [Core, Comparison, ManagerJobs, Check])
def test_nor_does_the_data_of_modes_that_save_only_text(kind, monkeypatch):
    monkeypatch.setenv("PLANTED_TOKEN", SECRET)
    shown = repr(released(planted(kind, True), redact=True))
    assert SECRET not in shown and PRIVATE not in shown


def transcript(path, lines, *flags):
    shown = Shown("transcript", flags)
    format.save(replace(format.begin(shown), transcript=Transcript(lines, 0)), str(path))
    return path


def test_text_is_masked_and_cannot_be_redacted(run, tmp_path):
    line = f'#0 f (password=0x40 "abc", copy=0x50 "{SECRET}", n=3) at a.c:1'
    (tmp_path / "pasted").write_text(f"0:{line}\n")
    for path in (tmp_path / "pasted", transcript(tmp_path / "in.json", (line,))):
        text, _ = run("-i", path)
        assert '(password=0x40 "<masked>", copy=0x50 "<masked>", n=3)' in text
        assert "abc" not in text and SECRET not in text
        text, status = run("-i", path, "-Oredact=yes")
        assert status == 2 and "cannot be redacted" in text and "n=3" not in text


def test_the_list_of_settings_is_masked(run):
    text, _ = run("-Oremote-shell=sshpass -p hunter2 ssh", "-Ohelp")
    assert "sshpass -p <masked> ssh" in text and text.count("<masked>") == 1


def test_saved_json_stays_json(run, tmp_path):
    def document(first, second):
        variables = (Variable("password", None, f'"{first}"'), Variable("a", None, f'"{second}"'))
        return json.dumps({"locals": codec.encode(variables)})

    path = transcript(tmp_path / "in.json", (document("abc", "--token=def"),), "json")
    assert run("-i", path)[0].startswith(document("<masked>", "--token=<masked>") + "\n")


def test_values_that_an_earlier_release_redacted_read_as_such(run, tmp_path):
    saved = reader.load(str(REPORT))
    rules = {
        Variable: lambda one: replace(one, value=None),
        Snapshot: lambda one: replace(one, notes=(NOTE,), sources=()),
    }
    format.save(rewritten(saved, rules), str(tmp_path / "in.json"))
    text, _ = run("-i", tmp_path / "in.json", page=True)
    assert "= <redacted>" in text and "<unknown>" not in text


def test_a_secret_that_holds_the_date_spoils_no_time(run, monkeypatch, tmp_path):
    time = reader.load(str(REPORT)).time
    monkeypatch.setenv("RUN_KEY", f"exp-{time[:10]}")
    assert run("--compare", REPORT, REPORT)[1] == 0
    for redact in ("no", "yes"):
        run("-i", REPORT, f"-Oredact={redact}")
        assert reader.load(str(tmp_path / "out.json")).time == time


def test_ranks_go_on_sharing_their_stacks():
    ring = page_samples.ring(50)
    assert released(ring) is ring
    frame = replace(ring.ranks[0].threads[0].frames[1], locals=(Variable("n", "int", "1"),))
    stack = (frame,)
    ranks = (replace(r, threads=(replace(r.threads[0], frames=stack),)) for r in ring.ranks)
    public = released(replace(ring, table=RankTable.of(ranks)), redact=True)
    assert len({id(rank.threads[0].frames) for rank in public.ranks}) == 1
    assert public.ranks[7].threads[0].frames[0].locals[0].value == "<redacted>"
    assert public.ranks[7].queues is ring.ranks[7].queues


@pytest.mark.parametrize(
    ("old", "new", "moved"),
    [
        ('"<masked>"', '"abc"', False),
        ('"<masked>"', '"<masked>"', False),
        ("<redacted>", "7", False),
        ('{key = "<masked>", step = 1}', '{key = "abc", step = 1}', False),
        ('{key = "<masked>", step = 1}', '{key = "<masked>", step = 2}', True),
    ],
)
def test_a_comparison_claims_nothing_of_hidden_values(old, new, moved, run, tmp_path):
    def holding(value, name):
        rules = {Variable: lambda one: Variable("state", "struct s", value)}
        format.save(rewritten(reader.load(str(REPORT)), rules), str(tmp_path / name))
        return tmp_path / name

    files = holding(old, "old.json"), holding(new, "new.json")
    for pair in (files, files[::-1]):
        for redact in ("no", "yes"):
            text, _ = run("--compare", *pair, f"-Oredact={redact}")
            assert ("but state " in text) == moved and "could not be compared" in text
            assert ("step" in text) == (moved and redact == "no")


def test_each_field_belongs_to_a_part_or_to_every_mode():
    def others(kind, owned):
        return {field.name for field in dataclasses.fields(kind)} - set(owned)

    assert others(Rank, narrow.OF_A_RANK) == {
        "rank",
        "host",
        "pid",
        "exe",
        "state",
        "chosen_because",
    }
    assert others(Snapshot, narrow.OF_A_SNAPSHOT) == {
        *("job", "launch", "collected", "table", "missing", "notes", "entered"),
        *("account", "details"),  # of the modes that ask only the scheduler
    }


def held(snapshot):
    frames = [f for rank in snapshot.ranks for t in rank.threads or () for f in t.frames or ()]
    return {
        *(name for name in narrow.OF_A_SNAPSHOT if getattr(snapshot, name)),
        *(name for name in narrow.OF_A_RANK for rank in snapshot.ranks if getattr(rank, name)),
        *(name for name in narrow.VARIABLES for frame in frames if getattr(frame, name)),
    }


@pytest.mark.parametrize(
    ("flags", "holds"),
    [
        ("-Q", "queues mpi_call"),
        ("-x", "threads mpi_call sources"),
        ("-x -Ostack-shows-params=1", "threads mpi_call sources params"),
        ("-X", "threads mpi_call sources params locals"),
        ("--mpi-watch", "threads queues mpi_call sources"),
        ("-j", "threads queues mpi_call sources activity progress"),
        ("--usage", "usage"),
        ("--job-info", ""),
    ],
)
def test_what_a_mode_leaves_out_is_not_in_its_files(flags, holds, run, tmp_path):
    page = "mpi_call" in holds
    text, _ = run("-i", REPORT, *flags.split(), page=page)
    (snapshot,) = api.load(tmp_path / "out.json")
    assert held(snapshot) == set(holds.split())
    assert ("MPI_Recv(" in text) == ("sources" in holds)


def test_a_file_that_holds_more_than_it_says_hands_on_only_that(run, tmp_path):
    (snapshot,) = api.load(REPORT)
    api.save(replace(snapshot, collected=("queues",)), tmp_path / "in.json")
    run("-i", tmp_path / "in.json")
    assert held(api.load(tmp_path / "out.json")[0]) == {"queues", "mpi_call"}


def test_other_ranks_threads_and_fields_are_left_out_too(run, tmp_path):
    mixed = page_samples.launch([page_samples.receive(1), page_samples.ALLREDUCE])
    sources = (Excerpt("/src/solver.c", 38, tuple(map(str, range(38, 92)))),)
    api.save(replace(mixed, sources=sources), tmp_path / "in.json")
    run("-i", tmp_path / "in.json", "-r", "1")
    (seen,) = api.load(tmp_path / "out.json")
    assert [one.lines for one in seen.sources] == [tuple(map(str, range(85, 92)))]
    assert [one.rank for one in seen.usage.launches[0].ranks] == [1]
    text, _ = run("-i", tmp_path / "in.json", "-x", "-Othread-id=2", page=True)
    assert "libpmix" in text and "exchange_halo" not in text
    assert "cmdline" in (FOLDER / "v1-proc-info.json").read_text()
    text, _ = run("-i", FOLDER / "v1-proc-info.json", "--proc-format=rank,vmrss")
    assert "VmRSS" in text and "cmdline" not in text


def test_usage_leaves_out_other_ranks_too(run, tmp_path):
    run("-i", REPORT, "--usage", "-r", "1")
    assert [one.rank for one in api.load(tmp_path / "out.json")[0].usage.launches[0].ranks] == [1]


@pytest.mark.parametrize("off", ["none", "proc", "stat", "fds", "maps"])
def test_fields_that_are_switched_off_are_left_out(off, run, tmp_path):
    names = {"proc": "cmdline", "stat": "stat.rss", "fds": "fd3", "maps": "maps"}
    fields = Fields(tuple(names.values()), tuple(f"of-{kind}" for kind in names))
    saved = reader.load(str(FOLDER / "v1-proc-info.json"))
    format.save(rewritten(saved, {Fields: lambda _: fields}), str(tmp_path / "in.json"))
    text, _ = run("-i", tmp_path / "in.json", *[f"-Oproc-shows-{off}=no"] * (off in names))
    assert {kind for kind in names if f"of-{kind}" not in text} == {off} - {"none"}
