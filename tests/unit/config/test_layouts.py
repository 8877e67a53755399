"""Finding the files of layouts, as people keep them."""

import os

import pytest

from padbpy.agent.mpi.mpich import layouts
from padbpy.config.layouts import read_layouts
from padbpy.config.settings import Settings

ROWS = layouts.shipped()[:1]
TEXT = layouts.dumps(ROWS)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    "text", [f"\ufeff{TEXT}", TEXT.replace("\n", "\r\n"), TEXT.rstrip()], ids=["bom", "crlf", "end"]
)
def test_a_file_that_an_editor_has_saved(tmp_path, text):
    (tmp_path / "one.json").write_bytes(text.encode())
    (found,) = read_layouts(Settings(mpi_layouts=str(tmp_path))).values()
    assert layouts.loads(found) == ROWS


def test_only_a_folder_that_was_asked_for_is_missed(tmp_path):
    assert read_layouts(Settings()) == {}
    assert read_layouts(Settings(mpi_layouts="~/typo")) == {str(tmp_path / "typo"): ""}


def test_what_cannot_be_read_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "link.json").symlink_to("gone")
    (tmp_path / "._copied_by_a_mac.json").write_text("x")
    found = read_layouts(Settings(mpi_layouts=str(tmp_path)))
    assert found == {str(tmp_path / name): "" for name in ("link.json", "pipe.json")}
