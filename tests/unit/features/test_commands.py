"""Telling a script's line, and showing commands."""

import shutil
import struct
import subprocess
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.agent.commands import shells
from padbpy.agent.commands.listing import Lines
from padbpy.agent.commands.syntax import parse
from padbpy.collect.discover import Discovery
from padbpy.config.settings import Settings
from padbpy.features import current_command
from padbpy.features.current_command import look, reconciled
from padbpy.model.commands import Command, Descendant
from padbpy.model.job import Job
from padbpy.model.snapshot import Snapshot
from padbpy.protocol.whole_job import NodeCommands

JOB = Job("7", "slurm", "running", "ada", ("v5",))


def line_of(text, argv="run 1", awaited=True):
    """A § marks how far bash has read. With none, the shell gives no offset."""
    offset = len(text.partition("§")[0].encode()) if "§" in text else None
    lines = Lines(text.replace("§", "").encode(), offset, lambda word: word == "./wrapper")
    return lines.origin(argv.split(), awaited=awaited).line


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("run 1\nrun 1\n§run 1\n", 2),
        ("# é\n. env.sh\n\n$PROGRAM\n§run 1\n", 4),
        ("a &\nwait\n./wrapper\n§b\n", 3),
        ("prepare\nA=1 run \\\n  1 >out 2>&1\n", 2),
        ("cat <<E\nrun 1\nE\n# run 1\necho 'x\nrun 1'\nrun 1\n", 7),
        ("case $1 in\n a|b) run 2;;\n (*) run 1\nesac\n§", 3),
        ("if [[ a < b && (c) ]]; then\n run 2\nelse\n time run 1\nfi\n§", 4),
        ("for ((i=0; i<2; i++)); do\n a=(1 2); ((i<<1))\n nice -n 5 run $i\n b\ndone\n§", 3),
        ("for i do\n run $i\ndone\n", 2),
        ("f() { run 1; }\nfunction g {\n run 1\n}\ng\n§", 3),
        ('a\nx="`run 1`"\nb ${y:-$(c)}\n', 2),
        ("trap 'rm -f x' EXIT\nrun 1\n§", 2),
        # Two lines could have started it.
        ("while :; do\n run 1\n run 1\ndone\n§", None),
        ("for i in 1; do\n run $i\n run 1\ndone\n§", None),
        ("run 1 &\nwait\nrun 1\n§", None),
        ("a > >(run 1)\nwait\nrun 1\n§", None),
        ("f() { run 1; }\nf &\nwait\nrun 1\n§", None),
        (". jobs.sh\nwait\nrun 1\n§", None),
        ("trap 'run 1' EXIT\nlast\n§", None),
        ("trap 'run 1' EXIT\nrun 1\n§", None),
        ("$PROGRAM\nrun 1\n", None),
        ("./wrapper\nrun 1\n", None),
        ("env A=1 ./wrapper\nrun 1\n", None),
        ("sh other.sh\nrun 1\n", None),
        ("container exec run 1\nrun 1\n", None),
        ("cat <<E\n$(run 1)\nE\nrun 1\n", None),
        ("container\n./wrapper\n", None),
        ("alias a='run 1'\na\nrun 1\n", None),
        ("if (1) then\n run 1\nendif\n", None),
    ],
)
def test_the_line_is_given_only_where_certain(text, line):
    assert line_of(text) == line


@pytest.mark.parametrize(
    "text",
    ["run 1 | cat \\\n -n", "run 1 | \\\n cat", "run 1 | grep 'a\nb'", "run 1 # \\", "run 1; # \\"],
)
def test_a_continued_line_is_whole(text):
    lines = Lines(f"{text}\nother\n".encode(), None, lambda _: False)
    assert lines.origin(["run", "1"], awaited=True).text == text


def test_an_older_child_may_be_from_the_background():
    text = "other &\nrun 1 &\n./wrapper\n§:\n"
    assert line_of(text, awaited=False) is None
    assert line_of(text.replace("./wrapper", "last"), awaited=False) == 2


KEYWORDS = "if then fi for in do done case esac ;; { } ( ) (( )) [[ ]] f() run 1 trap exec"
SIGNS = "$( ${ ` ' \" \\ << <<- E < <( > & && | ; # = a= $' ! time function"
TOKENS = [*KEYWORDS.split(), *SIGNS.split(), " ", " ", "\n", "\n", "\0", "\udcff"]


