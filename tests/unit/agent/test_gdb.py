"""What is said of a gdb that has gone, or whose answer cannot be parsed."""

import contextlib
import time

import pytest

from padbpy.agent.gdb.mi import Gdb, GdbFailed

# It answers every command until it is told to exit.
ANSWERING = """
while read -r line; do
    case $line in *-gdb-exit) exit ;; esac
    echo "${line%%-*}^done"
done
"""
# pygdbmi does not know the escape in its answers.
UNPARSABLE = r"""
while read -r line; do
    printf '%s^done,variables=[{name="password",value="hunter2\\v"}]\n' "${line%%-*}"
done
"""


def start(tmp_path, script):
    program = tmp_path / "gdb"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return Gdb(str(program), time.monotonic() + 60, 96 << 20)


def test_memory_is_not_blamed_for_a_gdb_that_cannot_start(tmp_path):
    with pytest.raises(GdbFailed) as failure:
        start(tmp_path, "exit 127")
    assert str(failure.value) == f"{tmp_path}/gdb exited while starting"


def test_a_later_exit_comes_with_the_memory_that_it_had(tmp_path):
    with contextlib.closing(start(tmp_path, ANSWERING)) as gdb, pytest.raises(GdbFailed) as failure:
        gdb.ask("-gdb-exit")
    assert str(failure.value) == "gdb exited early; it was allowed 96 MB of memory"


def test_an_answer_that_cannot_be_parsed_is_not_logged(tmp_path, caplog):
    caplog.set_level("DEBUG", "padbpy")
    with contextlib.closing(start(tmp_path, UNPARSABLE)) as gdb:
        assert gdb.ask_all(["-stack-list-variables"]) == [{}]
    assert "ValueError" in caplog.text
    assert "hunter2" not in caplog.text
