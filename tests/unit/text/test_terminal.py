"""Wrapping, locales, closed streams and the line of progress."""

import io
import os
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.config.settings import Settings
from padbpy.launch import progress
from padbpy.model.stack import Frame
from padbpy.report.padb import stacks
from padbpy.text import terminal
from padbpy.text.layout import line_spans
from tests.support.command import Result, padbpy_argv
from tests.support.screen import shown


def wrapped(text, columns):
    return [" " * indent + text[start:end] for indent, start, end in line_spans(text, columns)]


def writing(lines):
    code = f"import sys; from padbpy.text.terminal import *; write({lines}, sys.stdout)"
    return [sys.executable, "-c", code]


@given(st.text("ab -,`界", max_size=80), st.integers(1, 40))
def test_wrapping_loses_no_word(text, columns):
    assert " ".join(wrapped(text, columns)).split() == text.split()


def test_wrapping_hangs_and_counts_cells():
    assert wrapped("  one two three four", 12) == ["  one two", "    three", "    four"]
    assert wrapped("界界界 界界界", 10) == ["界界界", "    界界界"]


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("Try {}, or see --help", "padbpy --full-report JOBID"),
        ("Write {}", "padbpy --run -- mpirun -n 4 ./solver"),
        ("Check that {} works here", "`scontrol show job 12`"),
        ("To look closer: {}", "ssh -t v5 'sg chem -c \"gdb -p 12\"'"),
    ],
)
def test_commands_stay_whole(text, command):
    assert any(command in line for line in wrapped(text.format(command), 20))


@given(st.lists(st.text(max_size=10), max_size=5))
def test_a_pipe_gets_each_line_escaped_and_nothing_else(lines):
    stream = io.TextIOWrapper(io.BytesIO(), "utf-8")
    terminal.write([terminal.Prose((line, "red")) for line in lines], stream)
    expected = "".join(terminal.printable(line) + "\n" for line in lines)
    assert stream.buffer.getvalue().decode() == expected


def test_escapes_within_coloured_lines():
    raw = shown(writing(r"[Prose(('a\033[2J', 'red')), OwnFrame('3:f\r')]")).raw
    assert raw == "\033[31ma\\x1b[2J\033[0m\n3:\033[1;36mf\\r\033[0m\n"


@pytest.mark.parametrize("environ", [{"NO_COLOR": "1"}, {"TERM": "dumb"}, {"TERM": ""}], ids=str)
def test_no_colour(environ):
    assert shown(writing("[Styled(('a', 'red'))]"), **environ).raw == "a\n"


def test_rich_is_not_imported_without_a_terminal():
    argv = writing("[Prose(('a', 'red'))]")
    argv[-1] += "; import padbpy.cli.main; assert 'rich' not in sys.modules"
    Result.of(argv).expect()


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, "├─ é\n"),
        ({"LANG": "C", "LC_CTYPE": "C.UTF-8"}, "├─ é\n"),
        ({"LC_ALL": "C"}, "+- \\xe9\n"),
        ({"LANG": "C"}, "+- \\xe9\n"),
        ({"LC_CTYPE": "POSIX"}, "+- \\xe9\n"),
        ({"LC_ALL": "C", "PYTHONUTF8": "0"}, "+- \\xe9\n"),
    ],
    ids=str,
)
def test_locales(environ, expected):
    assert shown(writing(ascii(["├─ é"])), **environ).raw == expected


@pytest.mark.parametrize(
    ("frame", "own"),
    [
        (Frame("step", "a.c", 3, "solver"), True),
        (Frame("step", None, None, "solver"), True),
        (Frame("step", "a.c", 3, "libmine.so"), True),
        (Frame("H5Dwrite", None, None, "libhdf5.so.103"), False),
        (Frame("poll", "poll.c", 29, "libc.so.6"), False),
        (Frame("PMPI_Recv", "recv.c", 9, "solver"), False),
        (Frame(None, None, None, None), False),
    ],
)
def test_whose_frame(frame, own):
    assert isinstance(stacks.marked(frame, ""), terminal.OwnFrame) == own


def test_an_error_wraps():
    lines = shown(padbpy_argv("--run"), status=2, columns=30).text.splitlines()
    assert lines[:2] == ["padbpy: --run needs a command,", "    after --"]
    assert lines[-1] == "    padbpy --run -- mpirun -n 4 ./solver"


def redirected(redirection, *flags, **options):
    """With stdout buffered, as it is for users."""
    environ = {name: text for name, text in os.environ.items() if name != "PYTHONUNBUFFERED"}
    argv = ["sh", "-c", f'exec "$@" {redirection}', "sh", *padbpy_argv(*flags)]
    options = {"stdout": subprocess.PIPE, **options}
    return subprocess.run(
        argv, env=environ, stderr=subprocess.PIPE, text=True, timeout=120, **options
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--help"],
        ["--show-jobs", "--json"],
        *(pytest.param([flag], marks=pytest.mark.wide) for flag in ("-V", "-Ohelp", "--man-page")),
    ],
    ids=" ".join,
)
def test_stdout_that_takes_nothing(flags):
    unread, pipe = os.pipe()
    os.close(unread)
    done = redirected("", *flags, stdout=pipe)
    os.close(pipe)
    assert (done.returncode, done.stderr) == (141, "")
    for redirection, why in ((">/dev/full", "No space left on device"), (">&-", "it is closed")):
        done = redirected(redirection, *flags)
        assert done.returncode == 1
        assert done.stderr.splitlines()[:-1] == [f"padbpy: cannot write to standard output: {why}"]


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_stderr_that_takes_nothing(redirection):
    done = redirected(redirection, "-Oedb=1", "-Ohelp")  # which warns
    assert done.returncode == 0
    assert "fanout" in done.stdout
    assert redirected(redirection, "--nonsense").returncode == 2


@pytest.fixture
def drawn():
    lines = type("Lines", (list,), {"width": 77})()
    progress.show_on(progress.Display(lines.append, lambda: lines.width))
    yield lines
    progress.show_on(None)


def test_progress_is_off_unless_turned_on():
    assert progress.Progress("Survey", ["a"], Settings()).update(time.monotonic() + 9) == float(
        "inf"
    )


def test_progress_waits_until_noticeable_and_redraws_seldom(drawn):
    before = time.monotonic()
    round_ = progress.Progress("Survey", ["v5", "v6"], Settings())
    due = round_.update(before)
    assert drawn == []
    for _ in range(100):
        round_.update(due)
    round_.close()
    assert drawn == ["Finding ranks (0 s): 0 of 2 nodes answered; waiting for v[5-6]", ""]


@pytest.mark.parametrize("width", [25, 50, 77, 200])
def test_progress_fits_at_any_size(drawn, width):
    drawn.width = width
    hosts = dict.fromkeys(f"n{number}" for number in range(0, 20_000, 2))
    progress.Progress("Survey", hosts, Settings()).update(time.monotonic() + 1)
    assert len(drawn[0]) <= width
    assert "0 of 10,000" in drawn[0]
    assert drawn[0].endswith("more" if width > 25 else "answered")
