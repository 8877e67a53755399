"""Agents by pdsh: one long-lived pdsh for each batch of hosts, and a short one for each request.

A holder keeps the agent's input on a pipe. Each request is then a further login, which writes
to that pipe through /proc.
"""

from __future__ import annotations

import base64
import contextlib
import gzip
import os
import queue
import re
import shlex
import shutil
import subprocess
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from functools import partial
from typing import Callable, NamedTuple

import psutil

from padbpy.config.settings import Settings
from padbpy.launch.link import Inbox, Link, ending, last_words
from padbpy.launch.request import Request
from padbpy.lazy import dataclass
from padbpy.protocol import framing

_PIECE = 45_000  # in base64 it stays well under the kernel's 128 kB for one argument
_LABELLED = re.compile(rb"(pdsh@[^\s:]*: )?([^\s:]+): (.*)", re.DOTALL)
_EXITED = re.compile(rb"exited with exit code (\d+)")
# Ends pdsh when padbpy's end of this shell's input closes, however padbpy ends.
_GUARD = 'exec 3<&0; "$@" </dev/null 3<&- & exec >/dev/null 2>&1; read x <&3; kill $!; wait'


class Line(NamedTuple):
    host: str | None
    text: bytes
    from_pdsh: bool  # rather than from the host


def parse(line: bytes) -> Line:
    match = _LABELLED.fullmatch(line)
    if not match:
        return Line(None, line, True)
    return Line(match[2].decode(errors="replace"), match[3], bool(match[1]))


# Both scripts are free of quotes and of `!` for csh, and of `%`, which some modules expand.
def holder(token: str, command: str) -> str:
    """Says `TOKEN holds PID`, runs the command, and says `TOKEN ended STATUS`."""
    # Input ends with the connection, or at once under `ssh -n`. Only a failed write is proof.
    hold = (
        f"exec 9>&1 >&3; read p x </proc/self/stat; echo; echo {token} holds $p; "
        "while read x; do :; done; while echo; do sleep 1; done"
    )
    text = base64.b64encode(os.fsencode(command)).decode()
    run = f'/bin/sh -c "$(echo {text} | base64 -d)" 3>&-; s=$?; echo; echo {token} ended $s'
    return f"exec /bin/sh -c 'exec 3>&1; ({hold}) | ({run})'"


def feeders(token: str, pids: Iterable[int], line: bytes) -> Iterator[str]:
    """Commands that each give a piece of the line to one of these holders, and say `TOKEN fed`."""
    # The pid may be another host's, or reused. It is checked again once the pipe is open.
    ours = f"test -O /proc/$p && test -p /proc/$p/fd/9 && grep -qs {token}.holds /proc/$p/cmdline"
    listed = " ".join(map(str, sorted(set(pids))))
    for start in range(0, len(line), _PIECE):
        text = base64.b64encode(gzip.compress(line[start : start + _PIECE])).decode()
        yield (
            f"exec /bin/sh -c 'echo; for p in {listed}; do {ours} && exec 8>>/proc/$p/fd/9 && "
            f"{ours} && echo {text} | base64 -d | gzip -dc >&8 && echo {token} fed && exit; "
            f"done; echo {token} ended'"
        )


class _Pdsh:
    """How to run pdsh here."""

    def __init__(self, settings: Settings) -> None:
        if not shutil.which("pdsh"):
            raise FileNotFoundError("pdsh was not found")
        extra = f"{os.environ.get('PDSH_SSH_ARGS_APPEND', '')} -T -oBatchMode=yes"
        self._environ = {**os.environ, "PDSH_SSH_ARGS_APPEND": extra.strip()}
        self._shell = [os.path.expanduser(word) for word in shlex.split(settings.remote_shell)]
        if self._shell:
            batch = ["-T", "-oBatchMode=yes"] if os.path.basename(self._shell[0]) == "ssh" else []
            self._shell = [*(word.replace("%", "%%") for word in self._shell), *batch, "%h"]
        self._module = ["-R", "exec"] if self._shell else [] if _has_chosen() else ["-R", "ssh"]

    def start(
        self, hosts: Sequence[str], command: str, hear: Callable[[Line | None], None]
    ) -> _Run:
        # A command keeps its place in pdsh's fanout until it ends.
        options = [*self._module, "-f", str(len(hosts)), "-w", ",".join(hosts)]
        return _Run(["pdsh", *options, "--", *self._shell, command], self._environ, hear)


