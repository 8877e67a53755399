"""The table of modes, and the log of --debug."""

import logging
import subprocess
import sys
from contextlib import ExitStack

import pytest

from padbpy.cli import main, modes
from padbpy.cli.parser import build, parse
from padbpy.errors import BadSnapshot, PadbError
from padbpy.features.mode import EVERY_FLAG, JobMode
from padbpy.store import reader

FLAGS = {"command", *(action.dest for action in build()._actions)}


@pytest.mark.parametrize("name", modes.MODES)
def test_each_row_has_its_mode_and_names_only_real_flags(name):
    mode = modes.load(name)
    named = {item for item in (*mode.flags.refuses, *mode.flags.takes) if isinstance(item, str)}
    assert mode.name == name and {name, *named} - {EVERY_FLAG} <= FLAGS


def test_the_modes_that_show_jobs_come_last():
    kinds = [isinstance(modes.load(name), JobMode) for name in modes.MODES]
    assert kinds == sorted(kinds)


def test_a_mode_is_imported_only_when_it_is_used():
    code = "import sys, padbpy.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {f"padbpy.{module}" for module in modes.MODES.values()}.intersection(loaded)


@pytest.mark.parametrize("logger", ["padbpy.launch.ssh", "padbpy_plugins.lsf"])
@pytest.mark.parametrize("flags", ["", "-vv", "--debug=rmgr", "-vvv"])
def test_a_swallowed_exception_shows_only_under_debug_and_masked(
    flags, logger, capsys, monkeypatch
):
    secret = "ZqhxVbmKjpLdwRgt"
    monkeypatch.setenv("PLANTED_TOKEN", secret)
    with ExitStack() as stack:
        main._start_logging(parse(flags.split()), stack)
        logging.getLogger(logger).debug("trying %s", secret, exc_info=ValueError(f"bad {secret}"))
    told = capsys.readouterr().err
    assert ("ValueError: bad <masked>" in told) == (flags in ("--debug=rmgr", "-vvv"))
    assert secret not in told


def test_a_bug_is_not_blamed_on_the_file():
    with pytest.raises(PadbError, match=r"padbpy failed .*KeyError") as caught, reader.using("a"):
        raise KeyError(1)
    assert not isinstance(caught.value, BadSnapshot) and "bug" in caught.value.remedy
