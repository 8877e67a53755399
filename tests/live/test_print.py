"""--print on real programs in C, C++, Fortran and Python."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from padbpy.cli.parser import parse
from padbpy.collect.session import Session
from padbpy.errors import PadbError
from padbpy.features.values import PRINT
from padbpy.managers import Managers
from tests.live.test_python_objects import BUILDS
from tests.support import PROGRAMS, require_command
from tests.support.command import Result, only_rank, padbpy, padbpy_argv
from tests.support.installs import from_conda_forge
from tests.support.jobs import OPEN_MPI, build, mpi_job, require_root, running
from tests.support.subjects import NOBODY, await_sleep, without_perf

wide = pytest.mark.wide
TOKEN = "Zq81xPw7LmQ"
ENVIRON = {"PLAIN": "some-plain-value", "API_TOKEN": TOKEN}
READY = 'printf("ready 0 %d\\n", getpid()); fflush(stdout);'
HEAD = "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n"


@contextlib.contextmanager
def asleep(*command, ranks=None, **popen):
    launcher = [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, "-n", ranks] if ranks else []
    with running([*launcher, *command], ranks or 1, ENVIRON, **popen) as job:
        for pid in job.pids.values():
            await_sleep(pid)
        yield job


@pytest.fixture(scope="module")
def job():
    with asleep(build("print_values.c"), ranks=4) as job:
        yield job


def check(pid, table, *flags):
    """Each expression's value in one process; or after `!`, a part of why it has none."""
    request = parse(["--norc", "--config-file", os.devnull, "-Ormgr=local", *flags, str(pid)])
    manager, job, settings = Managers(request.settings).find(str(pid))
    found = {}
    with Session(job, manager, settings) as session:
        for expression, expected in table.items():
            try:
                (seen,) = PRINT.look(session, PRINT.collects(request._replace(print=expression)))
                said = [value.text for value in seen.printed.values]
                (text,) = said or [f"!{gap.reason}; {gap.remedy}" for gap in seen.missing]
            except PadbError as error:
                text = f"!{error.message}; {error.remedy}"
            matches = expected[0] == text[0] == "!" and expected[1:] in text
            found[expression] = expected if matches else text
    assert found == table


def compiled(folder, *arguments, compiler="gcc", **sources):
    """Each keyword names a C file."""
    for name, text in sources.items():
        (folder / f"{name}.c").write_text(HEAD + text)
    files = [f"{name}.c" for name in sources]
    subprocess.run([require_command(compiler), *files, *arguments], cwd=folder, check=True)
    return folder / "a.out"


def test_like_values_are_merged_and_saved(job, tmp_path):
    live = padbpy("--print", "n", "--save", tmp_path / "n.json", job.id)
    assert live.out == "[0,2-3] 20\n[1] 240\n"
    assert live.err == "Note: it was found in solve on ranks [0,2-3]; in refine on rank 1.\n"
    assert padbpy("-i", tmp_path / "n.json") == live


def test_python():
    with asleep(sys.executable, PROGRAMS / "print_values.py") as job:
        rank = only_rank(job.id, "--print", "losses[-1] * options.inner.depth", "-Ogdb=/none")
    assert (rank["value"], rank["scope"], rank["reason"]) == ("0.5", "train", None)


@wide
def test_ranks_that_lack_the_name(job):
    ranks = padbpy("--print", "only_here", "--json", "-r", "0-1", job.id, status=3).document[
        "ranks"
    ]
    assert [rank["value"] for rank in ranks] == [None, "9"]
    assert "no variable named only_here" in ranks[0]["reason"] and "threads" not in ranks[0]


@wide
def test_errors_have_a_remedy_and_a_status(job):
    assert "Check its spelling" in padbpy("--print", "nowhere", job.id, status=1).err
    assert "calls no function" in padbpy("--print", "ready(1)", job.id, status=2).err
    assert "no member named nz" in padbpy("--print", "grid.nz", job.id, status=2).err


@wide
def test_addresses_do_not_keep_ranks_apart(job):
    assert padbpy("--print", "grid", job.id).out == "[0-3] {nx = 64, ny = 32, cells = 0x...}\n"


