"""--print's view, its saved form and its masks."""

from dataclasses import replace

import pytest

from padbpy.features.values import PRINT
from padbpy.model.values import Printed, Value
from padbpy.privacy.masking import masked_value
from padbpy.privacy.secrets import Secrets
from padbpy.store import reader
from tests.support import ROOT
from tests.support.command import padbpy

# Never change or remake it: every release must open it.
SAMPLE = ROOT / "tests/samples/snapshots/v6-print.json"


def test_the_saved_sample_opens():
    shown = padbpy("-i", SAMPLE)
    assert shown.out == "[0,2-3] 20\n[1] 240\n" and "in refine on rank 1" in shown.err
    document = padbpy("-i", SAMPLE, "--print", "n", "--json", "-r", "1-2").document
    assert document["expression"] == "n"
    assert [(r["value"], r["scope"]) for r in document["ranks"]] == [
        ("240", "refine"),
        ("20", "solve"),
    ]


def test_a_snapshot_has_only_its_own_expression_and_ranks():
    assert "only the value of 'n'" in padbpy("-i", SAMPLE, "--print", "m", status=1).err
    assert "no such rank" in padbpy("-i", SAMPLE, "-r", "9", status=2).err


@pytest.mark.parametrize(
    "texts, lines",
    [
        (["0x55d0c0a2a0", "0x5633b0a2a0", "0x0"], ["[0-1] 0x...", "[2] 0x0"]),
        (["0x55d0c0a2a0", "0x55d0c0a2a0"], ["[0-1] 0x55d0c0a2a0"]),
        (["0x55d040 <a>", "0x563040 <a>", "0x564044 <a+4>"], ["[0-1] 0x... <a>", None]),
        (["0x55d0c0 <unmapped>", "0x5633b0 <unmapped>"], [None, None]),
        (['"at 0x55d0c0"', '"at 0x5633b0"'], [None, None]),
    ],
)
def test_only_addresses_are_overlooked(texts, lines):
    (snapshot,) = reader.parse(SAMPLE.read_bytes(), "sample").snapshots()
    printed = Printed("p", tuple(Value((rank,), text) for rank, text in enumerate(texts)))
    shown = PRINT.view(replace(snapshot, printed=printed), None, False)
    assert len(shown) == len(lines) and all(line in (None, own) for line, own in zip(lines, shown))


PARTIAL = ["<deque>", "{1, 2...}", "'<masked>'", "[<list of 5>]", "[ndarray int64[3]]", "{a = <?>}"]
WHOLE = ['"so..."', "0x55d040 <main>", "{<Base> = {id = 1}}", "std::optional<int> = {1}"]
WHOLE += ["ndarray int64[1] [7]", "{0 <repeats 20 times>}", "<not allocated>"]


@pytest.mark.parametrize("text", PARTIAL + WHOLE)
def test_ranks_are_not_called_alike_in_what_is_not_shown(text):
    (snapshot,) = reader.parse(SAMPLE.read_bytes(), "sample").snapshots()
    notes = PRINT.stderr(replace(snapshot, printed=Printed("p", (Value((0, 1), text),))))
    assert any("may differ" in note for note in notes) == (text in PARTIAL)


@pytest.mark.parametrize(
    "expression, value, shown",
    [
        ("db->password", '"hunter"', '"<masked>"'),
        ("passwords", '{"hunter", "gatherer"}', '{"<masked>", "<masked>"}'),
        ("*password@2", "{104 'h', 117 'u'}", "{<masked>, <masked>}"),
        ("db", '{user = "ann", password = "hunter"}', '{user = "ann", password = "<masked>"}'),
        ("token", '"while"', '"while"'),
        ("password_length", "6", "6"),
    ],
)
def test_masks(expression, value, shown):
    assert masked_value(expression, value, Secrets()) == shown
