"""What is said of a gdb that has gone."""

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
