"""The machine of scripts/testvm. Tests run on the host, and send it commands."""

import compileall
import contextlib
import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import ROOT, wait_for
from tests.support.command import PADBPY, Result, padbpy_argv
from tests.support.jobs import OPEN_MPI_ENVIRON, ready_pids, require_root

SHARE = Path("/run/testvm")  # in the guest
USER = "nobody"
PATIENT = "-Otimeout=240s"
# Under emulation a rank that yields is so seldom out of the kernel that a look may get no stack.
SPINNING = {"OMPI_MCA_mpi_yield_when_idle": "0"}
_SECONDS = 400  # for one command
# Each line of input names a script, whose results go beside it.
_SERVER = f"""
    touch {SHARE}/booted
    while read -r name && [[ $name ]]; do
        (
            setsid -w sh "$name.sh" </dev/null >"$name.out" 2>"$name.err"
            echo $? >"$name.status"
        ) 2>/dev/null &
    done
"""
# As settling.await_turns does, with longer turns.
_SETTLE = """
    for turn in 1 2 3 4 5 6; do
        for pid in {pids}; do
            read -r began _ </proc/$pid/schedstat
            while read -r used _ </proc/$pid/schedstat && ((used < began + 60000000)) &&
                [[ $(</proc/$pid/stat) == *') '[RD]' '* ]]; do sleep 0.1; done
        done
    done
"""


@dataclass
class Started:
    """A command that runs in the guest."""

    name: Path  # on the host, less its suffix
    pids: dict  # by rank, as each rank printed it
    machine: subprocess.Popen

    def _read(self, suffix):
        path = self.name.with_suffix(suffix)
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def id(self):
        return wait_for(lambda: self._read(".pid").strip(), "the command to start", _SECONDS)

    @property
    def ended(self):
        assert self.machine.poll() is None, "the machine has stopped"
        return bool(self._read(".status"))

    def output(self):
        return self._read(".out") + self._read(".err")

    def result(self):
        wait_for(lambda: self.ended, f"the end of {self._read('.sh')}", _SECONDS)
        return Result(int(self._read(".status")), self._read(".out"), self._read(".err"))


class Guest:
    def __init__(self, process, folder, arch):
        self._process = process
        self._padbpy = PADBPY if arch == "x86_64" else "padbpy"
        self.folder = folder  # the host's name for SHARE
        self._numbers = itertools.count()

    def start(self, argv, user=USER, environ=None):
        """Start a command in a session of its own. A string is a script for bash."""
        argv = ["bash", "-ec", argv] if isinstance(argv, str) else argv
        group = "root" if user == "root" else "nogroup"
        become = ["setpriv", "--reuid", user, "--regid", group, "--clear-groups"]
        variables = [f"{name}={value}" for name, value in {"USER": user, **(environ or {})}.items()]
        command = shlex.join(map(str, [*become, "env", *variables, *argv]))
        name = f"command-{next(self._numbers)}"
        (self.folder / f"{name}.sh").write_text(f"echo $$ >{SHARE}/{name}.pid\nexec {command}\n")
        print(SHARE / name, file=self._process.stdin, flush=True)
        return Started(self.folder / name, {}, self._process)

    def run(self, argv, user=USER, environ=None):
        return self.start(argv, user, environ).result()

    def as_root(self, script):
        """The output of a script that must succeed."""
        return self.run(script, "root").expect().out

    def padbpy(self, *arguments, rmgr="mpirun", user=USER, environ=None):
        return self.run(self.padbpy_argv(*arguments, rmgr=rmgr), user, environ)

    def padbpy_argv(self, *arguments, rmgr="mpirun"):
        return [self._padbpy, *padbpy_argv(PATIENT, *arguments, rmgr=rmgr)[1:]]

    def put(self, path):
        """Copy a file of the host's /tmp, which the guest does not see, to the same place."""
        name = f"file-{next(self._numbers)}"
        shutil.copy(path, self.folder / name)
        self.run(["install", "-D", SHARE / name, path], "root").expect()
        return path

    def sysctl(self, name, value):
        self.as_root(f"echo {value} >/proc/sys/{name.replace('.', '/')}")

    @contextlib.contextmanager
    def running(self, argv, ranks=1, user=USER, environ=None):
        """A job whose ranks are ready and have gone on into their next call, at idle priority."""
        job = self.start(argv, user, {**OPEN_MPI_ENVIRON, **SPINNING, **(environ or {})})

        def all_ready():
            job.pids = ready_pids(job.output())
            assert not job.ended, f"the job ended:\n{job.output()}"
            return len(job.pids) >= ranks

        try:
            wait_for(all_ready, f"{ranks} ranks to be ready", _SECONDS)
            pids = " ".join(map(str, job.pids.values()))
            self.run(_SETTLE.format(pids=pids) + f"printf '%s\\n' {pids} | xargs -n1 chrt -aip 0")
            yield job
        finally:
            self.run(["kill", "-KILL", "--", *job.pids.values(), f"-{job.id}"], "root")
            job.result()


@contextlib.contextmanager
def booted(arch="x86_64"):
    require_root()
    for package in ("padbpy", "plugins"):  # the guest cannot keep what it compiles
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory(prefix="padbpy-vm-") as name:
        folder = Path(name)
        folder.chmod(0o777)
        variables = {"TESTVM_SHARE": name, "TESTVM_ARCH": arch, "TESTVM_SECONDS": "7200"}
        process = subprocess.Popen(
            [ROOT / "scripts/testvm", "bash", "-c", _SERVER],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            text=True,
        )
        try:
            up = (folder / "booted").exists
            wait_for(lambda: up() or process.poll() is not None, "the machine to boot", 1800)
            assert up(), "the machine did not boot"
            yield Guest(process, folder, arch)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
            process.communicate()
