"""Running the setting hang-command, so that nothing that it does or fails to do touches the job.

It has a session of its own, and none of the job's streams. What it leaves in the background is
neither awaited nor ended, since that is how many mail programs deliver.
"""

from __future__ import annotations

import contextlib
import io
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import IO, Callable, TextIO

import psutil

from padbpy.agent.linux import procfs
from padbpy.agent.ranks.processes import HANG_COMMAND_VARIABLE, hang_command_mark
from padbpy.cli.output import say, warn
from padbpy.cli.run.processes import lives, send, wait, with_descendants
from padbpy.config.settings import Settings
from padbpy.model.diagnosis import Diagnosis
from padbpy.model.ranges import fold
from padbpy.model.snapshot import Snapshot
from padbpy.privacy.masking import released
from padbpy.report import verdict
from padbpy.text import terminal, words
from padbpy.text.layout import cut

_LONGEST_LIST = 64 << 10  # the kernel starts no program with a variable of twice that
_LONGEST_SUMMARY = 2000
_KEPT_BYTES = 64 << 10
_SHOWN_LINES = 10
_LONGEST_LINE = 300
_PARTING_SECONDS = 2  # between SIGTERM and SIGKILL, in which a debugger can let go of a rank
_KEEP_ALIVE_SECONDS = 120
# The monitor may be killed at any moment, as when the job ends. This shell's input then closes.
_WATCHDOG = f"""
trap '' HUP INT TERM USR1 USR2
read -r group || exit
read -r _
kill -TERM -$group && kill -CONT -$group || exit
sleep {_PARTING_SECONDS}
kill -KILL -$group
"""


def variables(snapshot: Snapshot, diagnosis: Diagnosis, *, ending: bool) -> dict[str, str]:
    """What the command is told. Each value is one line, and empty where it is not known.

    Settings are read from variables that begin with PADB_, which these do not.
    """
    seen = snapshot.table
    in_order = chain(*(finding.suspects for finding in diagnosis.findings), diagnosis.suspects)
    first = next((seen[number] for number in in_order if number in seen), None)
    told = {
        "JOB": snapshot.job.id,
        "VERDICT": diagnosis.verdict,
        "SUSPECTS": cut(fold(diagnosis.suspects), _LONGEST_LIST, mark="", at=",").rstrip(","),
        "SUMMARY": cut(verdict.summary(snapshot, diagnosis), _LONGEST_SUMMARY),
        "ENDING": "yes" if ending else "no",
        "RANK": str(first.rank) if first else "",
        "HOST": first.host if first else "",
        "PID": str(first.pid) if first else "",
    }
    return {f"PADBPY_{name}": terminal.printable(value) for name, value in told.items()}


def started(process: psutil.Process) -> bool:
    """Whether this monitor's command did, though it may have lost its parent since."""
    with contextlib.suppress(psutil.Error, OSError):
        return bool(process.environ().get(HANG_COMMAND_VARIABLE) == _mark())
    return False


def _mark() -> str:
    supervisor = os.getppid()
    return hang_command_mark(supervisor, procfs.stat(supervisor))


def rehearse(command: str) -> None:
    """Say now if the shell cannot read it, and not only at a hang, when nobody is watching."""
    with contextlib.suppress(OSError):
        argv = [b"/bin/sh", b"-n", b"-c", command.encode()]
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode > 0:
            why = released(done.stderr.decode(errors="backslashreplace")).partition("\n")[0]
            warn(f"hang-command will fail, as the shell cannot read it: {cut(why, _LONGEST_LINE)}")


def run(
    settings: Settings,
    environ: Mapping[bytes, bytes],
    told: Mapping[str, str],
    report: Callable[[TextIO], None],
    keep_alive: Callable[[], None],
) -> None:
    """Run it to its end or its deadline, and say on stderr how it went."""
    added = {**told, HANG_COMMAND_VARIABLE: _mark()}
    environ = {**environ, **{name.encode(): value.encode() for name, value in added.items()}}
    seconds = settings.hang_command_timeout
    try:
        with _started(settings.hang_command, environ) as process:
            assert process.stdin and process.stdout
            tail = _Tail(process.stdout)
            threading.Thread(target=_feed, args=(process.stdin, report), daemon=True).start()
            status = _await(process, seconds, keep_alive)
    except (OSError, RuntimeError) as error:  # no room for a process, or for a thread
        warn(f"cannot run hang-command: {error}")
        return
    for line in tail.lines():
        say(f"hang-command: {line}")
    if status is None:
        warn(f"hang-command was ended after {seconds:g}s; see hang-command-timeout")
    elif status:
        (how,) = words.ending(None, -status) if status < 0 else words.ending(status, None)
        warn(f"hang-command failed with {how}")


@contextlib.contextmanager
def _started(command: str, environ: Mapping[bytes, bytes]) -> Iterator[subprocess.Popen[bytes]]:
    """It is ended if it still runs when the block is left, or when this process dies."""

    def shell(script: str, output: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["/bin/sh", "-c", script.encode()],  # as its file had it, whatever the locale
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environ,
            start_new_session=True,
        )

    with shell(_WATCHDOG, subprocess.DEVNULL) as watchdog, contextlib.ExitStack() as stack:
        assert watchdog.stdin
        stack.callback(watchdog.kill)
        process = shell(command, subprocess.PIPE)
        stack.callback(_end, process)
        os.write(watchdog.stdin.fileno(), b"%d\n" % process.pid)
        yield process


def _await(
    process: subprocess.Popen[bytes], seconds: float, keep_alive: Callable[[], None]
) -> int | None:
    """Its status, or None if the time ran out."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(min(deadline - time.monotonic(), _KEEP_ALIVE_SECONDS))
        if time.monotonic() >= deadline:
            return None
        keep_alive()


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    members = _session(process.pid)
    send(members, signal.SIGTERM)
    send(members, signal.SIGCONT)
    wait(lambda: not any(map(lives, members)), _PARTING_SECONDS)
    members = with_descendants(members + _session(process.pid))
    send(members, signal.SIGKILL)
    # Not for ever, since one may be writing to a file system that has stalled.
    wait(lambda: not any(map(lives, members)), _PARTING_SECONDS)
    process.poll()


def _session(leader: int) -> list[psutil.Process]:
    """With the descendants that have left it."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            found += [process] * (os.getsid(process.pid) == leader)
    return with_descendants(found)


def _feed(pipe: IO[bytes], report: Callable[[TextIO], None]) -> None:
    with contextlib.suppress(OSError), io.TextIOWrapper(pipe, "utf-8") as stream:
        report(stream)


class _Tail:
    """Reads a pipe for as long as anything holds it, so that no writer blocks or gets SIGPIPE."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._kept, self._wanted = b"", True
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def lines(self) -> list[str]:
        """The last few, once the command has exited. They are masked, and only then cut."""
        self._reader.join(1)  # which is for nothing if something in the background holds the pipe
        kept, self._wanted = self._kept, False
        text = released(kept.decode(errors="backslashreplace"))
        # The start of what was kept may be the rest of a secret.
        lines = [line for line in text.splitlines()[len(kept) == _KEPT_BYTES :] if line.strip()]
        more = len(lines) > _SHOWN_LINES or len(kept) == _KEPT_BYTES
        return ["..."] * more + [cut(line, _LONGEST_LINE) for line in lines[-_SHOWN_LINES:]]

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := os.read(pipe.fileno(), _KEPT_BYTES):
                self._kept = (self._kept + data)[-_KEPT_BYTES:]
                if not self._wanted:
                    time.sleep(0.1)  # so that a flood from the background takes no processor
