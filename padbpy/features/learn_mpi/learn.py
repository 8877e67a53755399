"""Building the probe, and running it under the site's launcher until a layout has been proven."""

from __future__ import annotations

import json
import os
import pickle
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable, TypeVar

from padbpy.agent.mpi.mpich.layouts import Counts, FabricLayout, Layout, dumps
from padbpy.errors import PadbError
from padbpy.features.learn_mpi import files, rank
from padbpy.features.learn_mpi.fit import fit
from padbpy.features.learn_mpi.libfabric import merged
from padbpy.features.learn_mpi.observe import Observation
from padbpy.features.learn_mpi.probe import RANKS, NotLearnt
from padbpy.features.learn_mpi.tasks import Checked

Answer = TypeVar("Answer")

_SECONDS = 600  # for one run, which may wait in a scheduler's queue
_EXAMPLE = f"mpiexec -n {RANKS}, or srun -N 1 -n {RANKS}"
# These make a library use its network between the ranks of one node. Each ignores the others'.
_APART = {files.NO_NODE: "1", "I_MPI_FABRICS": "ofi"}
_TOGETHER = {"I_MPI_FABRICS": "shm:ofi"}  # on one node, Intel MPI would leave its network out
# These need no card, and have the same kinds of list as verbs and efa.
_PROVIDERS = {
    "the default provider": {},
    **{f"FI_PROVIDER={name}": {"FI_PROVIDER": name} for name in ("tcp", "tcp;ofi_rxm", "shm")},
}
_PATHS = {
    "node": "Within a node",
    "own": "Between nodes",
    "ucx": "Over UCX",
    "libfabric": "Over libfabric",
}


class _NotRun(NotLearnt):
    """The probe left no answer, so nothing is known of the library."""