@wide
def test_a_name_that_was_passed_over_is_pointed_out(job):
    result = padbpy("--print", "i + rank", "-r", "2", job.id)
    assert result.out == "[2] 3\n" and "write solve::i" in result.err


@wide
def test_redaction(job, tmp_path):
    result = padbpy("--print", "label", "-Oredact=yes", "--save", tmp_path / "a.json", job.id)
    assert result.out == "[0-3] <redacted>\n" and "halo" not in (tmp_path / "a.json").read_text()


C = {
    "n*2": "480",
    "grid.nx": "64",
    "p->next->id": "1",
    "a[i + 1]": "30",
    "a[6]": "!no such element",
    "a[-1]": "!no such element",
    "(a + 2)[-1]": "10",
    "plane[1][400]": "!no such element",
    "plane": "{{0 <repeats 400 times>}, ...}",
    "*a@4": "{0, 10, 20, 30}",
    "(double) n / 32": "7.5",
    "rank + n": "241",
    "main::i": "1",
    "shadowed": "2",
    "::shadowed": "1",
    "hidden + total": "18",
    "phase == SOLVE ? phase : 9": "SOLVE",
    "helper": "5",
    "deep[150000]": "150000",
    "label": '"halo"',
    "wild": "0xdeadbeef000 <unmapped>",
    "password": '"<masked>"',
    "password + 2": '"<masked>"',
    "password[0]": "<masked>",
    "copy": '"<masked>"',
    "inherited": "<environment>",
    "*inherited@4": "<environment>",
    "p->next->next->id": "!in solve, it follows a null pointer",
    "own": "!thread-local",
    "solve": "!no variable named solve",
    "(ready) 1": "!syntax error",
    "n /= 2": "!would change the rank",
}


@wide
def test_c(job):
    check(job.pids[1], C)
    start = only_rank(job.pids[1], "--print", "field")["value"]
    assert start.startswith("{1, 3, 5, ") and start.endswith("...}") and len(start) < 1100


@wide
@pytest.mark.parametrize("way", ["newest gdb", "gdb's unwinder"])
def test_other_ways_to_read_c(job, way):
    flag = "-Ounwinder=gdb"
    if way == "newest gdb":
        flag = f"-Ogdb={from_conda_forge('gdb')}/bin/gdb"
    names = ("n*2", "rank + n", "hidden + total", "helper", "inherited", "solve")
    check(job.pids[1], {name: C[name] for name in names}, flag)


@wide
def test_cxx():
    table = {
        "steps + turn": "44",
        "inherited": "6",
        "sizes": "std::vector of length 3, capacity 3 = {3, 4, 5}",
        "sizes[1] * sizes.size()": "12",
        "sizes[3]": "!no such element",
        "name": '"cg"',
        "password": '"<masked>"',
        "mesh->cells": "8",
        "coarse": "{cells = 8}",
        "gravity": "9.5",
        "io::limit": "2",
        "limit": "!io::limit and physics::limit",
        "unnamed": "4",
        "Solver::instances": "1",
        "table[1]": "!calls no function",
        "this->restart()": "!calls no function",
        "solver.steps": "41",
    }
    with asleep(build("print_values.cpp")) as job:
        check(job.id, table)


@wide
@pytest.mark.parametrize("gdb", ["ours", "newest"])
def test_fortran(gdb):
    table = {
        "rank * SIZE": "12",
        "U(2,3)": "23",
        "u(:, j)": "(12, 22, 32)",
        "u(9,9)": "!no such element",
        "n + rank": "23",
        "T%Field": "5",
        "t%size": "6",
        "t%label": "'north'",
        "self%id + self%cells(2)": "10",
        "nsteps + shape": "52",
        "far": "77",
        "unused::far": "77",
        "shared": "13",
        "link + 1": "22",
        "title": "'heat'",
        "password(1:9)": "'<masked>'",
        ".not. done .and. n > 3": ".TRUE.",
        "size(big)": "1000000",
        "big(0, 7)": "1.5",
        "allocated(never)": ".FALSE.",
        "sum(u)": "!no array is named sum",
    }
    flags = [f"-Ogdb={from_conda_forge('gdb')}/bin/gdb"] if gdb == "newest" else []
    with asleep(build("print_values.f90")) as job:
        check(job.id, table, *flags)


