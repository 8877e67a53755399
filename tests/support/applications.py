"""Debian's builds of real applications, as jobs of four ranks whose verdict is known.

Each job runs in a copy of its application's folder under tests/programs/applications.
"""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Optional

from tests.support import PROGRAMS, require, require_command, state, wait_for
from tests.support.cases import ALL, RANKS, Case, family, hung, launched, progressing, slow
from tests.support.jobs import OPEN_MPI, make_idle, running
from tests.support.settling import await_turns

INPUTS = PROGRAMS / "applications"
ANNOUNCED = ("sh", "-c", 'echo "ready $OMPI_COMM_WORLD_RANK $$"; exec "$@"', "sh")
_PYTHON = "/usr/bin/python3"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Scenario:
    case: Case  # the right answer
    prepare: Callable  # (folder): makes the inputs, and returns a rank's command
    reached: Callable  # (job, folder): whether only a few steps are left to the case's state
    stopped: Optional[int] = None  # this rank then gets SIGSTOP
    fifo: Optional[str] = None  # a file that never opens, as on a file system that has stalled


def _lammps(*arguments):
    return lambda folder: [require_command("lmp"), *arguments]


def _hpcc(folder):
    return [require_command("hpcc")]


def _installed(pattern, package):
    paths = sorted(glob.glob(pattern))
    require(paths, f"Debian's {package}")
    return paths[-1]


def _petsc4py(mode):
    def prepare(folder):
        # Without PETSc's headers, Debian has no link to the default build.
        module = _installed("/usr/lib/petscdir/*/*-real/lib/python3", "python3-petsc4py")
        return ["env", f"PETSC_DIR={Path(module).parents[1]}", _PYTHON, "heat.py", mode]

    return prepare


def _h5py(mode):
    def prepare(folder):
        _installed("/usr/lib/python3/dist-packages/h5py/_debian_h5py_mpi", "python3-h5py-mpi")
        return [_PYTHON, "fields.py", mode]

    return prepare


