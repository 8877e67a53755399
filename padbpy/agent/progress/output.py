"""The end of the job's output, where that is a file."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import field
from itertools import groupby, takewhile

from padbpy.agent.inspect.inspector import Inspector
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.progress import tracebacks
from padbpy.agent.progress.descriptors import is_open_for
from padbpy.agent.ranks.node import SECRETS, Node
from padbpy.agent.ranks.processes import Process, Roles
from padbpy.agent.stacks.scripts import read_script
from padbpy.lazy import dataclass
from padbpy.privacy.masking import masked
from padbpy.protocol.progress import NodeOutput, Raised

_TAIL = 64 << 10
_MASKED_TAIL = 16 << 10  # which is more than any private key takes
_LINES = 5
_RECENT_RUNS = 20  # among which the lines to show are chosen
_LONGEST_LINE = 300
_MOST_PROCESSES = 1024
_MOST_FILES = 256
_MOST_EXCEPTIONS = 8
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0")  # NFS pads with NULs when appends collide


@dataclass
class _File:
    link: str  # in /proc
    written: float
    writers: set[int | None] = field(default_factory=set)  # ranks; None for a launcher or script


def latest(node: Node, deadline: float) -> NodeOutput | None:
    """None if no output goes to a file, or none has been written."""
    # The output is often on a network file system, which may be the very thing that is stuck.
    (found,) = timeout.each(_read, [node], patience=1, deadline=deadline)
    return None if isinstance(found, Exception) else found


def last_lines(text: str) -> tuple[str, ...]:
    """Masked, and only then cut. Blank lines are left out, and repeated ones are counted."""
    lines = _lines(text)
    runs = [(line, len(list(run))) for line, run in groupby(lines)]
    recent = "\n".join(line[-_MASKED_TAIL:] for line, _ in runs[-200:])[-_MASKED_TAIL:]
    SECRETS.learn_text(recent)  # such as a key, which takes many lines
    # Each rank may print a message of several lines, so repeats need not be next to each other.
    chosen = list(dict.fromkeys(line for line, _ in runs[-_RECENT_RUNS:][::-1]))[:_LINES]
    counts = Counter(takewhile(chosen.__contains__, reversed(lines)))
    more = "+" if sum(counts.values()) == len(lines) and len(text) > _TAIL / 2 else ""
    return tuple(
        (f"[{counts[line]:,}{more} times] " if counts[line] > 1 else "") + _cut(line)
        for line in reversed(chosen)
    )


def _read(node: Node) -> NodeOutput | None:
    files = sorted(_files(node), key=lambda file: -file.written)[:_MOST_FILES]
    texts = [(file, text) for file in files if (text := _tail(file.link)) is not None]
    if not files:
        return None
    raised = [one for file, text in texts for one in _exceptions(node, file, text)]
    return NodeOutput(
        max(0.0, time.time() - files[0].written),
        last_lines(texts[0][1]) if texts else (),
        tuple(raised[:_MOST_EXCEPTIONS]),
    )


def _files(node: Node) -> Iterator[_File]:
    found: dict[tuple[int, int], _File] = {}
    for link, rank in _streams(node):
        with contextlib.suppress(OSError):
            status = os.stat(link)
            if stat.S_ISREG(status.st_mode) and status.st_size:
                file = found.setdefault(
                    (status.st_dev, status.st_ino), _File(link, status.st_mtime)
                )
                file.writers.add(rank)
    return iter(found.values())


def _streams(node: Node) -> Iterator[tuple[str, int | None]]:
    """The output of ranks, of launchers and of the scripts around them, and what tee makes of it.

    What the job's other processes write is more likely data, or a log of their own.
    """
    processes = {}
    for pid in node.job_pids[:_MOST_PROCESSES]:
        with contextlib.suppress(OSError):
            processes[pid] = Process(pid, procfs.stat(pid))
    roles = Roles((), node.options.launchers)
    # The node's ranks may be another job's too, unless padbpy has chosen them.
    inspector = Inspector.current(node)
    own = {*processes, *(inspector.ranks.targets if inspector else ())}
    ranks = (local for local in node.ranks if local.process.pid in own)
    writers: dict[int, int | None] = {local.process.pid: local.rank for local in ranks}
    launchers = [pid for pid, process in processes.items() if roles.launcher(process)]
    for pid in (*writers, *launchers):
        writers.setdefault(pid, None)
        while pid in processes and (pid := processes[pid].stat.parent) in processes:
            if pid in writers:
                break
            writers[pid] = None
    links = {f"/proc/{pid}/fd/{n}": rank for pid, rank in writers.items() for n in (1, 2)}
    yield from links.items()
    yield from ((link, None) for link in _downstream(list(links)))
    yield from ((link, None) for pid in launchers for link in _opened_by(pid))


def _opened_by(launcher: int) -> Iterator[str]:
    """What it only writes to, as for `srun -o FILE`. Its shared memory is read too."""
    with contextlib.suppress(OSError):
        for number, file in procfs.descriptors(launcher).items():
            if file.startswith("/") and not is_open_for(launcher, number, writing=False):
                yield f"/proc/{launcher}/fd/{number}"


def _downstream(links: list[str]) -> Iterator[str]:
    """Where the filters write that read these, as in `mpirun ... | grep -v x | tee log`.

    They need not be the job's: with no scheduler, that is only the launcher and what it started.
    """
    readers = {_target(f"/proc/{pid}/fd/0"): pid for pid in os.listdir("/proc") if pid.isdigit()}
    for link in links:
        if (pipe := _target(link)).startswith("pipe:") and (reader := readers.pop(pipe, None)):
            numbers = (1, 3) if _target(f"/proc/{reader}/exe").endswith("/tee") else (1,)
            links += (own := [f"/proc/{reader}/fd/{number}" for number in numbers])
            yield from own


def _target(link: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(link)
    return ""


def _tail(link: str) -> str | None:
    """From the start of a line. None if it cannot be read, or is not text."""
    try:
        with open(os.open(link, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return None
            start = max(0, status.st_size - _TAIL)
            text = os.pread(file.fileno(), _TAIL, start).decode(errors="replace")
    except OSError:
        return None
    text = _COLOUR.sub("", re.sub(r"\A[^\r\n]*", "", text) if start else text)
    return text if text.count("\ufffd") <= len(text) / 5 else None


def _lines(text: str) -> list[str]:
    """As a terminal would leave them: a progress bar writes over its line."""
    lines = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
    return [line for line in lines if line]


def _cut(line: str) -> str:
    line = masked(line[:_MASKED_TAIL], SECRETS)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."


def _exceptions(node: Node, file: _File, text: str) -> Iterator[Raised]:
    """Each rank's last, unless the program evidently caught it and went on."""
    lines = text.rstrip().splitlines() if tracebacks.HEADING in text else []
    owner = next(iter(file.writers)) if len(file.writers) == 1 else None
    seen = set()
    for one in tracebacks.find(lines):
        recent = one.of_thread and one.end >= len(lines) - _LINES
        if one.label not in seen and (recent or (one.of_script and not _is_caught(node, one))):
            seen.add(one.label)
            by_file = one.label is None
            rank, path = (owner, _target(file.link)) if by_file else (one.label, None)
            yield Raised(_cut(one.error), one.of_script, rank, path)
        if len(seen) == _MOST_EXCEPTIONS:
            break


def _is_caught(node: Node, traceback: tracebacks.Traceback) -> bool:
    """The output names the file, so it is read only if a rank was told to run it."""
    path, line, _ = traceback.start
    inspector = Inspector.current(node)
    for local in node.ranks if inspector else ():
        target = inspector and inspector.ranks.targets.get(local.process.pid)
        if target and os.path.basename(path) in map(os.path.basename, local.process.argv):
            source = read_script(target, path)
            return bool(source and tracebacks.is_caught(source, line))
    return False