@wide
@pytest.mark.parametrize("version", ["ours", *BUILDS])
def test_each_python(version):
    table = {
        "step": "41",
        "train::step": "0",
        "shadowed": "'local'",
        "late": "!late has not been set yet",
        "EPOCHS * closed // 4": "4",
        "helper": "5",
        "point": "Point(x=1, y=2)",
        "(options.kind, options.inner.depth, point.y)": "('sgd', 4, 2)",
        "options": (
            "Options(betas=(0.9, 0.99), inner=<Slotted>, password='<masked>', "
            "rate=0.5, resume=None)"
        ),
        "options.__seen": "6",
        "phase": "Phase.SOLVE",
        "options.inner.unset": "!has not been set",
        "options.touched": "!is a property",
        "options.lazy": "!is a property",
        "options.password": "'<masked>'",
        "losses[:2]": "[0.5, 0.25]",
        "table[1, 2][0] < len(many) and table[7]": "'seven'",
        "table['api_key']": "'<masked>'",
        "table['none']": "!no such key",
        "'lr' in table and nothing is None": "True",
        "own['a']": "!__getitem__ of its own",
        "inherited": "<environment>",
        "everything['PATH']": "<environment>",
        "9**9**9": "!too large",
        "options->rate": "!not a Python expression",
    }
    if version in ("python=3.6", "python=3.7"):  # where a named tuple's fields are properties
        table["(options.kind, options.inner.depth, point.y)"] = "!is a property"
    python = sys.executable if version == "ours" else from_conda_forge(version) / "bin" / "python"
    with asleep(python, PROGRAMS / "print_values.py") as job:
        check(job.id, table)


@wide
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_optimised_out_variable_still_hides_the_others(compiler, tmp_path):
    source = f"""int n = 1; volatile int seed = 6;
        static inline void doze(int turn) {{ {READY} getchar(); seed = turn; }}
        __attribute__((noinline)) void inner(void) {{
            int n = seed, kept = seed + 1; srand(n); doze(kept * 2); seed = kept; }}
        int main(void) {{ volatile int n = 2; inner(); return n; }}"""
    table = {"n": "!optimised out", "n + 1": "!optimised out", "main::n": "2", "kept + turn": "21"}
    with asleep(compiled(tmp_path, "-g", "-O2", compiler=compiler, main=source)) as job:
        check(job.id, table)


@wide
def test_a_program_without_debug_information():
    with asleep(build("print_values.c", flags=())) as job:
        check(job.id, {"n": "!with -g", "total": "!with -g", "(int) total": "7"})


@wide
def test_statics_and_the_users_libraries(tmp_path):
    compiled(tmp_path, "-g", "-shared", "-fPIC", "-olibmine.so", mine="int copied = 1, far = 5;")
    program = compiled(
        tmp_path,
        *("-g", "-L.", "-lmine", f"-Wl,-rpath,{tmp_path}"),
        one="static int level = 1, twice = 1; void one(void) { static int calls = 8; }",
        two="static int twice = 2;",
        main=f"static int level = 3; extern int copied; int main() {{ copied++; {READY} pause();}}",
    )
    table = {"level": "3", "'one.c'::level": "1", "twice": "!'one.c'::twice and 'two.c'::twice"}
    with asleep(program) as job:
        check(job.id, {**table, "one::calls": "8", "far": "5", "copied": "2"})


@wide
@pytest.mark.parametrize("way", ["usual", "no-pie", "newest gdb"])
def test_one_gdb_serves_ranks_at_different_addresses(way, tmp_path):
    ready = READY.replace('0 %d\\n",', '%d %d\\n", number,')
    library = f"""int copied; static int mine;
        void doze(int number) {{ mine = 100 * number; {ready} pause(); }}"""
    compiled(tmp_path, "-g", "-shared", "-fPIC", "-olibmine.so", mine=library)
    source = """extern int copied; int total; const int scale[] = {1, 2}; void doze(int);
        int main() { int rank = atoi(getenv("OMPI_COMM_WORLD_RANK"));
        total = 10 * rank; copied = 1000 * rank; doze(rank); }"""
    flags = ["-g", "-L.", "-lmine", f"-Wl,-rpath,{tmp_path}", *["-no-pie"] * (way == "no-pie")]
    gdb = [f"-Ogdb={from_conda_forge('gdb')}/bin/gdb"] if way == "newest gdb" else []
    with asleep(compiled(tmp_path, *flags, main=source), ranks=10) as job:
        shown = padbpy("--print", "rank + total + mine + copied + scale[1]", *gdb, job.id).out
    assert shown == "".join(f"[{rank}] {1111 * rank + 2}\n" for rank in range(10))