def _gmx(folder, *arguments):
    command = [require_command("gmx"), "-quiet", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _mdrun(*arguments):
    return [require_command("gmx_mpi"), "-quiet", "-nobackup", "mdrun", "-pin", "off", *arguments]


def _compile_run(folder, *settings):
    """Make topol.tpr from these files of settings."""
    (folder / "grompp.mdp").write_text("".join((folder / name).read_text() for name in settings))
    atoms = " ".join(map(str, range(1, 1001)))
    (folder / "index.ndx").write_text(f"[ System ]\n{atoms}\n[ first ]\n1\n[ second ]\n2\n")
    _gmx(folder, "genconf", "-f", "atom.gro", "-nbox", "10", "10", "10", "-o", "conf.gro")
    _gmx(folder, "grompp", "-n", "index.ndx")


def _gromacs(*arguments):
    def prepare(folder):
        _compile_run(folder, "liquid.mdp")
        return _mdrun(*arguments)

    return prepare


def _multidir(short, *settings):
    """A simulation for each rank. Those in short end after 50 steps, and the others never."""

    def prepare(folder):
        _compile_run(folder, "liquid.mdp", *settings)
        _gmx(folder, "convert-tpr", "-nsteps", "50", "-o", "short.tpr")
        for rank in ALL:
            (folder / f"sim{rank}").mkdir()
            run = "short.tpr" if rank in short else "topol.tpr"
            shutil.copy(folder / run, folder / f"sim{rank}/topol.tpr")
        return _mdrun("-multidir", *(f"sim{rank}" for rank in ALL))

    return prepare


def _made(*names):
    return lambda job, folder: all((folder / name).exists() for name in names)


def _hpcc_log(folder):
    log = folder / "hpccoutf.txt"
    return log.read_text() if log.exists() else ""


def _began_random_access(job, folder):
    return "Begin of MPIRandomAccess section" in _hpcc_log(folder)


def _in_random_access(job, folder):
    return _began_random_access(job, folder) and "End of MPIRandomAccess" not in _hpcc_log(folder)


def _printed(text):
    return lambda job, folder: text in job.output()


def _opening_fifo(job, folder):
    for process in launched(job):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{process.pid}/wchan").read_text() in ("wait_for_partner", "fifo_open"):
                return True
    return False


def _line(script, mark):
    """FILE:LINE of the line whose comment is the mark."""
    (path,) = INPUTS.glob(f"*/{script}")
    lines = path.read_text().splitlines()
    (number,) = (at for at, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
    return f"{script}:{number}"


def _blocked(name, rank, *words):
    """The rank waits for something outside the job, and the others for it."""
    return hung(name, [rank], permanent=False, words=words)


def _deadlock(name, rank, *words, permanent=True):
    return hung(name, [rank], permanent=permanent, words=words)


_marked = _made("reached")
_LIQUID = (_lammps("-in", "healthy.in"), _marked)
_ARGON = (_gromacs(), _printed("starting mdrun"))
_PARTITIONS = ("-partition", "4x1", "-in")

_LAMMPS = [
    Scenario(progressing("lammps healthy"), *_LIQUID),
    Scenario(_blocked("lammps stopped", 2, "stopped"), *_LIQUID, stopped=2),
    # Without -in, rank 0 reads the commands from standard input.
    Scenario(_blocked("lammps no_input", 0, "standard input"), _lammps(), _printed("LAMMPS (")),
    Scenario(
        _deadlock("lammps rank_variable", 0, "MPI_Allreduce", "Group::count", "MPI_Bcast"),
        _lammps("-in", "rank_variable.in"),
        _marked,
    ),
    Scenario(
        _deadlock("lammps uneven_tempering", 3, "Temper::command"),
        _lammps(*_PARTITIONS, "uneven_tempering.in"),
        _marked,
    ),
    Scenario(
        _blocked("lammps shell_command", 1, "sort", "energies.fifo"),
        _lammps(*_PARTITIONS, "shell_command.in"),
        _opening_fifo,
        fifo="energies.fifo",
    ),
]

# GROMACS and PETSc handle signals, so their deadlocks need not be called permanent.
_GROMACS = [
    Scenario(progressing("gromacs healthy"), *_ARGON),
    Scenario(_blocked("gromacs stopped", 1, "stopped"), *_ARGON, stopped=1),
    # Simulations that share nothing may differ in length.
    Scenario(
        slow("gromacs one_longer", [1]),
        _multidir({0, 2, 3}),
        _made(*(f"sim{rank}/confout.gro" for rank in (0, 2, 3))),
    ),
    # These share a bias. One waits to write its last checkpoint, and the others for its samples.
    Scenario(
        _deadlock("gromacs one_shorter", 2, "write_checkpoint", "gmx::Bias", permanent=None),
        _multidir({2}, "walker.mdp"),
        _made("sim2/state_step50.cpt"),
    ),
    Scenario(
        _blocked("gromacs blocked_output", 0, "confout.gro"),
        _gromacs("-nsteps", "50"),
        _opening_fifo,
        fifo="confout.gro",
    ),
]

_HPCC = [
    # In some of its sections one rank works and the others wait.
    Scenario(
        replace(progressing("hpcc healthy"), verdicts=("progressing", "slow"), may_name=ALL),
        _hpcc,
        _began_random_access,
    ),
    # The others poll with MPI_Test and MPI_Testany.
    Scenario(_blocked("hpcc stopped", 2, "stopped"), _hpcc, _in_random_access, stopped=2),
    Scenario(
        _blocked("hpcc blocked_input", 0, "hpccinf.txt"), _hpcc, _opening_fifo, fifo="hpccinf.txt"
    ),
]

_PETSC4PY = [
    Scenario(progressing("petsc4py healthy"), _petsc4py("healthy"), _marked),
    Scenario(
        _blocked("petsc4py stopped", 3, "stopped", "heat.py:"),
        _petsc4py("healthy"),
        _marked,
        stopped=3,
    ),
    Scenario(
        _deadlock("petsc4py lone_norm", 0, _line("heat.py", "norm"), permanent=None),
        _petsc4py("lone_norm"),
        _marked,
    ),
    Scenario(
        _deadlock("petsc4py lone_assembly", 2, _line("heat.py", "assembly"), permanent=None),
        _petsc4py("lone_assembly"),
        _marked,
    ),
]

_CLOSE, _WRITE, _BARRIER = (_line("fields.py", mark) for mark in ("close", "write", "barrier"))
_H5PY = [
    Scenario(progressing("h5py healthy"), _h5py("healthy"), _marked),
    Scenario(
        _blocked("h5py stopped", 1, "stopped", "fields.py:"), _h5py("healthy"), _marked, stopped=1
    ),
    Scenario(_deadlock("h5py lone_dataset", 0, _CLOSE), _h5py("lone_dataset"), _marked),
    Scenario(
        _deadlock("h5py empty_selection", 3, _BARRIER, _WRITE), _h5py("empty_selection"), _marked
    ),
    Scenario(_deadlock("h5py exception", 2, _CLOSE, "KeyError"), _h5py("exception"), _marked),
]

SCENARIOS = {one.case.name: one for one in _LAMMPS + _GROMACS + _HPCC + _PETSC4PY + _H5PY}


@contextlib.contextmanager
def started(scenario):
    """The scenario's job on this machine, once it has settled."""
    with tempfile.TemporaryDirectory(prefix="padbpy-tests-") as name:
        folder = Path(name)
        shutil.copytree(INPUTS / scenario.case.source, folder, dirs_exist_ok=True)
        command = scenario.prepare(folder)
        if scenario.fifo:
            (folder / scenario.fifo).unlink(missing_ok=True)
            os.mkfifo(folder / scenario.fifo)
        argv = [OPEN_MPI.tool("mpirun"), *OPEN_MPI.flags, "-n", RANKS, *ANNOUNCED, *command]
        with running(argv, RANKS, _ONE_THREAD, cwd=folder) as job:
            _settle(scenario, job, folder)
            for pid in family(job):
                make_idle(pid)
            yield job


def _settle(scenario, job, folder):
    def reached():
        assert job.process.poll() is None, f"the job ended:\n{job.output()}"
        return scenario.reached(job, folder)

    def pids():
        return [process.pid for process in launched(job)]

    wait_for(reached, f"{scenario.case.name} to get under way", seconds=180)
    if scenario.stopped is not None:
        await_turns(pids)  # into the main loop: RandomAccess first makes a short trial run
        pid = job.pids[scenario.stopped]
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: state(pid) == "T", "the rank to stop")
        assert reached(), "the rank was stopped too late"
    await_turns(pids)
