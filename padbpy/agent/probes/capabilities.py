"""Finding out what this node has, for --check and for the notes of an agent that was sent here."""

from __future__ import annotations

import importlib.util
import os
import shutil
import signal
import subprocess
import sys

from padbpy.agent import SENT
from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import hold
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import permissions
from padbpy.agent.stacks import libdw
from padbpy.model.snapshot import Note
from padbpy.protocol.probes import Capabilities, CheckNode

_PACKAGES = {
    "pygdbmi": "variables",
    "capstone": "the arguments of MPI calls, polling loops",
    "pystack": "Python frames",
    "elftools": "the queues of unusual Open MPI builds",
}


def lacking() -> tuple[str, ...]:
    return tuple(use for name, use in _PACKAGES.items() if not importlib.util.find_spec(name))


def note() -> Note:
    lost = f"; unavailable that way: {', '.join(lacking())}" if lacking() else ""
    return Note(
        f"the node cannot see padbpy's installation, so the agent was sent to it{lost}",
        "install padbpy on a file system that the nodes share" if lost else None,
    )


def examine(request: CheckNode, deadline: float) -> Capabilities:
    options = request.options
    sys.path += [folder for folder in options.python_path if folder not in sys.path]
    return Capabilities(
        ".".join(map(str, sys.version_info[:3])),
        SENT,
        lacking(),
        None if NATIVE else os.uname().machine,
        bool(libdw.library()),
        *_gdb(options.gdb, options.path),
        permissions.yama_scope(),
        os.geteuid() == 0,
        _pause_a_child() if NATIVE else None,
    )


def _gdb(name: str, path: str) -> tuple[str | None, str | None]:
    program = shutil.which(name, path=path) or shutil.which(name)
    if not program:
        return None, f"{name} was not found"
    try:
        done = subprocess.run(
            [program, "-nx", "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, f"{program} does not run: {error}"
    first = (done.stdout or done.stderr).decode(errors="replace").partition("\n")[0][:200]
    return (None, f"{program} does not run: {first}") if done.returncode else (first, None)


def _pause_a_child() -> str | None:
    command = [sys.executable, "-I", "-S", "-c", "print(flush=True); open(0).read()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        child.stdout.readline()
        try:
            target = Target(child.pid, Images())
        except OSError:
            return permissions.explain(child.pid)[0]
        child.send_signal(signal.SIGSTOP)  # so that it is safe to take hold of at once
        os.waitid(os.P_PID, child.pid, os.WSTOPPED)
        try:
            refusal = hold.hold(target).refusal
        finally:
            child.kill()
        target.close()
        return refusal[0] if refusal else None
