"""Answering `CheckNode`: what this node has, for --check."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import sys

from padbpy.agent import installation
from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import hold
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.perf import Sampler
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import permissions, procfs
from padbpy.agent.ranks.node import Node
from padbpy.agent.stacks import libdw
from padbpy.protocol.probes import Capabilities, CheckNode

# Verbs (InfiniBand, RoCE, EFA), Slingshot, Omni-Path, True Scale, Aries and BXI.
_FABRICS = (
    *("/sys/class/infiniband/*", "/dev/cxi[0-9]*", "/dev/hfi1*", "/dev/ipath*"),
    *("/dev/kgni*", "/dev/bxi*"),
)


def check_node(node: Node, request: CheckNode, deadline: float) -> Capabilities:
    options, paranoia = request.options, _paranoia()
    installation.add_library_folders(options.python_path)
    return Capabilities(
        ".".join(map(str, sys.version_info[:3])),
        installation.SENT,
        installation.missing_features(),
        None if NATIVE else os.uname().machine,
        bool(libdw.library()),
        *_gdb(options.gdb, options.path),
        permissions.yama_scope(),
        os.geteuid() == 0,
        permissions.may_trace_any(),
        _pause_a_child() if NATIVE else None,
        tuple(sorted(os.path.basename(path) for kind in _FABRICS for path in glob.glob(kind))),
        _perf_is_refused(paranoia),
        paranoia,
    )


def _paranoia() -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return int(procfs.read("/proc/sys/kernel/perf_event_paranoid"))
    return None


def _perf_is_refused(paranoia: int | None) -> bool:
    """Root's own try says too little, since its agent becomes the job's owner."""
    if not NATIVE or (os.geteuid() == 0 and (paranoia or 0) > 2):
        return True
    try:
        Sampler(os.getpid(), 0, NATIVE).close()
    except OSError:
        return True
    return False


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
