"""Source lines: right, or left out."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from padbpy.agent.inspect.sources import cut
from padbpy.collect.rounds import Parts
from padbpy.collect.session import collect
from padbpy.config.settings import Settings
from padbpy_plugins.local import Local
from tests.support import PROGRAMS, require_command, wait_for
from tests.support.jobs import require_root, running
from tests.support.subjects import NOBODY, await_sleep

SCRIPT = """import os
def wait():
    print("ready 0", os.getpid(), flush=True)
    os.read(0, 1)
wait()
"""


def look(job, sources=True, **settings):
    await_sleep(job.id)
    settings = Settings(**settings)
    manager = Local(settings)
    (snapshot,) = collect(manager.job(job.id), manager, settings, Parts(True, sources=sources))
    assert snapshot.ranks[0].threads and not snapshot.missing
    return snapshot


def quoted(snapshot, function):
    frame = next(f for f in snapshot.ranks[0].threads[0].frames if f.function == function)
    for one in snapshot.sources:
        if one.path == frame.path and 0 <= frame.line - one.first_line < len(one.lines):
            return one.lines[frame.line - one.first_line]
    return None


def await_a_later_time(folder):
    """Files' times move in ticks."""
    since, clock = time.time() + 0.02, folder / "clock"
    wait_for(lambda: clock.touch() or clock.stat().st_mtime > since, "the clock")


@pytest.fixture
def source(open_folder):
    """A file that was compiled, by a relative path, into `solver`."""
    (open_folder / "src").mkdir()
    source = open_folder / "src" / "main.c"
    shutil.copy(PROGRAMS / "environment.c", source)
    command = [require_command("gcc"), "-g", "src/main.c", "-o", "solver"]
    subprocess.run(command, cwd=open_folder, check=True)
    return source


def solver(source, **popen):
    return running([source.parent.parent / "solver"], environ={"SECRET_TOKEN": "abc"}, **popen)


@pytest.mark.parametrize("unwinder", ["auto", "gdb"])
def test_a_namesake_in_the_jobs_folder_is_not_taken(tmp_path, request, unwinder):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.c").write_text("wrong\n" * 99)
    with solver(request.getfixturevalue("source"), cwd=tmp_path) as job:
        snapshot = look(job, unwinder=unwinder)
        assert look(job, sources=False).sources == ()
    assert "return getchar()" in quoted(snapshot, "main")
    assert [len(one.lines) for one in snapshot.sources] == [5]


@pytest.mark.wide
def test_a_file_edited_between_the_build_and_the_start(source):
    await_a_later_time(source.parent)
    source.write_text("\n" + source.read_text())
    with solver(source) as job:
        snapshot = look(job)
    assert snapshot.sources == ()
    assert [note.text for note in snapshot.notes] == [
        "no source lines from main.c, which was changed or copied after the program was built"
    ]


@pytest.mark.wide
@pytest.mark.parametrize("change", ["backdated", "deleted", "pipe", "link"])
def test_a_file_replaced_while_the_job_runs(open_folder, request, change):
    older = open_folder / "older"
    older.write_text("wrong\n" * 99)
    source = request.getfixturevalue("source")
    with solver(source) as job:
        await_a_later_time(open_folder)
        source.unlink()
        if change == "backdated":
            shutil.copy2(older, source)
        elif change == "pipe":
            os.mkfifo(source)
        elif change == "link":
            source.symlink_to(older)
        assert look(job).sources == ()


@pytest.mark.parametrize(("mode", "readable"), [(0o644, True), (0o600, False)])
def test_root_reads_as_the_owner(open_folder, mode, readable):
    require_root()
    source = open_folder / "main.c"
    shutil.copy(PROGRAMS / "environment.c", source)
    source.chmod(mode)
    subprocess.run(["gcc", "-g", source, "-o", open_folder / "solver"], check=True)
    with running([open_folder / "solver"], environ={"SECRET_TOKEN": "abc"}, **NOBODY) as job:
        assert bool(look(job).sources) == readable


def test_python(tmp_path):
    script = tmp_path / "wait.py"
    script.write_text(SCRIPT)
    with running([sys.executable, "wait.py"], cwd=tmp_path) as job:
        snapshot = look(job)
        assert quoted(snapshot, "wait") == "    os.read(0, 1)"
        assert len(snapshot.sources) == 1
        await_a_later_time(tmp_path)
        script.write_text("\n" + SCRIPT)
        assert look(job).sources == ()


def test_only_text_that_has_the_lines():
    assert cut("a", b"one\n\0", [1]) == cut("a", b"one\n", [1, 2]) == []
    first, second = cut("a", b"\xff\x0c\r\n" + b"x" * 999 + b"\n" * 30, [1, 20, 22])
    assert first.lines == ("\ufffd\x0c", "x" * 200 + "...", "", "")
    assert (second.first_line, len(second.lines)) == (17, 9)
