"""Answering `Execute`: a command for each rank, with limits on its time and output."""

from __future__ import annotations

import contextlib
import os
import pwd
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping

from padbpy.agent.linux import procfs, timeout
from padbpy.agent.probes.describe import lives
from padbpy.agent.ranks.node import LocalRank, Node
from padbpy.model.probes import Output, Probed
from padbpy.protocol.probes import Execute, Probes
from padbpy.protocol.requests import AGENT_VARIABLE

_MOST_BYTES = 256 << 10  # for each rank
_AT_ONCE = 8
_PARTING_SECONDS = 0.5  # between SIGTERM and SIGKILL, in which a debugger can let go of the rank
# The first shell ends the whole group when its input closes, so nothing outlives a killed agent.
_SCRIPT = """
exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -TERM 0; sleep 1; kill -KILL 0) >/dev/null 2>&1 &
exec /bin/sh -c "$1" sh 3<&-
"""


def execute(node: Node, request: Execute, deadline: float) -> Probes:
    ranks = node.among(request.ranks)
    end = min(deadline, time.monotonic() + request.seconds)
    _stop_being_root(ranks)
    environ = {**os.environ, "PATH": f"{node.options.path}:{os.environ.get('PATH', os.defpath)}"}

    def run(rank: LocalRank) -> Probed:
        pid = rank.process.pid
        if not lives(pid, rank.process.stat.started):
            return Probed(pid, gone=True)
        if os.geteuid() == 0 and _uid(procfs.status(pid)) != 0:
            return Probed(pid, problem="the command was not run: it would have run as root")
        if time.monotonic() >= end:
            return Probed(pid, problem="the command was not run: the time limit was reached")
        command = request.command.replace("%p", str(pid)).replace("%r", str(rank.rank))
        output, problem = _run(command, environ, end, request.seconds)
        if output.status in (126, 127) or (output.status and request.must_succeed):
            problem = f"the command failed with status {output.status}"
        return Probed(pid, output=output, problem=problem)

    patience = request.seconds + 4 * _PARTING_SECONDS
    results = timeout.each(run, ranks, patience=patience, deadline=deadline, width=_AT_ONCE)
    return Probes(
        tuple(
            result
            if isinstance(result, Probed)
            else Probed(rank.process.pid, problem=f"the command failed: {result}")
            for rank, result in zip(ranks, results)
        )
    )


def _uid(status: Mapping[str, str]) -> int:
    return int(status["Uid"].split()[0])


def _stop_being_root(ranks: list[LocalRank]) -> None:
    for rank in ranks if os.geteuid() == 0 else ():
        try:
            status = procfs.status(rank.process.pid)
        except OSError:
            continue
        if _uid(status) == 0 or not lives(rank.process.pid, rank.process.stat.started):
            continue
        from padbpy.agent.capture import privilege

        # The owner can read the command's environment, so none of root's goes into it.
        environ = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        with contextlib.suppress(KeyError):
            user = pwd.getpwuid(_uid(status))
            environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
        os.environ.clear()
        os.environ.update({**environ, AGENT_VARIABLE: "1"})
        os.chdir("/")
        privilege.become_owner_of(status)
        return


def _run(
    command: str, environ: Mapping[str, str], end: float, seconds: float
) -> tuple[Output, str | None]:
    process = subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "padbpy", command],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environ,
        start_new_session=True,
    )
    assert process.stdin and process.stdout and process.stderr
    with process.stdin, process.stdout, process.stderr:
        data = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
        problem = None
        if not _read(data, process.pid, end):
            full = sum(map(len, data.values())) > _MOST_BYTES
            limit = f"{_MOST_BYTES >> 10} kB of output" if full else f"{seconds:g} s"
            problem = f"the command was ended after {limit}"
            os.killpg(process.pid, signal.SIGTERM)
            parting = time.monotonic() + _PARTING_SECONDS
            while not _has_exited(process.pid) and time.monotonic() < parting:
                time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)  # its leader is not yet reaped, so the id is ours
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_PARTING_SECONDS)
    stdout, stderr = (_lines(bytes(output[:_MOST_BYTES])) for output in data.values())
    return Output(stdout, stderr, None if problem else process.returncode), problem


def _read(data: dict[int, bytearray], pid: int, end: float) -> bool:
    """Whether the command finished within its limits."""
    with selectors.PollSelector() as selector:
        for fd in data:
            selector.register(fd, selectors.EVENT_READ)
        while selector.get_map() or not _has_exited(pid):
            left = end - time.monotonic()
            if left <= 0 or sum(map(len, data.values())) > _MOST_BYTES:
                return False
            for key, _ in selector.select(left if selector.get_map() else 0.002):
                if chunk := os.read(key.fd, 65536):
                    data[key.fd] += chunk
                else:
                    selector.unregister(key.fd)
    return True


def _has_exited(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _lines(data: bytes) -> tuple[str, ...]:
    text = data.decode(errors="backslashreplace")
    return tuple(text.removesuffix("\n").split("\n")) if text else ()
