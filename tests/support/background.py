"""A padbpy that goes on while the test watches it."""

import contextlib
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import wait_for
from tests.support.command import PADBPY, padbpy_argv
from tests.support.jobs import OPEN_MPI_ENVIRON, make_nice, ready_pids


@dataclass
class Background:
    process: subprocess.Popen
    folder: Path
    seen: set

    @property
    def out(self):
        return (self.folder / "out").read_text()

    @property
    def err(self):
        return (self.folder / "err").read_text()

    @property
    def documents(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    def refreshed(self, times=1):
        """The latest document, once there are that many more."""
        enough = self.out.count("\n") + times
        wait_for(lambda: self.out.count("\n") >= enough, "a refresh")
        return self.documents[-1]

    def ranks(self, count):
        wait_for(lambda: len(ready_pids(self.out)) >= count, "the ranks")
        self.family()
        for pid in ready_pids(self.out).values() if count > 2 else ():  # two starve nobody
            make_nice(pid)
        return ready_pids(self.out)

    def family(self):
        with contextlib.suppress(psutil.Error):
            found = psutil.Process(self.process.pid).children(recursive=True)
            self.seen.update(found)
            return found
        return []

    def agents(self):
        found = []
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                found += [process] if "agent/__main__.py" in " ".join(process.cmdline()) else []
        return found

    def status(self):
        status = self.process.wait(timeout=120)
        assert "Traceback" not in self.err, self.err
        return status


@contextlib.contextmanager
def background(*arguments, rmgr="mpirun", program=(PADBPY,), environ=None, **popen):
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/out", "w") as out, open(f"{folder}/err", "w") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err, **popen}
            process = subprocess.Popen(
                [*program, *padbpy_argv(*arguments, rmgr=rmgr)[1:]],
                env={**os.environ, **OPEN_MPI_ENVIRON, **(environ or {})},
                start_new_session=True,
                **options,
            )
        started = Background(process, Path(folder), set())
        try:
            yield started
        finally:
            if process.poll() is None:
                started.family()
            for member in started.seen:
                with contextlib.suppress(psutil.Error):
                    member.kill()
            process.kill()
            process.wait()
