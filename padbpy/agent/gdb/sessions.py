"""The two ways to put a rank in front of gdb: a capture served to it, or a real attach.

gdb attaches with SIGSTOP. Killed at the wrong moment, it leaves that signal behind and the rank
stops for good. The guardian is a shell in a session of its own, so it outlives the agent, and it
acts when its input ends with no word that gdb has let go.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture import safety
from padbpy.agent.capture.copies import Capture
from padbpy.agent.capture.hold import observe
from padbpy.agent.capture.images import Module
from padbpy.agent.capture.target import Target
from padbpy.agent.gdb.mi import Gdb, GdbFailed, console
from padbpy.agent.gdb.stub import Stub
from padbpy.agent.linux import limits, procfs
from padbpy.model.job import Note
from padbpy.runtimes import is_runtime

_GUARDIAN = """
trap '' HUP INT TERM PIPE
gdb=$1 rank=$2 was_stopped=$3
echo ready
read -r word
[ "$word" = released ] && exit
kill -KILL "$gdb"
tries=0
while [ $((tries += 1)) -le 100 ] && grep -q '^State:.[^ZX]' "/proc/$gdb/status"; do
    sleep 0.01
done
[ "$was_stopped" = yes ] || kill -CONT "$rank"
"""
_LEAST_MEMORY = 96 * limits.MB  # for one gdb, and as much again is left to the job
_MOST_MEMORY = 4096 * limits.MB
_MOST_AT_ONCE = 8
_UNSAFE = (
    "on this architecture gdb would have to stop it, which could cut its system calls short;"
    " -Ounwinder=gdb-attach takes that risk"
)


class GdbLimits(NamedTuple):
    program: str
    width: int  # how many may run at once
    memory: int  # for each


def gdb_limits(name: str, search_path: str) -> GdbLimits | Note:
    """What gdb may use on this node, or why it cannot run."""
    program = shutil.which(name, path=search_path) or shutil.which(name)
    if not program:
        return Note(f"{name} was not found", "install gdb on the nodes, or name it with -Ogdb=PATH")
    room = limits.headroom()
    room = _MOST_MEMORY if room is None else room // 2
    if room < _LEAST_MEMORY:
        return Note(
            f"gdb was not run: the job has only {2 * room // limits.MB} MB of memory to spare",
            "use -Olaunch-mode=ssh where ssh logins are not counted against the job",
        )
    width = max(1, min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE, room // (512 * limits.MB)))
    return GdbLimits(os.path.abspath(program), width, min(_MOST_MEMORY, room // width))


@contextlib.contextmanager
def served(
    allowed: GdbLimits, deadline: float, target: Target, capture: Capture, modules: Iterable[Module]
) -> Iterator[Gdb]:
    """gdb on a capture, knowing only `modules`: loading libraries is where its time goes."""
    assert NATIVE
    modules = list(modules)
    files = [module.image.elf.fd for module in modules]
    with (
        contextlib.closing(Stub(target, capture, NATIVE)) as stub,
        contextlib.closing(Gdb(allowed.program, deadline, allowed.memory, files=files)) as gdb,
    ):
        for module in modules:
            image = module.image
            folders = "/usr/lib/debug:" + image.root + "/usr/lib/debug"
            # The C library's debug information is large, and its variables interest nobody.
            skip = is_runtime(image.name)
            gdb.ask_all(
                [
                    console(f"set debug-file-directory {'/dev/null' if skip else folders}"),
                    console(f"add-symbol-file /proc/self/fd/{image.elf.fd} -o {module.bias:#x}"),
                ]
            )
        gdb.ask(console("set remotetimeout 30"))
        gdb.ask(f"-target-select remote {stub.device}")
        yield gdb


@contextlib.contextmanager
def attached(allowed: GdbLimits, deadline: float, pid: int, *, force: bool) -> Iterator[Gdb]:
    """gdb on the process itself, if stopping it harms no system call, or with `force`."""
    before = safety.harmless_sleeps(pid)
    if not (force or before):
        raise GdbFailed(_UNSAFE)
    with contextlib.closing(Gdb(allowed.program, deadline, allowed.memory)) as gdb:
        states = {thread.state for thread in observe(pid)}
        if "D" in states:  # gdb would never return, and its SIGSTOP would stay pending
            raise GdbFailed("it is in uninterruptible sleep (state D)")
        if procfs.status(pid)["TracerPid"] != "0":  # the guardian's SIGCONT would disturb it
            raise PermissionError(pid)
        gdb.ask_all([console("set libthread-db-search-path /dev/null")])
        with _guardian(gdb.pid, pid, was_stopped="T" in states):
            if not force and safety.harmless_sleeps(pid) != before:
                raise GdbFailed(_UNSAFE)
            gdb.ask(f"-target-attach {pid}")
            yield gdb
            gdb.ask("-target-detach")


@contextlib.contextmanager
def _guardian(gdb: int, rank: int, *, was_stopped: bool) -> Iterator[None]:
    """The block must attach, and detach again before it ends normally."""
    with subprocess.Popen(
        [
            "/bin/sh",
            "-c",
            _GUARDIAN,
            "guardian",
            str(gdb),
            str(rank),
            "yes" if was_stopped else "no",
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": "/usr/bin:/bin", "PADBPY_AGENT": "1"},
        start_new_session=True,
    ) as guardian:
        assert guardian.stdin and guardian.stdout
        if guardian.stdout.readline() != b"ready\n":
            raise GdbFailed("its guardian did not start")
        yield
        guardian.stdin.write(b"released\n")