def learn(compiler: Sequence[str], launcher: Sequence[str], say: Callable[[str], object]) -> Layout:
    """Works in a folder under the current one, which the launcher's node is likely to see."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="padbpy-probe-", dir=".")
    except OSError as error:
        raise PadbError(
            f"cannot make a folder here for the probe: {error.strerror}",
            remedy="change to a folder that you can write, and that the nodes can see",
        ) from None
    with folder:
        runner = _Runner(Path(folder.name).absolute(), launcher)
        runner.build(compiler)
        try:
            return _learn(runner, say)
        except _NotRun as error:
            raise PadbError(
                str(error),
                remedy=f"after --, give the library's own launcher as separate words, as in "
                f"{_EXAMPLE}; work in a folder that its node can see and run programs from",
            ) from None
        except NotLearnt as error:
            raise PadbError(
                f"no layout was made: {error}",
                remedy=f"give the library's own launcher, for {RANKS} ranks on one node, as in "
                f"{_EXAMPLE}; if you did, padbpy cannot read this build's queues",
            ) from None


def _learn(runner: _Runner, say: Callable[[str], object]) -> Layout:
    together = runner.run(Observation, _TOGETHER)
    say(f"Found {together.build.name} ({together.build.device or 'an unknown device'}).")
    environs = [_TOGETHER]
    apart = []
    for environ in _networks(together.build.device or ""):
        try:
            apart.append(runner.run(Observation, environ))
            environs.append(environ)
        except NotLearnt as error:
            told = " ".join(f"{name}={value}" for name, value in environ.items())
            say(f"With {told} the probe failed, so that network is left out: {error}")
    layout = fit(together, apart)
    checks = [runner.run(Checked, environ, layout) for environ in environs]
    if not any(checked.queues for checked in checks) and layout.request.posted:
        raise NotLearnt("no queue could be read with what was learnt")
    for checked in {checked.path: checked for checked in checks}.values():
        say(_describe(checked))
    hidden = {
        path: tuple(sorted({queue for c in checks if c.path == path for queue in c.hidden}))
        for path in sorted({checked.path for checked in checks if checked.hidden})
    }
    layout = replace(layout, counts=_common_counts(checks), hidden=hidden or None)
    for environ, checked in zip(environs, checks):
        if checked.path == "libfabric":
            return replace(layout, libfabric=_learn_fabric(runner, environ, layout, say))
    return layout


def _learn_fabric(
    runner: _Runner, environ: Mapping[str, str], layout: Layout, say: Callable[[str], object]
) -> FabricLayout | None:
    found = {}
    for name, provider in _PROVIDERS.items():
        try:
            found[name] = runner.run(FabricLayout, {**environ, **provider}, layout)
        except NotLearnt as error:
            if not provider:
                say(f"With {name}, receives from other nodes cannot be read: {error}")
    if not found:
        return None
    say(f"Receives from other nodes are read with: {', '.join(found)}.")
    return merged(list(found.values()))


def _networks(device: str) -> Iterator[dict[str, str]]:
    """The variables that choose each network library that a device lists, as in "ch4:ucx ofi"."""
    modules = device.partition(":")[2].replace(",", " ").split()
    if device.startswith("ch4") and modules[1:]:
        yield from ({**_APART, "MPIR_CVAR_CH4_NETMOD": name.partition(":")[0]} for name in modules)
    else:
        yield _APART


def _common_counts(checks: Sequence[Checked]) -> Counts | None:
    """For each path, if every run that took it found counts."""
    failed = {checked.path for checked in checks if not checked.counts}
    proven = [c.counts for c in checks if c.counts and c.path not in failed]
    fields = {path: found for counts in proven for path, found in counts.fields.items()}
    return Counts(proven[0].landmarks, fields) if proven else None


def _describe(checked: Checked) -> str:
    names = [name.replace("unexpected", "unexpected messages") for name in checked.queues]
    read = ["communicators", *names, *["message counts"] * bool(checked.counts)]
    return f"{_PATHS.get(checked.path, 'Over its network')}, padbpy reads: {', '.join(read)}."


class _Runner:
    def __init__(self, folder: Path, launcher: Sequence[str]) -> None:
        self._folder = folder
        self._launcher = launcher

    def build(self, compiler: Sequence[str]) -> None:
        source = Path(__file__).with_name("probe.c")
        remedy = "give the library's C compiler, as in --learn-mpi mpicc, or cc on a Cray"
        program = self._folder / files.PROGRAM
        status, said = self._call([*compiler, str(source), "-o", str(program)])
        if status != 0 or not program.exists():
            raise PadbError(
                f"{shlex.join(compiler)} did not build the probe: {said}", remedy=remedy
            )

    def run(
        self, kind: type[Answer], environ: Mapping[str, str], layout: Layout | None = None
    ) -> Answer:
        answer = self._folder / files.ANSWER
        answer.unlink(missing_ok=True)
        (self._folder / files.VARIABLES).write_text(json.dumps(environ))
        (self._folder / files.TASK).write_text(kind.__name__)
        if layout:
            (self._folder / files.LAYOUT).write_text(dumps([layout]))
        _, said = self._call(
            [*self._launcher, sys.executable, "-m", rank.__name__, str(self._folder)]
        )
        os.listdir(self._folder)  # so that NFS forgets that there was no answer
        if not answer.exists():
            raise _NotRun(f"{shlex.join(self._launcher)} did not run the probe: {said}")
        found = pickle.loads(answer.read_bytes())
        if not isinstance(found, kind):
            raise found
        return found

    def _call(self, argv: list[str]) -> tuple[int | None, str]:
        """Its exit status, and the end of its output."""
        with open(self._folder / "output", "w+", errors="replace") as output:
            try:
                child = subprocess.Popen(
                    argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )
            except OSError as error:
                return None, str(error.strerror)
            try:
                status = child.wait(_SECONDS)
            except subprocess.TimeoutExpired:
                return None, f"it had not ended after {_SECONDS} seconds"
            finally:
                _end(child)
            output.seek(0)
            words = " ".join(output.read().replace("==", "").split())
        return status, words[:400] or f"it ended with status {status}"


def _end(child: subprocess.Popen[bytes]) -> None:
    """A launcher ends its ranks when it is interrupted. srun must be told twice."""
    for number in (signal.SIGINT, signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        child.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.5 if number == signal.SIGINT else 5)
