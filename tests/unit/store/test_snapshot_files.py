"""Snapshot files that were saved earlier, or by strangers."""

import dataclasses
import gzip
import json
import random
import re
import sys
from dataclasses import replace

import pytest

from padbpy import api
from padbpy.errors import BadSnapshot
from padbpy.model.activity import Activity
from padbpy.model.queues import Queues
from padbpy.model.ranks import RankTable
from padbpy.model.text import MARKS
from padbpy.protocol import codec
from padbpy.store import files, format, reader
from padbpy.store.format import Saved
from tests.support import ROOT
from tests.support.command import padbpy
from tests.support.fuzz_targets import TARGETS

FOLDER = ROOT / "tests/samples/snapshots"
REPORT = FOLDER / "v1-full-report.json"
# Never change or remake these files: every release must open them.
VERSION_1 = {
    "full-report": "HUNG",
    "current-command": "srun",
    "job-info": "held",
    "usage-finished": "COMPLETED",
    "proc-info": "VmRSS",
    "jobs": "alice",
    "node-map": "v15",
    "trace": "alice",
    "show-jobs": "\n",
}


def refusal(data):
    with pytest.raises(BadSnapshot) as caught:
        reader.parse(data if isinstance(data, bytes) else json.dumps(data).encode(), "it")
    assert caught.value.remedy
    return caught.value.message


def sample():
    document = json.loads(REPORT.read_text())
    return document, document["reports"][0]["snapshots"][0]


LATER_VERSIONS = {
    "v2-deadlock": "SIGALRM",
    "v3-child": "forked_with_lock.py:14",
    "v4-unproven": "through UDP sockets",
    "v5-pytorch": "collective 12 of the default group",
    "v6-profile": "STRAGGLER: rank 2",
    "v7-like-ranks": "likewise ranks [1-22]",
    "v8-figures": "from rank 12, tag 11, 1,101 bytes",
}
SAVED = {**{f"v1-{name}": text for name, text in VERSION_1.items()}, **LATER_VERSIONS}


@pytest.mark.parametrize("name", SAVED)
def test_each_version_opens_whole(name):
    path = FOLDER / f"{name}.json"
    assert SAVED[name].lower() in padbpy("-i", path).out.lower()
    expected = {**json.loads(path.read_text()), "schema": format.SCHEMA, "columns": format.COLUMNS}
    for one in (one for report in expected["reports"] for one in report["snapshots"]):
        one["like"] = [{"figures": [], **like} for like in one.get("like", ())]
        for launch in one.get("usage", {}).get("launches", ()):
            launch["ranks"] = [[*r.values()] if type(r) is dict else r for r in launch["ranks"]]
        for name, kind in (("activity", Activity), ("queues", Queues)):
            for cells in (row[format.COLUMNS["Rank"].index(name)] for row in one["ranks"]):
                for field in dataclasses.fields(kind)[len(cells) :] if cells else ():
                    cells.append(field.default)
    assert json.loads("".join(format.chunks(reader.load(str(path))))) == expected


def test_version_1_gives_its_verdict():
    (snapshot,) = api.load(REPORT)
    found = api.diagnose(snapshot)
    assert (found.verdict, found.suspects, len(snapshot.ranks)) == ("hung", (1, 2), 8)
    assert snapshot.sources and snapshot.usage


def saved_fields():
    fields, pending = {}, [Saved]
    while pending:
        kind = pending.pop()
        fields[kind.__name__] = [f"{one.name}: {one.type}" for one in dataclasses.fields(kind)]
        names = {**codec.LATE_NAMES, **vars(sys.modules[kind.__module__])}
        words = "".join(c if c.isalnum() else " " for c in " ".join(fields[kind.__name__])).split()
        found = (names.get(word) for word in words if word not in fields)
        pending += [one for one in found if dataclasses.is_dataclass(one)]
    marked = (f"{name}.{field}" for name, some in fields.items() for field in some)
    return sorted(re.sub(rf"\b({'|'.join(MARKS)})\b", "str", one) for one in marked)


def test_a_change_to_what_is_saved_needs_a_new_version():
    assert saved_fields() == (FOLDER / f"v{format.SCHEMA}-fields.txt").read_text().splitlines()


