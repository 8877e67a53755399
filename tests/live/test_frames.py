"""The fast path's frames: against gdb's, and on programs that are hard to name."""

import os
import platform
import re
import resource
import shutil
import socket
import subprocess

import pytest
from pygdbmi.gdbmiparser import parse_response

from tests.support import PROGRAMS, require_command
from tests.support.command import frame_of, functions, only_rank, padbpy, values_of
from tests.support.installs import from_conda_forge
from tests.support.jobs import build, require_root, running
from tests.support.subjects import await_sleep, subject


def by_gdb(pid):
    """Each thread's frames, from a plain gdb that knows nothing of padbpy."""
    commands = f"-gdb-set backtrace past-main on\n-target-attach {pid}\n"
    commands += "".join(f"-stack-list-frames --thread {n}\n" for n in (1, 2)) + "-target-detach\n"
    gdb = [require_command("gdb"), "-nx", "-q", "--interpreter=mi"]
    output = subprocess.run(gdb, input=commands, capture_output=True, text=True, check=True).stdout
    return [
        parse_response(line)["payload"]["stack"]
        for line in output.splitlines()
        if line.startswith("^done,stack=")
    ]


def plain(name):
    """gdb prints a mangled name's parameters where the debug information has none to offer."""
    return re.sub(r"\([^()]*\)( const)?$", "", name) if not name.endswith("operator()") else name


@pytest.mark.parametrize("optimisation", [pytest.param("-O0", marks=pytest.mark.wide), "-O2"])
@pytest.mark.parametrize("source", ["frames.c", "frames.cpp", "frames.f90"])
def test_frames_agree_with_gdb(source, optimisation):
    with running([build(source, flags=("-g", optimisation))]) as job:
        await_sleep(job.id)
        threads, theirs = only_rank(job.id, "-x")["threads"], by_gdb(job.id)
    assert len(threads) == len(theirs)
    for thread, stack in zip(threads, theirs):
        assert "incomplete" not in thread
        ours = [
            (f["function"], f["line"])
            for f in thread["frames"]
            if f["file"] == source or f.get("signal")
        ]
        expected = [
            (plain(f["func"]), int(f["line"]) if "line" in f else None)
            for f in stack
            if f.get("file", "").endswith(source) or f["func"] == "<signal handler called>"
        ]
        assert ours == expected and ours


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("frames.c", ["innermost", "folded", "handler", "<signal handler called>"]),
        (
            "frames.cpp",
            [
                "(anonymous namespace)::hidden",
                "solver::Grid<double, 3>::fold",
                "solver::Grid<double, 3>::operator()",
                "solver::Euler::step",
                "solver::run<float>",
                "main",
            ],
        ),
        ("frames.f90", ["halo::exchange", "advance", "model", "main"]),
    ],
)
def test_names_read_as_in_the_source(source, expected):
    with running([build(source)]) as job:
        await_sleep(job.id)
        names = functions(only_rank(job.id, "-x"))
    start = names.index(expected[0])
    assert names[start : start + len(expected)] == expected


@pytest.mark.wide
def test_clang_writes_no_address_index(tmp_path):
    program = tmp_path / "frames"
    compiler = require_command("clang")
    subprocess.run([compiler, "-g", "-O2", PROGRAMS / "frames.c", "-o", program], check=True)
    with running([program]) as job:
        await_sleep(job.id)
        frame = frame_of(only_rank(job.id, "-x"), "folded")
    assert (frame["file"], frame["line"], frame["inlined"]) == ("frames.c", 19, True)


@pytest.fixture
def program(tmp_path):
    """A copy of subject.c's program that a test may change."""
    return shutil.copy(build("subject.c"), tmp_path / "solver")


def test_a_stripped_program_gets_offsets_and_no_wrong_names(program):
    subprocess.run(["strip", program], check=True)
    with running([program, "values"]) as job:
        await_sleep(job.id)
        (thread,) = only_rank(job.id, "-x")["threads"]
    own = [frame for frame in thread["frames"] if frame["library"] == "solver"]
    assert "incomplete" not in thread
    assert [frame["function"] for frame in own] == [None] * 4
    command = ["addr2line", "-f", "-e", build("subject.c"), *(hex(f["offset"]) for f in own)]
    named = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[::2]
    assert named[:3] == ["rest", "with_values", "main"]


@pytest.mark.parametrize("stale", [False, True])
def test_a_separate_debug_file_is_used_only_if_it_matches(program, stale):
    debug = f"{program}.debug"
    subprocess.run(["objcopy", "--only-keep-debug", program, debug], check=True)
    subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program], check=True)
    if stale:
        subprocess.run(["objcopy", "--only-keep-debug", build("frames.c"), debug], check=True)
    with running([program, "values"]) as job:
        await_sleep(job.id)
        rank = only_rank(job.id, "-X")
    if stale:
        assert {
            f["function"] for f in rank["threads"][0]["frames"] if f["library"] == "solver"
        } == {None}
    else:
        assert values_of(frame_of(rank, "with_values"))["count"] == "42"


