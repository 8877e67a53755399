"""Reading the polling loops of live processes. A mode's name begins with the expected answer."""

import contextlib
import os
import re
import shutil
import signal
import sys

import psutil
import pytest

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import hold
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect.examine import examine
from padbpy.agent.mpi.calls import entries
from padbpy.agent.mpi.polling.loops import Loop, native_loop, python_loop
from padbpy.agent.progress.scripts import Script
from padbpy.agent.stacks.libdw import Handles
from padbpy.agent.stacks.unwind import Unwinder
from padbpy.model.stack import Frame
from tests.support import PROGRAMS, require, wait_for
from tests.support.jobs import MPICH, OPEN_MPI, build, running

SOURCES = ("polling_loops.c", "polling_objects.cpp", "polling_bindings.f90")
SINGLETON = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
SAMPLES = 3


def kind(loop):
    return "none" if loop is None else "idle" if loop.idle else "busy"


def answers(argv, look, only=None):
    """What `look` says of each mode: its last few answers."""
    found, images = {}, Images()
    with running(argv, environ=SINGLETON) as job:
        for name, pid in re.findall(r"mode (\w+) (\d+)", job.output()):
            if only and name not in only:
                continue
            child = psutil.Process(int(pid))
            child.send_signal(signal.SIGCONT)
            with contextlib.closing(Target(child.pid, images)) as target:
                found[name] = settled(name, target, look)
            child.kill()
    assert found
    return found


def settled(name, target, look):
    seen = []

    def enough():
        seen.append(loop := look(target))
        assert name.startswith("idle") or kind(loop) != "idle", name
        # The first looks may come before the loop is reached.
        return len([one for one in seen if one]) >= SAMPLES or len(seen) >= most

    most = 5 if name.startswith("none") else 500
    wait_for(enough, f"samples of {name}")
    return max((one for one in seen if one), key=lambda one: one.idle, default=None)


def wrong(found):
    return {name: loop for name, loop in found.items() if not name.startswith(kind(loop))}


def native_answers(source, mpi, flags):
    require(os.uname().machine == "x86_64", "x86-64")
    unwinder = Unwinder(Handles(debug_files=False), NATIVE)

    def look(target):
        return native_loop(target, examine(target, hold.hold, unwinder, None, None).walks[0].steps)

    return answers([build(source, mpi, ("-w", *flags.split()))], look)


@pytest.mark.parametrize(("mpi", "flags"), [(OPEN_MPI, "-O0"), (MPICH, "-O2 -s")])
def test_c_loops(mpi, flags):
    found = native_answers(SOURCES[0], mpi, flags)
    assert not wrong(found)
    assert found["idle_sleep"] == Loop("MPI_Testall", idle=True)
    assert found["busy_otherwise"] == Loop("MPI_Iprobe", idle=False)


def test_a_thread_caught_at_the_exit_test_is_in_the_same_loop():
    """Unoptimised, `while (!f) MPI_Test(...)` tests its flag where the poll returns."""
    require(os.uname().machine == "x86_64", "x86-64")
    unwinder = Unwinder(Handles(debug_files=False), NATIVE)
    program = build(SOURCES[0], OPEN_MPI, ("-w", "-O0"))

    def just_returned(target):
        steps = examine(target, hold.hold, unwinder, None, None).walks[0].steps
        if not (found := entries(target, steps)):
            return None
        caller, *outer = steps[found[0].level + 1 :]
        return native_loop(target, [caller._replace(address=caller.address + 1), *outer])

    found = answers([program], just_returned, ("idle_spin", "busy_float"))
    assert found["idle_spin"] == Loop("MPI_Test", idle=True)
    assert not wrong(found)


@pytest.mark.parametrize("source", SOURCES[1:])
def test_other_languages(source):
    assert not wrong(native_answers(source, MPICH, "-O2"))


@pytest.mark.wide
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("mpi", [OPEN_MPI, MPICH], ids=lambda mpi: mpi.name)
@pytest.mark.parametrize(
    "flags",
    ["-O0 -s", "-O1 -no-pie", "-O2 -fno-plt -fstack-protector-all", "-O3 -fcf-protection", "-Os"],
)
def test_every_build(source, mpi, flags):
    assert not wrong(native_answers(source, mpi, flags))


def test_python_loops():
    def look(target):
        return python_loop(target, Script(target).stacks.get(target.pid, ()))

    found = answers([sys.executable, PROGRAMS / "polling_loops.py"], look)
    assert not wrong(found)
    assert found["idle_backoff"] == Loop("MPI_Testall", idle=True)


@pytest.mark.parametrize(
    ("call", "idle"), [("PMPI_Iprobe", True), ("PMPI_Comm_size", True), ("PMPI_Recv", False)]
)
def test_a_python_loop_caught_in_a_call(tmp_path, call, idle):
    script = tmp_path / "wait.py"
    script.write_text("while not comm.Iprobe(source=comm.size - 1):\n    pass\n")
    frames = [
        Frame(call, None, None, "libmpich.so.12"),
        Frame("<module>", "wait.py", 1, None, str(script), language="python"),
    ]
    argv = [shutil.which("sh"), "-c", "echo ready 0 $$; read line"]
    with running(argv) as job, contextlib.closing(Target(job.pids[0], Images())) as target:
        assert python_loop(target, frames) == Loop("MPI_Iprobe", idle)


def test_source_that_cannot_be_trusted_is_not_read(tmp_path):
    script = tmp_path / "wait.py"
    script.write_text("while not comm.Iprobe():\n    pass\n")
    (tmp_path / "broken.py").write_text("while (:\n")
    (tmp_path / "huge.py").write_text(script.read_text() + "#" * (1 << 20))
    os.mkfifo(tmp_path / "pipe.py")
    argv = [shutil.which("sh"), "-c", "echo ready 0 $$; read line"]
    with (
        running(argv, cwd=tmp_path) as job,
        contextlib.closing(Target(job.pids[0], Images())) as it,
    ):

        def look(path):
            return python_loop(it, [Frame("<module>", path, 1, None, path, language="python")])

        assert look("wait.py") == look(str(script)) == Loop("MPI_Iprobe", idle=True)
        assert not any(map(look, ["broken.py", "huge.py", "pipe.py", "absent.py", "<string>"]))
        wait_for(lambda: script.touch() or look("wait.py") is None, "the change to be noticed")
        assert native_loop(it, []) is None