def test_a_truncated_file_is_called_so():
    for whole in (REPORT.read_bytes().rstrip(), gzip.compress(REPORT.read_bytes())):
        for size in (2, 30, len(whole) - 1, *random.Random(1).sample(range(2, len(whole)), 200)):
            assert "truncated" in refusal(whole[:size]), size


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (gzip.compress(b"\x7fELF"), "not a padbpy snapshot"),
        (b"\x1f\x8bnothing of the kind", "damaged gzip"),
        ({"name": "other"}, "JSON, but not a padbpy snapshot"),
        ([1, 2], "JSON, but not a padbpy snapshot"),
        ({"schema": 1, "job": {}}, "output of --json"),
        (b'{"schema": 1}\n{"schema": 1}\n', "output of --json"),
        ({"format": format.FORMAT, "schema": format.SCHEMA + 1}, "newer padbpy"),
        (b'{"format": "padbpy snapshot", "schema": 99, "rank_count": 1, ?', "newer padbpy"),
        (b'{"format": "padbpy snapshot", "schema": 1, "rank_count": 2000001, ?', "2,000,000 ranks"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, "nested too deeply"),
        (b"[" + b"9" * 100_000 + b"]", "out of range"),
        (b"[NaN]", "out of range"),
        (b"[1e999]", "out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(data, cause):
    assert cause in refusal(data)


def test_size_counts_what_gzip_expands_to(monkeypatch, tmp_path):
    with open(tmp_path / "sparse.json", "wb") as file:
        file.truncate(files.MOST_BYTES + 1)
    assert "limit of 1 GB" in padbpy("-i", tmp_path / "sparse.json", status=1).err
    monkeypatch.setattr(files, "MOST_BYTES", 3 << 20)
    assert "expands to over the limit" in refusal(gzip.compress(b" " * (1 << 20)) * 4)


def test_ranks_count_whether_they_are_listed_or_only_named():
    for edit in (
        lambda one: one["launch"].update(size=10**12),
        lambda one: one.update(missing=[{"host": None, "ranks": [10**9], "reason": ""}]),
        lambda one: one["ranks"][-1].__setitem__(0, format.MOST_RANKS),
    ):
        document, snapshot = sample()
        edit(snapshot)
        assert "more than 2,000,000 ranks" in refusal(document)
    members = REPORT.read_bytes().replace(b'"0-7"', b'"0-999999999999"')
    assert "more than 2,000,000 ranks" in refusal(members)


def test_data_that_makes_no_sense_is_called_damaged():
    for edit in (
        lambda one: one["ranks"].reverse(),
        lambda one: one["ranks"].pop(),
        lambda one: one["ranks"][0][format.THREADS][0].__setitem__(format.FRAMES, 999),
        lambda one: one["job"].update(state="asleep"),
        lambda one: one["job"].pop("id"),
        lambda one: one.update(environment={}),
    ):
        document, snapshot = sample()
        edit(snapshot)
        assert "damaged snapshot" in refusal(document)


def test_a_file_whose_mode_does_not_fit_its_data_is_called_damaged(tmp_path):
    document, _ = sample()
    for change in ({"shown": {"mode": "kill"}}, {"reports": [], "rank_count": 0}):
        (tmp_path / "saved.json").write_text(json.dumps({**document, **change}))
        assert "damaged snapshot" in padbpy("-i", tmp_path / "saved.json", status=1).err


@pytest.mark.parametrize("flag", ["--save", "--html"])
def test_a_file_that_is_read_is_never_written_over(tmp_path, flag):
    path, link = tmp_path / "saved.json", tmp_path / "link"
    path.write_bytes(REPORT.read_bytes())
    link.symlink_to(path)
    assert "would replace" in padbpy("-i", path, flag, link, status=2).err
    assert "would replace" in padbpy("--compare", REPORT, path, flag, path, status=2).err
    assert path.read_bytes() == REPORT.read_bytes()


def test_a_file_that_an_editor_has_saved_again_still_opens():
    text = json.dumps(sample()[0], indent=2, sort_keys=True).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert reader.parse(text.encode(encoding), "it") == reader.load(str(REPORT))


def test_saved_text_that_begins_with_a_hole_still_opens(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(bytes(64) + b"\n0:main() at ring.c:7\n")
    assert "main() at ring.c:7" in padbpy("-i", path).out


def test_loading_runs_nothing_and_opens_no_path_that_the_file_names(tmp_path):
    document, snapshot = sample()
    trap = f"touch {tmp_path}/ran"
    document["shown"]["settings"].update({"command": trap, "gdb": trap, "lstopo-command": trap})
    document["shown"]["flags"] = ["save", "html", "watch", "kill", "debug_file"]
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def audit(event, arguments):\n"
        "    started = event.startswith(('subprocess.', 'os.exec', 'os.system', 'socket.'))\n"
        "    if started or (event == 'open' and 'solver' in str(arguments[0])):\n"
        "        print('AUDIT', event, arguments, file=sys.stderr)\n"
        "sys.addaudithook(audit)\n"
    )
    path = tmp_path / "saved.json"
    for mode, part in {"full_report": None, "run_command": "output", "kill": "signal"}.items():
        document["shown"]["mode"] = mode
        snapshot["collected"] = [part] if part else snapshot["collected"]
        path.write_text(json.dumps(document))
        page = ["--html", tmp_path / "page.html"] * (mode == "full_report")
        result = padbpy("-i", path, *page, environ={"PYTHONPATH": str(tmp_path)})
        assert "AUDIT" not in result.err and not (tmp_path / "ran").exists()


def test_names_stay_text_in_every_view(tmp_path):
    name = "<b>\x1b[31m\x9b\u202e\n"
    text = REPORT.read_text()
    for old in ('"main"', '"MPI_COMM_WORLD"', '"solver"', '"v6"'):
        assert old in text
        text = text.replace(old, json.dumps(old[1:-1] + name))
    path = tmp_path / "saved.json"
    path.write_text(text)
    assert api.diagnose(api.load(path)[0]).summary.isprintable()
    views = ["", "-j", "-x", "-x -t", "-X", "-Q", "--usage", "--job-info", "--json"]
    for flags in (*(["-i", path, *view.split()] for view in views), ["--compare", path, path]):
        result = padbpy(*flags)
        assert "<b>" in result.out and not set("\x1b\x9b\u202e") & set(result.out + result.err)


def test_a_million_ranks_are_within_the_limits():
    (snapshot,) = api.load(REPORT)
    saved = reader.load(str(REPORT))
    bare = replace(
        saved,
        reports=(
            replace(saved.reports[0], snapshots=(replace(snapshot, table=RankTable.of(())),)),
        ),
    )
    each = (len("".join(format.chunks(saved))) - len("".join(format.chunks(bare)))) / 8
    stacks = len(json.dumps(sample()[0]["stacks"])) / 8
    assert (each - stacks) * 1_000_000 < files.MOST_BYTES * 0.8


@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzzers_targets_on_seeded_input(name):
    target, seeds = TARGETS[name]
    chance, seeds = random.Random(name), list(seeds())
    for _ in range(150):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randrange(4)):
            data[chance.randrange(len(data))] = chance.choice([*data, chance.randrange(256)])
        target(chance.randbytes(10) if name == "snapshot" else bytes(data))