@pytest.mark.parametrize("change", ["deleted", "rebuilt"])
def test_a_program_that_changed_after_it_started(program, change):
    with running([program, "values"]) as job:
        await_sleep(job.id)
        os.unlink(program)
        if change == "rebuilt":
            shutil.copy(build("frames.c"), program)
        rank = only_rank(job.id, "-X")
    assert frame_of(rank, "with_values")["file"] == "subject.c"
    assert values_of(frame_of(rank, "with_values"))["count"] == "42"


def test_a_library_that_was_rebuilt_keeps_only_its_exported_names(tmp_path):
    library, host = tmp_path / "libwork.so", tmp_path / "host"
    shared = ["gcc", "-g", "-shared", "-fPIC", "-Dmain=work", "-o", library]
    subprocess.run([*shared, PROGRAMS / "subject.c"], check=True)
    source = b"int work(int, char **); int main(int c, char **v) { return work(c, v); }"
    subprocess.run(["gcc", "-xc", "-", "-xnone", library, "-o", host], input=source, check=True)
    with running([host, "values"]) as job:
        await_sleep(job.id)
        library.unlink()
        subprocess.run([*shared, PROGRAMS / "frames.c"], check=True)
        document = padbpy("--json", "-x", job.id, rmgr="local").document
    (rank,) = document["ranks"]
    assert functions(rank)[1:5] == [None, None, "work", "main"]
    assert frame_of(rank, "work")["line"] is None
    assert "libwork.so was replaced" in document["notes"][0]["text"]


@pytest.mark.wide
def test_a_rank_in_its_own_mount_namespace(tmp_path):
    require_root()
    decoy = shutil.copy(build("frames.c"), tmp_path / "solver")
    os.utime(decoy, (0, 0))  # gdb reads a file again if that of its name has another time
    script = f"mount -t tmpfs tmpfs {tmp_path} && cp {build('subject.c')} {decoy} && "
    script += f"cp $(gcc -print-file-name=libc.so.6) {tmp_path} && "
    script += f"LD_LIBRARY_PATH={tmp_path} exec {decoy} values"
    with running(["unshare", "--mount", "sh", "-c", script]) as job:
        await_sleep(job.id)
        document = padbpy("--json", "-X", job.id, rmgr="local").document
    assert document["notes"] == []
    assert values_of(frame_of(document["ranks"][0], "with_values"))["count"] == "42"


@pytest.mark.wide
@pytest.mark.parametrize("unwinder", ["auto", "gdb"])
def test_a_gdb_that_was_built_without_xml(unwinder):
    gdb = from_conda_forge("gdb") / "bin" / "gdb"
    assert "--without-expat" in subprocess.check_output([gdb, "--configuration"], text=True)
    with subject("values") as job:
        rank = only_rank(job.id, "-X", f"-Ogdb={gdb}", f"-Ounwinder={unwinder}")
    assert values_of(frame_of(rank, "with_values"))["point"] == "{x = 3, y = 4}"


@pytest.mark.wide
def test_frames_that_gdb_does_not_find_come_with_a_note(tmp_path):
    gdb = tmp_path / "gdb"
    gdb.write_text(f'#!/bin/sh\nexec {require_command("gdb")} --readnever "$@"\n')
    gdb.chmod(0o755)
    with subject("values") as job:
        result = padbpy("-X", f"-Ogdb={gdb}", job.id, rmgr="local")
    assert "some frames in subject have no parameters or locals" in result.err


def test_a_handler_on_another_stack():
    with subject("handler") as job:
        names = functions(only_rank(job.id, "-x"))
    assert names[1:6] == ["rest", "in_handler", "<signal handler called>", "fault", "main"]


def test_a_frame_larger_than_the_first_copy():
    with subject("large") as job:
        rank = only_rank(job.id, "-X")
    assert functions(rank)[functions(rank).index("spin") :][:3] == ["spin", "large_frame", "main"]
    assert values_of(frame_of(rank, "main"))["argc"] == "2"


def test_a_process_whose_main_thread_has_exited():
    with subject("headless") as job:
        assert "resting_thread" in functions(only_rank(job.id, "-x"))


