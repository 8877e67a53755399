"""The one cut, table and wrap."""

import pytest

from padbpy.text.layout import QUOTED, cut, table, wrap
from padbpy.text.terminal import Styled


@pytest.mark.parametrize(
    ("limit", "options", "expected"),
    [
        (11, {}, "1,20,300,40"),
        (7, {}, "1,20,30..."),
        (7, {"fit": True}, "1,20..."),
        (2, {"fit": True}, "..."),
        (7, {"at": ","}, "1,20,..."),
        (8, {"at": ",", "fit": True, "mark": "...]"}, "1,...]"),
    ],
)
def test_cut(limit, options, expected):
    assert cut("1,20,300,40", limit, **options) == expected


def test_a_table_pads_each_column_to_its_widest_cell():
    rows = [("N", "NAME"), ("100", "a"), ("2", "")]
    assert list(table(rows, "><")) == ["  N  NAME", "100  a", "  2"]
    padded = table(rows, ">>", align_first="<<", gap="|", trim=False)
    assert list(padded) == ["N  |NAME", "100|   a", "  2|    "]


def test_a_table_can_keep_its_cells_colours():
    (line,) = table([[Styled(("a", "red")), "b"]], "<<", join=Styled.joined)
    assert line == "a  b"
    assert ("a", "red") in line.parts


def test_wrap_indents_and_keeps_quoted_commands_whole():
    text = "run `scontrol release 7` now"
    assert wrap(text, 16, indent="* ", hanging="  ") == ["* run `scontrol", "  release 7` now"]
    assert wrap(text, 16, whole=QUOTED, split_words=False) == ["run", "`scontrol release 7`", "now"]


def test_wrap_breaks_a_flag_only_if_asked():
    assert wrap("use --full-report", 14) == ["use", "--full-report"]
    assert wrap("use --full-report", 14, split_hyphens=True) == ["use --full-", "report"]
