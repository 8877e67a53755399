"""Reading the stacks in a core file with gdb."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import struct
import time
from dataclasses import replace
from typing import NamedTuple

from pygdbmi.gdbmiparser import parse_response

from padbpy.agent.gdb import backtrace, environment
from padbpy.agent.gdb.mi import Gdb, GdbFailed, console
from padbpy.agent.memory import Unreadable
from padbpy.agent.stacks.unwind import MOST_FRAMES
from padbpy.config import Settings
from padbpy.errors import PadbError
from padbpy.model.stack import Thread

_MEMORY = 8 << 30
_ORIGIN = ("Core was generated", "Program terminated")
_DOUBTS = ("may not match", "wrong library", "Could not load")


class Core(NamedTuple):
    origin: tuple[str, ...]  # gdb's words on the program and its signal
    threads: tuple[Thread, ...]  # the one that took the signal first
    warnings: tuple[str, ...]  # reasons to doubt the stacks


class _Segment(NamedTuple):
    offset: int
    address: int
    size: int  # in the file


class _Listening(Gdb):
    """Keeps what gdb says beside its answers."""

    said: tuple[str, ...] = ()

    def _line(self) -> bytes:
        line = super()._line()
        if line.startswith((b'~"', b'&"')) and len(self.said) < 10_000:
            with contextlib.suppress(Exception):  # it raises on an escape that it does not know
                self.said += (str(parse_response(line.decode(errors="replace"))["payload"]),)
        return line


def read(core: str, exe: str, settings: Settings, *, variables: bool) -> Core:
    program = shutil.which(settings.gdb)
    if not program:
        raise PadbError(f"{settings.gdb} was not found", remedy="install gdb, or set -Ogdb=PATH")
    if not settings.debuginfod:
        os.environ.pop("DEBUGINFOD_URLS", None)
    deadline = time.monotonic() + settings.timeout
    with contextlib.ExitStack() as stack:
        # gdb gets descriptors, so that no name can be taken for one of its commands.
        files = [_open(path, stack) for path in (exe, core)]
        try:
            gdb = _Listening(os.path.abspath(program), deadline, _MEMORY, files=files)
            stack.callback(gdb.close)
            gdb.ask(console(f"file /proc/self/fd/{files[0]}"))
            gdb.ask(console(f"core-file /proc/self/fd/{files[1]}"))
            said = "".join(gdb.said).split("\n")
            exposed = variables and not _hide_environment(gdb, files[1])
            threads = _threads(gdb, variables and not exposed)
            short = _is_cut_short(files[1])
        except GdbFailed as error:
            text = str(error)
            for fd, path in zip(files, (exe, core)):
                text = text.replace(f"/proc/self/fd/{fd}", path)
            raise PadbError(
                f"cannot read {core}: {text}",
                remedy="check --core and --exe; for a large core, raise -Otimeout",
            ) from None
    if not any(thread.frames for thread in threads):
        raise PadbError(f"gdb found no stack in {core}", remedy="check that the file is whole")
    doubts = [line.removeprefix("warning: ") for line in said if any(d in line for d in _DOUBTS)]
    doubts += ["the core file is cut short, so frames may be missing"] if short else []
    if exposed:
        doubts.append("no variables are shown: the environment could not be found and kept out")
    origin = tuple(line for line in said if line.startswith(_ORIGIN))
    return Core(origin, threads, tuple(dict.fromkeys(doubts)))


def _open(path: str, stack: contextlib.ExitStack) -> int:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        stack.callback(os.close, fd)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError(0, "it is not a file")
    except OSError as error:
        raise PadbError(
            f"cannot read {path}: {error.strerror}", remedy="check --core and --exe"
        ) from None
    return fd


def _layout(fd: int) -> tuple[str, list[_Segment]]:
    """The form of a word, as `struct` has it, and the segments. Raises struct.error."""
    header = os.pread(fd, 64, 0)
    order, wide = "<" if header[5:6] == b"\1" else ">", header[4:5] == b"\2"
    table, segment = ("32xQ14xHH", "8xQQ8xQ") if wide else ("28xI10xHH", "4xII4xI")
    start, size, count = struct.unpack_from(order + table, header)
    rows = (os.pread(fd, size, start + size * index) for index in range(count))
    segments = [_Segment(*struct.unpack_from(order + segment, row)) for row in rows]
    return order + ("Q" if wide else "I"), segments


def _is_cut_short(fd: int) -> bool:
    """As by `ulimit -c` or a full disk. gdb says so only outside MI."""
    try:
        _, segments = _layout(fd)
    except struct.error:
        return True
    return any(one.size and one.offset + one.size > os.fstat(fd).st_size for one in segments)


def _hide_environment(gdb: _Listening, fd: int) -> bool:
    """Whether it was found. AT_RANDOM points just below the first stack's strings."""
    gdb.said = ()
    gdb.ask_all([console("info auxv")])
    random = re.search(r"AT_RANDOM .* (0x[0-9a-f]+)", "".join(gdb.said))
    try:
        word, segments = _layout(fd)
    except struct.error:
        return False
    if not random:
        return False

    def read(address: int, size: int) -> bytes:
        for one in segments:
            if 0 <= address - one.address <= one.size - size:
                with contextlib.suppress(OSError, OverflowError):
                    data = os.pread(fd, size, one.offset + address - one.address)
                    if len(data) == size:
                        return data
        raise Unreadable

    below = int(random[1], 16)
    ends = (s.address + s.size for s in segments if 0 <= below - s.address < s.size)
    block = range(below, next(ends, below))
    start = max((s.address for s in segments if s.address <= below), default=below)
    start = max(start, block.stop - environment.STACK_TOP)
    with contextlib.suppress(Unreadable):
        block = environment.on_stack(read(start, block.stop - start), start, word) or block
    gdb.ask_all([console("set language c")])
    (answer,) = gdb.ask_all(['-data-evaluate-expression "(unsigned long) &__environ"'])
    address = int(answer["value"]) if answer.get("value", "").isdecimal() else None
    later = environment.set_later(read, address, block, word) if address else []
    environment.hide(gdb, [block, *later])
    return True


def _threads(gdb: Gdb, variables: bool) -> tuple[Thread, ...]:
    libraries = [
        (range(int(span["from"], 16), int(span["to"], 16)), os.path.basename(one["id"]))
        for one in gdb.ask_all(["-file-list-shared-libraries"])[0].get("shared-libraries", ())
        for span in one.get("ranges", ())
        if "from" in span
    ]

    def library_at(pc: int) -> str | None:
        return next((name for span, name in libraries if pc in span), None)

    threads = []
    for tid, rows in backtrace.backtraces(gdb, library_at).items():
        known = [row for row in rows if row.frame.line]
        values = backtrace.variables(gdb, known) if variables else {}
        frames = []
        for row in rows:
            own = values.get(row.level, {})
            frames.append(replace(row.frame, params=own.get("params"), locals=own.get("locals")))
        cut = f"only {MOST_FRAMES:,} frames were read" if len(rows) >= MOST_FRAMES else None
        threads.append(Thread(tid, tuple(frames) or None, incomplete=cut))
    return tuple(threads)