class _Run:
    """One pdsh. `hear` is given each line, and None at the end."""

    def __init__(
        self, argv: list[str], environ: dict[str, str], hear: Callable[[Line | None], None]
    ) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "padbpy", *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,  # apart, or an unfinished line would mislabel the next
            env=environ,
            start_new_session=True,
        )
        threading.Thread(target=self._read, args=(hear,), daemon=True).start()

    def end(self) -> None:
        # Each of pdsh's logins has a session of its own, and one to a stalled host would stay.
        if self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        child.kill()
        self._release()

    def _release(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()

    def _read_errors(self, hear: Callable[[Line | None], None]) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            for line in stream:
                for part in filter(None, re.split(rb"(?=pdsh@[^\s:]*: )", line)):
                    hear(parse(part))

    def _read(self, hear: Callable[[Line | None], None]) -> None:
        assert self._process.stdout
        errors = threading.Thread(target=self._read_errors, args=(hear,), daemon=True)
        errors.start()
        with self._process.stdout as stream:
            for line in stream:
                hear(parse(line))
        errors.join(1)
        hear(None)
        self._release()


def _has_chosen() -> bool:
    """Whether the site has chosen a module. pdsh falls back on rsh, which hardly any site runs."""
    if os.environ.get("PDSH_RCMD_TYPE") or os.path.exists("/etc/pdsh/rcmd_default"):
        return True
    try:
        shown = subprocess.run(
            ["pdsh", "-q", "-w", "localhost"],  # which only lists its options
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=5,
        )
    except subprocess.TimeoutExpired:
        return True
    return not re.search(rb"^Rcmd type\s+(rsh|exec|none)\s*$", shown.stdout, re.MULTILINE)


@dataclass
class _Batch:
    hosts: tuple[str, ...]
    token: str = field(default_factory=lambda: f"padbpy-{os.urandom(6).hex()}")
    outbox: queue.SimpleQueue[bytes | None] = field(default_factory=queue.SimpleQueue)


@dataclass
class _Call:
    """What one pdsh, a holder's or a feeder's, has heard so far."""

    batch: _Batch
    holding: bool
    awaited: set[str]
    said: dict[str | None, bytes] = field(default_factory=dict)  # the last line, by host


class PdshLink(Link):
    """Each batch of hosts has a thread that feeds it requests."""

    def __init__(
        self, hosts: tuple[str, ...], inbox: Inbox, command: str, settings: Settings
    ) -> None:
        super().__init__(hosts, inbox)
        self._pdsh = _Pdsh(settings)
        self._command = command
        self._seconds = settings.connect_timeout
        self._change = threading.Condition()
        self._live = set(hosts)
        self._greeted: set[str] = set()
        self._pids: dict[str, int] = {}  # of the holders
        self._runs: set[_Run] = set()
        # pdsh labels lines with the short name, unless the hosts' domains differ.
        self._labels = {host.partition(".")[0]: host for host in hosts} | {h: h for h in hosts}
        width = settings.fanout
        self._batches = [_Batch(hosts[at : at + width]) for at in range(0, len(hosts), width)]
        threading.Thread(target=self._start, daemon=True).start()

    def send(self, request: Request) -> None:
        for batch in self._batches:  # pdsh gives all its hosts the same command
            batch.outbox.put(request.line_for(batch.hosts))

    def drop(self, host: str) -> None:
        with self._change:
            self._live.discard(host)
            self._change.notify_all()

    def hang_up(self) -> None:
        with self._change:
            self._live.clear()
            self._change.notify_all()
            runs, self._runs = self._runs, set()
        for batch in self._batches:
            batch.outbox.put(None)
        for run in runs:
            run.end()

    def wait(self, seconds: float) -> None:
        """Nothing is left: closing the connections is the only way to end the agents' input."""

    def _start(self) -> None:
        for batch in self._batches:
            self._call(batch, holder(batch.token, self._command), holding=True)
            threading.Thread(target=self._feed, args=(batch,), daemon=True).start()

    def _feed(self, batch: _Batch) -> None:
        for line in iter(batch.outbox.get, None):
            pids = [self._pids[host] for host in batch.hosts if host in self._live]
            for command in feeders(batch.token, pids, line):
                if run := self._call(batch, command, holding=False):
                    run.end()
                    self._runs.discard(run)

    def _call(self, batch: _Batch, command: str, *, holding: bool) -> _Run | None:
        """Run a command on the batch's live hosts, until each has done its part or is lost."""
        with self._change:
            hosts = [host for host in batch.hosts if host in self._live]
            if not hosts:
                return None
            call, run = _Call(batch, holding, set(hosts)), None
            try:
                run = self._pdsh.start(hosts, command, partial(self._hear, call))
                self._runs.add(run)
                self._change.wait_for(lambda: self._live.isdisjoint(call.awaited), self._seconds)
                reason = f"no answer within {self._seconds:g} s"
            except OSError as error:
                reason = f"cannot run pdsh: {error}"
            for host in call.awaited:
                self._lose(host, reason)
            return run

    def _lose(self, host: str, reason: str) -> None:
        if host in self._live:
            self.drop(host)
            self._report_lost(host, reason)

    def _hear(self, call: _Call, line: Line | None) -> None:
        with self._change:
            if line is None:
                for host in call.batch.hosts if call.holding else call.awaited:
                    said = last_words([call.said.get(None, b""), call.said.get(host, b"")])
                    self._lose(host, ending(None, said, greeted=host in self._greeted))
            elif line.host not in self._labels:
                call.said[None] = line.text
            elif (host := self._labels[line.host]) in self._live:
                self._hear_host(call, host, line)

    def _hear_host(self, call: _Call, host: str, line: Line) -> None:
        said = last_words([call.said.get(host, b"")])
        greeted = call.holding and host in self._greeted
        token = call.batch.token.encode()
        mark = re.search(token + rb" (holds|fed|ended) ?(\d*)", line.text)
        if framing.sender_of(line.text):
            self._greeted.add(host)
            call.said.pop(host, None)
            self._receive(host, line.text)
        elif line.from_pdsh and (call.holding or host in call.awaited):
            status = _EXITED.search(line.text)
            failure = ending(int(status[1]), said, greeted=greeted) if status else None
            self._lose(host, failure or last_words([line.text]))
        elif mark:
            self._hear_mark(call, host, mark, said)
        elif line.text.strip():
            call.said[host] = line.text
        started = host in self._greeted and host in self._pids
        if host in call.awaited and (started if call.holding else mark):
            call.awaited.remove(host)
            self._change.notify_all()

    def _hear_mark(self, call: _Call, host: str, mark: re.Match[bytes], said: str) -> None:
        """What a holder's or a feeder's script says of itself."""
        if mark[1] == b"holds" and mark[2]:
            self._pids[host] = int(mark[2])
        elif mark[1] == b"ended" and call.holding:
            self._lose(host, ending(int(mark[2] or 0), said, greeted=host in self._greeted))
        elif mark[1] == b"ended":
            self._lose(host, "a further login could not reach its agent")
