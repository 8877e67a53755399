"""padb's spellings, settings and layouts, and its saved text."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from padbpy.cli import modes, rank_text
from padbpy.cli.parser import parse
from padbpy.config.load import load_settings
from padbpy.config.settings import Settings
from padbpy.errors import UsageError
from padbpy.model.job import Job, Missing
from padbpy.model.queues import Communicator, Message, Queues
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread, Variable
from padbpy.report.padb import lay_out, stacks
from padbpy.report.padb.queues import heading, per_rank
from tests.support import SAMPLES
from tests.support.command import padbpy, padbpy_argv

JOB = Job("1", "slurm", "running", None, ())
RULE = "-" * 16
SAVED = "1:a\r\n0:a\nnoise\n0:b\x1b\n1:c\n2:a\n2:c"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("-axt", "--all --stack-trace --tree"),
        ("-xcr2 -Oa=b 7", "-x -c --rank=2 --config-option a=b 7"),
        ("--full-report=7", "--full-report 7"),
        ("--full=7", "--full-report 7"),
        ("--PROC_SUM --proc-f=a_B", "--proc-summary --proc-format a_B"),
        ("--stack-trace --compress-l", "-xC"),
        ("--file f", "-i f"),
        ("--message-queue", "-Q"),
        ("--nostrip-below-main --nostrip-a", "--no-strip-below-main --no-strip-above-wait"),
        ("--verb --verbose", "-vv"),
    ],
)
def test_spellings(written, meant):
    assert parse(written.split()) == parse(meant.split())


def test_flags_that_are_settings_win():
    flags = "--strip-below-main -Ostrip-below-main=no --no-strip-above-wait --kill --signal=usr1"
    found, _ = load_settings(parse(flags.split()).overrides, norc=True, environ={})
    assert (found.strip_below_main, found.strip_above_wait, found.signal) == (True, False, "USR1")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        *[(flag, "Quadrics") for flag in ("-s", "-ag", "-D", "--local-stats", "--dflag=1")],
        ("--proc 1", "ambiguous"),
        ("--ki 1", "not taken for --kill"),
        ("--dem", "unrecognized"),
        ("--kill --watch 1", "cannot be used with --watch"),
        ("--signal=KILL -x 1", "is for --kill"),
        ("--core=c", "is for --core-stack"),
        ("-xct 1", "cannot be used together"),
    ],
)
def test_refusals(flags, expected):
    with pytest.raises(UsageError, match=expected):
        modes.choose(parse(flags.split()))


@given(st.lists(st.text("-=_acikoprstx1", max_size=8), max_size=4))
def test_any_words_are_read_or_refused(words):
    try:
        assert "kill" not in parse(words).given
    except UsageError as error:
        assert error.remedy


def test_no_secret_file_is_made(tmp_path):
    assert "No secret" in padbpy("--create-secret-file", environ={"HOME": str(tmp_path)}).out
    assert not list(tmp_path.iterdir())
    assert "tree-indent = 1" in padbpy("-Ohelp=1").out


def test_a_file_of_padb_s_loads(tmp_path):
    warned = ["rmgr = rms", "interval = 0", "pbs_server = a,b", "backend_debugger = idb", "dflag=1"]
    taken = ["max-distinct-values=0", "nprocs-output=0", "signal=NUM34", "command = echo 'a b'"]
    (tmp_path / "conf").write_text("\n".join([*warned, *taken, 'column-separator = " | "']))
    found, warnings = load_settings([], config_file=str(tmp_path / "conf"), norc=True, environ={})
    assert [text.endswith("no effect in padbpy") for text in warnings] == [True] * len(warned)
    assert found == Settings(
        max_distinct_values=0, signal="NUM34", command="echo 'a b'", column_seperator=" | "
    )


def test_saved_text(tmp_path):
    def shown(*flags):
        argv = padbpy_argv("-i", "-", *flags)
        done = subprocess.run(argv, input=SAVED, capture_output=True, text=True, check=True)
        assert "left out 1 line with no rank, from line 3" in done.stderr
        return done.stdout.splitlines()

    assert shown("-c") == [RULE, "[0]", RULE, "a", "b\\x1b", RULE, "[1-2]", RULE, "a", "c"]
    assert shown("-C", "-r1") == [RULE, "1", RULE, "a", "c"]
    assert shown("--json", "-r2")[0].endswith('[{"rank": 2, "lines": ["a", "c"]}]}')
    assert "is empty" in padbpy("-i", "-", status=1).err
    assert "cannot read" in padbpy("-i", tmp_path, status=1).err
    assert "--kill" in padbpy("-i", "-", "--kill", status=2).err


def test_saved_jobs_stay_apart():
    text = "".join(f"\nCollecting information for job '{job}'\n\n0:{job}\n" for job in "ab")
    assert [job.ranks for job in rank_text.parse_text(text)[0]] == [{0: ["a"]}, {0: ["b"]}]


PROMPTS = [
    "[me@login1 ~]$",
    "[root@login1 my run]#",
    "$",
    "%",
    "me@host:~>",
    "me@host:~/my run$",
    "me@laptop run %",
    "login1%",
    "bash-5.2$",
    "(base) [me@login1 ~]$",
    "(venv) (base) me@host:~/run (main) $",
    "[12:30:01] me@host:~$",
    "12:30:01 me@host:~$",
    "~/run \u276f",
    "\x1b]0;me@host\x07\x1b[01;32mme@host\x1b[00m:~$",
]


@pytest.mark.parametrize("prompt", PROMPTS)
@pytest.mark.parametrize("margin", ["", "    "])
def test_prompts_are_no_part_of_pasted_text(prompt, margin):
    lines = [f"{prompt} padbpy -x 88", "0:main() at a.c:3", "1:me@host > b", f"{prompt} "]
    text = "\n".join(margin + line for line in lines)
    ranks = {0: ["main() at a.c:3"], 1: ["me@host > b"]}
    assert rank_text.parse_text(text) == ([rank_text.SavedJob(None, ranks)], [])


def test_a_pasted_snapshot_opens(tmp_path):
    saved = SAMPLES / "snapshots/v1-full-report.json"
    (tmp_path / "pasted").write_text(f"[me@login1 ~]$ cat a\n{saved.read_text()}[me@login1 ~]$ ")
    assert padbpy("-i", tmp_path / "pasted").out == padbpy("-i", saved).out


def test_each_pasted_run_is_shown_by_itself(tmp_path):
    first, second = "[me@login1 ~]$ padbpy -x 88", "[me@login1 ~]$ padbpy -x 89"
    (tmp_path / "pasted").write_text(f"{first}\n0:a\n{second}\n0:b\n[me@login1 ~]$")
    result = padbpy("-i", tmp_path / "pasted", "--json")
    shown = [(one["heading"], one["ranks"][0]["lines"]) for one in result.documents]
    assert (shown, result.err) == ([(first, ["a"]), (second, ["b"])], "")


LINES = st.lists(st.text("0: a()t\x0c", max_size=8), min_size=1, max_size=4)


@given(st.dictionaries(st.integers(0, 99), LINES, min_size=1))
def test_saved_text_reads_back(ranks):
    (job,), strays = rank_text.parse_text("\n".join(lay_out(ranks.items(), "prefix")))
    assert (job.ranks, strays) == (ranks, [])
    assert list(rank_text.as_tree(job.ranks, Settings()))
    assert all(rank_text.stripped(lines, Settings()) == lines for lines in ranks.values())


def rank(number, inner, value=None):
    held = value and (Variable("n", "int", value),)
    frames = (Frame(inner, None, None, None), Frame("main", "a.c", 3, "a", locals=held))
    return Rank(number, "v5", 1, None, threads=(Thread(1, frames),))


def test_the_tree_counts_missing_ranks():
    ranks = (rank(0, "f"), rank(1, "g"), rank(2, "f"), rank(4, "f"))
    snapshot = Snapshot(JOB, table=RankTable.of(ranks), missing=(Missing("v6", (3, 5), "down"),))
    shown = list(stacks.as_tree(snapshot, Settings(rankspec_length=2)))
    assert [line for line in shown if not line.endswith(f" {RULE}-")] == [
        "Stack trace(s) for thread: 1",
        "  1: Branch 1 of 1, 4 processes, 66.7% of total [0-2,4]",
        "  1: main() at a.c:3",
        "  2:  Branch 1 of 2, 3 processes, 50% of total [0,2...]",
        "  2:  f() at ?:?",
        "  2:  Branch 2 of 2, 1 process, 16.7% of total [1]",
        "  2:  g() at ?:?",
    ]


def test_distinct_values():
    snapshot = Snapshot(JOB, table=RankTable.of(rank(n, "f", str(n % 2)) for n in range(3)))

    def shown(most):
        settings = Settings(stack_shows_locals=True, max_distinct_values=most)
        return [line[11:] for line in stacks.as_tree(snapshot, settings)][5:]

    assert shown(2)[:4] == ["locals", "  int n:", "      '0' [0,2]", "      '1' [1]"]
    assert shown(1)[1] == "  int n: more than 1 distinct values"


def test_the_ruler():
    snapshot = Snapshot(JOB, table=RankTable.of(rank(n, "f") for n in range(22)))
    assert heading(snapshot)[-1] == "0....5....1....5....2."


def test_queue_records_say_what_is_unknown():
    rows = Communicator("rows", 12, 100, 0, "200-298,7")
    messages = (Message("rows", 7, "any", None, 12), Message(None, None, None, 4))
    queues = Queues((rows,), messages, (), None)
    shown = per_rank(Rank(0, "v5", 1, None, queues=queues))
    assert shown[3:5] == ["comm0: id: '0xc'", "comm0: Ranks: local [0-99] global [200-298,7]"]
    assert shown[6:9] == [
        "msg0: Rank local 99 global 7",
        "msg0: Size desired ??",
        "msg0: tag_wild 1",
    ]
    assert "msg0: Rank local ?? global ??" in shown and shown[-1] == "unexpected messages unknown"
