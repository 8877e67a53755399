"""Root's agent becomes the job's owner, who cannot read padbpy, its libraries or even Python."""

import os
import re
import shutil
import sys
import sysconfig
from importlib import import_module
from pathlib import Path

import psutil
import pytest

from padbpy.agent.installation import LIBRARIES
from tests.support import wait_for
from tests.support.command import Result, padbpy_argv
from tests.support.jobs import OPEN_MPI, build, mpi_job, require_root, running
from tests.support.subjects import NOBODY

RUN = "import runpy; runpy.run_module('padbpy', run_name='__main__')"
SEND_THE_AGENT = """
import sys
from padbpy.launch import bootstrap, local
local.command = lambda: [sys.executable, "-I", "-S", "-c", bootstrap._LOADER]
"""
SCRIPT = """
import os
def wait():
    print("ready 0", os.getpid(), flush=True)
    os.read(0, 1)
wait()
"""
IMPORT_LATE = """
import os, sys
sys.path.append(sys.argv[1])
from padbpy.agent import installation, serve
from padbpy.agent.capture.privilege import become_owner_of
installation.load_everything()
become_owner_of({"Uid": "65534", "Gid": "65534", "Groups": ""})
assert os.geteuid() == 65534 and not os.access(os.__file__, os.R_OK)
assert all(serve.load(name) for name in serve.REQUESTS)
import ast, capstone, tempfile
from padbpy.agent.mpi.openmpi import dwarf, layout
capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
assert layout.known_builds() and ast.parse("\\u00e9t\\u00e9")
tempfile.TemporaryDirectory().cleanup()
from padbpy.agent.inspect.sources import cut
assert cut("a.c", b"int a;", [1])
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds bin/python and libraries/. Every file and folder is for root alone."""
    require_root()
    home = tmp_path_factory.mktemp("installation")
    (home / "bin").mkdir()
    shutil.copy(os.path.realpath(sys.executable), home / "bin/python")
    standard = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns("test", "site-packages", "config-*", "idlelib", "*.opt-?.pyc")
    shutil.copytree(standard, home / "lib" / standard.name, ignore=unused)
    for name in ("padbpy", "padbpy_plugins", "psutil", *LIBRARIES):
        package = name.partition(".")[0]
        folder = Path(import_module(package).__file__).parent
        shutil.copytree(folder, home / "libraries" / package)
        for native in folder.parent.glob(f"{package}.libs"):
            shutil.copytree(native, home / "libraries" / native.name)
    (record,) = Path(sysconfig.get_path("purelib")).glob("padbpy-*.dist-info")  # names the plugins
    shutil.copytree(record, home / "libraries" / record.name)
    for path in (home, *home.rglob("*")):
        path.chmod(path.stat().st_mode & 0o700)
    return home


def run(home, *arguments, sent=False, status=0, **options):
    code = SEND_THE_AGENT * sent + RUN
    argv = [home / "bin/python", "-c", code, *padbpy_argv(*arguments, **options)[1:]]
    environ = {**os.environ, "PYTHONPATH": str(home / "libraries")}
    return Result.of(argv, env=environ, cwd=home).expect(status)


def processes_of(home):
    return [p for p in psutil.process_iter(["exe"]) if p.info["exe"] == str(home / "bin/python")]


def test_all_that_the_agent_needs_is_loaded_first(home):
    argv = [home / "bin/python", "-I", "-S", "-c", IMPORT_LATE, home / "libraries"]
    assert Result.of(argv, cwd="/").expect().err == ""


@pytest.mark.parametrize("sent", [False, True], ids=["installed", "sent"])
def test_a_full_report(home, sent):
    program = build("receive_ring.c", OPEN_MPI)
    with mpi_job(OPEN_MPI, 2, program, environ={"HOME": "/tmp"}, **NOBODY) as job:
        report = run(home, "--full-report", job.id, sent=sent).out
    assert "HUNG" in report
    assert "from rank 1, tag 77" in report
    assert "MPI_Recv on MPI_COMM_WORLD, from rank 0, tag 77" in report
    assert re.search(r"\bargc\b", report)  # needs pygdbmi
    assert ("the agent was sent" in report) == sent
    assert "unavailable" not in report
    wait_for(lambda: not processes_of(home), "the agent and its children to end")


def test_python_frames(home):
    with running([os.path.realpath(sys.executable), "-c", SCRIPT], **NOBODY) as job:
        assert "wait" in run(home, "-x", job.id, rmgr="local").out