@pytest.mark.parametrize("unwinder", ["auto", "gdb", "gdb-attach"])
def test_parameters_and_locals(unwinder):
    with subject("values") as job:
        document = padbpy("--json", "-X", f"-Ounwinder={unwinder}", job.id, rmgr="local").document
    values = values_of(frame_of(document["ranks"][0], "with_values"))
    assert values.pop("label").endswith('"halo"')
    assert values == {
        "count": "42",
        "scale": "0.5",
        "point": "{x = 3, y = 4}",
        "small": "{42, 43, 44}",
    }
    assert ["gdb took" in note["text"] for note in document["notes"]] == [True] * (
        unwinder != "auto"
    )


@pytest.mark.wide
def test_cpp_strings_and_containers_are_readable(tmp_path):
    source = b"""#include <string>
        #include <vector>
        #include <unistd.h>
        int main() { std::string s = "hello"; std::vector<int> v{4, 5}; pause(); }"""
    (tmp_path / "values.cpp").write_bytes(source)
    subprocess.run(["g++", "-g", "values.cpp"], cwd=tmp_path, check=True)
    with running([tmp_path / "a.out"], ranks=0) as job:
        await_sleep(job.id)
        values = values_of(frame_of(only_rank(job.id, "-X"), "main"))
    assert values["s"] == '"hello"' and values["v"].endswith("= {4, 5}")


@pytest.mark.wide
def test_a_huge_or_endless_container_costs_no_other_variable():
    with running([build("containers.cpp")]) as job:
        await_sleep(job.id)
        document = padbpy("--json", "-X", job.id, rmgr="local").document
    values = values_of(frame_of(document["ranks"][0], "main"))
    assert document["notes"] == []
    assert (values["step"], values["giant"]) == ("7", "<too large: 8000000 bytes>")
    assert values["cube"].startswith("std::vector of length 100,")
    assert values["nested"].endswith("= {{x = 1, y = 2}}") and values["name"] == '"halo"'


@pytest.mark.wide
def test_without_libdw_gdb_does_the_work_and_says_so(tmp_path):
    (tmp_path / "libdw.so.1").write_text("not a library")
    gdb = tmp_path / "gdb"
    gdb.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH= exec {require_command("gdb")} "$@"\n')
    gdb.chmod(0o755)
    with subject("values") as job:
        environ = {"LD_LIBRARY_PATH": str(tmp_path)}
        result = padbpy("-x", f"-Ogdb={gdb}", job.id, rmgr="local", environ=environ)
        neither = padbpy("-x", "-Ogdb=no-gdb", job.id, rmgr="local", environ=environ, status=3)
    assert "with_values() at subject.c:" in result.out
    assert "libdw.so.1, from elfutils, was not found" in result.err
    assert "no-gdb was not found" in neither.err and "sleeping in pause" in neither.out


@pytest.mark.wide
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a second architecture")
def test_on_another_architecture_gdb_attaches_and_says_so(tmp_path):
    source = b'void _start(void) { for (;;) __asm__ volatile("int $0x80" : : "a"(29)); }'  # pause
    command = ["gcc", "-m32", "-g", "-nostdlib", "-static", "-xc", "-", "-o", tmp_path / "i386"]
    subprocess.run(command, input=source, check=True)
    with running([tmp_path / "i386"], ranks=0) as job:
        await_sleep(job.id)
        result = padbpy("-x", job.id, rmgr="local")
    assert "_start() at <stdin>:1" in result.out
    assert "does not know this architecture" in result.err


@pytest.mark.wide
def test_a_stack_limit_of_gigabytes():
    def raise_limit():
        hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
        resource.setrlimit(resource.RLIMIT_STACK, (8 << 30 if hard < 0 else hard, hard))

    with subject("values") as job:
        rank = only_rank(job.id, "-X", preexec_fn=raise_limit)
    assert values_of(frame_of(rank, "with_values"))["count"] == "42"


def test_without_gdb_the_stacks_remain():
    with subject("values") as job:
        result = padbpy("--full-report", "-Ogdb=/no/gdb", job.id, rmgr="local")
    assert "with_values at subject.c:" in result.out
    assert result.out.count("/no/gdb was not found") == 1 and "Install gdb" in result.out


@pytest.mark.wide
def test_debuginfod_is_contacted_only_when_asked(program, tmp_path):
    subprocess.run(["strip", program], check=True)
    with socket.create_server(("127.0.0.1", 0)) as server, running([program, "values"]) as job:
        server.setblocking(False)
        environ = {
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.getsockname()[1]}",
            "DEBUGINFOD_TIMEOUT": "1",
            "HOME": str(tmp_path),
        }
        for unwinder in ("auto", "gdb"):
            padbpy("-X", f"-Ounwinder={unwinder}", job.id, rmgr="local", environ=environ)
        with pytest.raises(BlockingIOError):
            server.accept()
        padbpy("-x", "-Odebuginfod=yes", "-Otimeout=4", job.id, rmgr="local", environ=environ)
        server.accept()[0].close()
