"""The command, and the file that it leaves."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path

from padbpy.agent.mpi.mpich.layouts import EXAMPLE, Layout, dumps
from padbpy.config.layouts import layout_folders
from padbpy.errors import PadbError, UsageError
from padbpy.features.learn_mpi.learn import learn
from padbpy.features.mode import COMPLETE, EVERY_FLAG, SETTINGS_FLAGS, Command, Flags
from padbpy.features.request import Request
from padbpy.text import terminal


def _run(request: Request) -> int:
    try:
        compiler = shlex.split(request.learn_mpi or "")
    except ValueError:
        compiler = []
    if not compiler:
        raise UsageError("--learn-mpi needs a C compiler", remedy=f"write {EXAMPLE}")
    folder = Path(layout_folders(request.settings)[0])
    _prepare(folder, shared=bool(request.settings.mpi_layouts))
    layout = learn(compiler, request.command, _say)
    path = folder / _file_name(layout)
    unfinished = path.with_suffix(f".{os.getpid()}")
    unfinished.write_text(dumps([layout]))
    unfinished.chmod(0o644)
    unfinished.replace(path)
    _say(f"Wrote {path}.")
    if not request.settings.mpi_layouts:
        _say("For other users, copy it to a folder that mpi-layouts names in /etc/padb.conf.")
    return COMPLETE


def _prepare(folder: Path, *, shared: bool) -> None:
    """Before the probe waits for its turn on a node."""
    try:
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        if is_new and shared:  # an administrator's umask would hide it from the users
            folder.chmod(folder.stat().st_mode | 0o055)
        problem = None if os.access(folder, os.W_OK) else "Permission denied"
    except OSError as error:
        problem = error.strerror
    if problem:
        raise PadbError(
            f"cannot write to {folder}: {problem}",
            remedy="add -Ompi-layouts=FOLDER, or -Ompi-layouts= to keep the layout for yourself",
        )


def _file_name(layout: Layout) -> str:
    parts = (layout.vendor, layout.version, layout.device, layout.comm.size, layout.request.size)
    return re.sub(r"[^\w.]+", "-", " ".join(map(str, filter(None, parts))).lower()) + ".json"


def _say(line: str) -> None:
    terminal.write([line], sys.stdout)
    sys.stdout.flush()


LEARN_MPI = Command(
    "learn_mpi",
    "--learn-mpi",
    _run,
    Flags((EVERY_FLAG,), (*SETTINGS_FLAGS, "command", "debug", "debug_file"), f"write {EXAMPLE}"),
)