@given(st.lists(st.sampled_from(TOKENS), max_size=25).map("".join), st.integers(0, 60))
def test_any_text_is_read_or_refused(text, offset):
    lines = Lines(text.encode("utf-8", "surrogateescape"), offset, lambda _: False)
    line = lines.origin(["run", "1"], awaited=True).line
    assert line is None or 1 <= line <= text.count("\n") + 1


def test_deep_nesting_is_refused():
    assert parse("$(" * 5000) is None


def test_a_session_id_is_four_bytes_and_the_job_id_is_whole(tmp_path):
    folder = tmp_path / "mom_priv" / "jobs"
    (folder / "pro.TK").mkdir(parents=True)
    (folder / "cut.TK").write_bytes(bytes(1136) + b"88.head")
    for job, session in ((b"188.head", 5), (b"88.head", 70211)):
        data = bytes(1136) + job.ljust(1064, b"\0") + struct.pack("=i", session) + bytes(68)
        (folder / f"{job.decode()}.TK").write_bytes(data)
    assert shells.torque_session(r"88\.head", ["/absent", str(tmp_path)]) == 70211
    assert shells.torque_session(r"8\.head", [str(tmp_path)]) is None


def test_quoting_survives_bash():
    argv = ["a b", "", "it's", "x\n'\\y", "\udcffa", "é", "\x1b[0m", "$HOME", "*", "\u202e"]
    script = f"printf '%s\\0' {current_command.quoted(argv)}".encode()
    printed = subprocess.check_output([shutil.which("bash"), "-c", script], timeout=60)
    assert printed.decode("utf-8", "surrogateescape").split("\0")[:-1] == argv


@pytest.mark.parametrize(("up", "down", "commands"), [("v5", "v6", ()), ("v6", "v5", None)])
def test_only_the_scripts_host_is_needed(up, down, commands):
    fleet = mock.Mock(machines={up: "machine"}, failures={down: "timed out"}, tried=(up, down))
    fleet.ask = lambda request, _: {up: NodeCommands(() if request.scriptless else commands)}
    job = Job("7", "slurm", "running", None, ("v5", "v6"))
    seen = look(fleet, Discovery(job, {}, []), Settings())
    assert seen.commands == commands
    assert [one.host for one in seen.missing] == [down]


def shown(commands):
    return list(current_command.lines(Snapshot(JOB, collected=("commands",), commands=commands)))


SRUN = Command("v5", 5, "srun", ("srun", "a"), "S", 10, None, None, None, None, False, ())


def test_sruns_helper_is_not_shown():
    tree = (Descendant(6, 5, "srun", SRUN.argv, "S", 1),)
    assert shown((replace(SRUN, descendants=tree),)) == shown((SRUN,))


@pytest.mark.parametrize(("told", "elapsed", "notes"), [(12, 12, 0), (9, 10, 0), (3, 3, 1)])
def test_a_process_is_older_than_its_job_only_with_a_reason(told, elapsed, notes):
    seen = reconciled(Snapshot(replace(JOB, elapsed_seconds=told), commands=(SRUN,)))
    assert (seen.job.elapsed_seconds, len(seen.notes)) == (elapsed, notes)


def test_unknown_is_not_empty():
    assert "unknown" in shown(None)[1]
    assert "no command" in shown(())[1]


@pytest.mark.parametrize("count", [1, 4, 500])
def test_a_large_answer_fits_a_screen(count):
    tree = tuple(Descendant(n + 1000, n + 999, "a", ("a", str(n)), "S", 1) for n in range(3000))
    place = ("S", 1, "/home", "job.sh", 2, "run $i", True, tree)
    found = tuple(Command("v5", 999, "run", ("run", str(n)), *place) for n in range(count))
    assert len(shown(found)) < 50


TEXT = st.text(st.characters(), max_size=4)
ARGV = st.none() | st.lists(TEXT, max_size=2).map(tuple)
PID = st.integers(-1, 3)
TREE = st.lists(st.builds(Descendant, PID, PID, TEXT, ARGV, TEXT, st.integers()), max_size=4)
MAYBE = [st.none() | one for one in (TEXT, TEXT, st.integers(), TEXT, st.booleans())]
COMMAND = st.builds(
    Command, TEXT, PID, TEXT, ARGV, TEXT, st.integers(), *MAYBE, TREE.map(tuple), st.none() | PID
)


@given(st.lists(COMMAND, max_size=6).map(tuple))
def test_any_commands_can_be_shown(commands):
    assert shown(commands)
