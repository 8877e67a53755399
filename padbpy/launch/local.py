"""Starting an agent on this host. One may start early, and load while padbpy itself does.

So this imports little.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from padbpy import agent, ulimit
from padbpy.agent.linux import limits

SCRIPT = os.path.join(os.path.dirname(os.path.abspath(agent.__file__)), "__main__.py")

# An agent that has been asked nothing yet, with its environment.
_early: list[tuple[subprocess.Popen[bytes], dict[str, str]]] = []


def command() -> list[str]:
    """Absolute paths, which hold on every node that shares this installation's file system."""
    return [sys.executable, "-I", "-S", SCRIPT]


def agent_variables() -> dict[str, str]:
    """What the agent needs in its environment. A Python from a module may need its libraries."""
    passed = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if os.environ.get(name)}
    return {agent.AGENT_VARIABLE: "1", **passed, **ulimit.economical_environ()}


def start_early(job_id: str) -> None:
    """If that is the pid of a process that this user may read, an agent will be wanted here.

    Not within a scheduler's job, which may have a memory limit that only the scheduler knows.
    """
    if not job_id.isdecimal() or any(name.endswith(("_JOB_ID", "_JOBID")) for name in os.environ):
        return
    with contextlib.suppress(OSError):
        os.readlink(f"/proc/{job_id}/exe")
        if limits.has_room(limits.ROOM_TO_START):
            environ = {**os.environ, **agent_variables()}
            _early.append((start(command(), environ, {}), environ))


def end_early() -> None:
    """End the early agent, unless it has been put to use."""
    while _early:
        with _early.pop()[0] as process:
            process.kill()


def start(
    argv: Sequence[str], environ: Mapping[str, str], options: Mapping[str, Any]
) -> subprocess.Popen[bytes]:
    """An agent or a launcher of agents. `options` are for Popen. Raises OSError."""
    for process, its_environ in _early:
        if (process.args, its_environ) == (argv, environ) and not options and _lives(process):
            return _early.pop()[0]
    end_early()
    # Its own session keeps Ctrl-C from it: srun would answer by killing the step outright.
    return subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environ,
        start_new_session=True,
        **options,
    )


def _lives(process: subprocess.Popen[bytes]) -> bool:
    return process.poll() is None