@wide
def test_a_librarys_variables_are_passed_over(tmp_path):
    library = f"int count = -1; void solve(void) {{ int rank = -1, size = -1; {READY} pause(); }}"
    compiled(tmp_path, "-g", "-shared", "-fPIC", "-olibpetsc.so", library=library)
    source = "static int count = 12; void solve(void); int main() { int rank = 3; solve(); }"
    program = compiled(tmp_path, "-g", "-L.", "-lpetsc", f"-Wl,-rpath,{tmp_path}", main=source)
    with asleep(program) as job:
        check(job.id, {"rank": "3", "count": "12", "size": "!no variable named size"})


@wide
def test_a_script_and_its_own_c_code(tmp_path):
    source = f"int calls = 2; void doze(int step) {{ {READY} pause(); }}"
    compiled(tmp_path, "-g", "-shared", "-fPIC", "-omine.so", mine=source)
    (tmp_path / "settings.py").write_text("RATE = 0.5")
    (tmp_path / "main.py").write_text(
        "import ctypes, settings\ndef f(step, epoch): ctypes.CDLL('./mine.so').doze(7)\nf(41, 3)"
    )
    with asleep(sys.executable, "main.py", cwd=tmp_path) as job:
        table = {"step": "7", "f::step": "41", "epoch": "3", "calls": "2", "RATE": "0.5"}
        check(job.id, {**table, "nowhere": "!no variable named nowhere"})


@wide
def test_an_installed_extensions_variables_are_passed_over(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    source = f"void doze(int step) {{ {READY} pause(); }}"
    compiled(tmp_path, "-g", "-shared", "-fPIC", f"-o{folder}/theirs.so", theirs=source)
    (tmp_path / "main.py").write_text(
        f"import ctypes\nstep = 41\nctypes.CDLL('{folder}/theirs.so').doze(7)"
    )
    with asleep(sys.executable, "main.py", cwd=tmp_path) as job:
        check(job.id, {"step": "41"})


@wide
def test_a_program_that_was_deleted(tmp_path):
    program = compiled(tmp_path, "-g", main=f"int main() {{ int n = 4; {READY} pause(); }}")
    with asleep(program) as job:
        program.unlink()
        check(job.id, {"n": "4"})


@wide
@pytest.mark.parametrize("perf", [True, False])
def test_a_running_process_is_watched(perf, tmp_path):
    source = f"""void work(long step) {{ for (volatile int i = 0; i < 1000; i++); }}
        int main() {{ {READY} for (long step = 0; ; step++) work(step); }}"""
    with running([compiled(tmp_path, "-g", main=source)]) as job:
        flags = ("--print", "step", "--json", "--watch", "-Ointerval=0.1", job.id)
        argv = [*([] if perf else without_perf()), *padbpy_argv(*flags, rmgr="local")]
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as watch:
            documents = [json.loads(watch.stdout.readline()) for _ in range(2)]
            watch.terminate()
    assert all(document["ranks"][0]["value"].isdigit() for document in documents)


@wide
def test_a_deadlocked_job(tmp_path):
    source = """#include <mpi.h>
        int main() { int rank, count = 5; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        printf("ready %d %d\\n", rank, getpid()); fflush(stdout);
        MPI_Recv(&count, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }"""
    program = compiled(tmp_path, "-g", compiler=OPEN_MPI.tool("mpicc"), main=source)
    with mpi_job(OPEN_MPI, 2, program) as job:
        assert padbpy("--print", "rank + count", job.id).out == "[0] 5\n[1] 6\n"


@wide
def test_root_reads_a_users_process():
    require_root()
    with asleep(build("print_values.c"), **NOBODY) as job:
        argv = padbpy_argv("--print", "n + rank", job.id, rmgr="local")
        assert Result.of(argv).expect().out == "[0] 20\n"
