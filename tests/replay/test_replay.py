"""Saved snapshots and command lines give the output that they gave before, byte for byte."""

import difflib

import pytest

from tests.replay.commands import EXPECTED, TRANSCRIPTS
from tests.replay.player import playing


@pytest.fixture(scope="module")
def player():
    with playing() as started:
        yield started


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_the_output_is_unchanged(player, name):
    expected = (EXPECTED / f"{name}.txt").read_bytes().decode()
    found = player.transcript(TRANSCRIPTS[name])
    if found != expected:
        lines = difflib.unified_diff(expected.split("\n"), found.split("\n"), lineterm="")
        advice = [
            f"To see behind a digest: scripts/record-replays diff {name}",
            f"If the change is meant: scripts/record-replays expected {name}",
        ]
        pytest.fail("\n".join([*list(lines)[2:120], *advice]), pytrace=False)
    assert "[status crashed" not in found
