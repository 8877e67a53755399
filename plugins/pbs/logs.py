"""Finding a job's lines in logs of any size, compressed or damaged, in constant memory."""

from __future__ import annotations

import os
import re
import stat
import zlib
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from importlib import import_module
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

from padbpy.model.history import UnreadLog
from padbpy.rmgr import Settings

from .qstat import JobId, read_id

_HOMES = ("/var/spool/pbs", "/var/spool/torque", "/var/lib/torque", "/var/spool/PBS")
# A day, then what Torque's log_file_roll_depth, logrotate or a compressor has added.
_DAY = re.compile(r"([0-9]{8})(?:\.([0-9]{1,4})\b)?((?:[._-].*)?)")
_STAMP = r"(\d\d)/(\d\d)/(\d{4}) (\d\d:\d\d:\d\d)(?:\.\d{1,9})?;"
_START = re.compile(_STAMP, re.ASCII)
_SERVER_LINE = re.compile(rf"{_STAMP}()\w*;[^;]*;Job;([^;]*);(.*)", re.ASCII | re.DOTALL)
_ACCOUNTING_LINE = re.compile(rf"{_STAMP}([A-Za-z]);([^;]*);(.*)", re.ASCII | re.DOTALL)
# A job's name can imitate a line. One that is followed by its queue is known not to be cut short.
_NAMED = re.compile(r"job name = (?:(?!job name = ).)*, queue = |jobname=(?:(?!jobname=).)* queue=")
_PAIR = re.compile(r"""(?:^|(?<= ))([A-Za-z_][\w.-]*)=("[^"]*"(?= |$)|'[^']*'(?= |$)|[^ ]*)""")
_CLOCK = r"\d+:\d\d:\d\d"
_SIZE = r"(?i:\d+[kmgtp]?[bw])"
_REMEMBERED_LINES = 20_000

_BLOCK = 1 << 18
# Of a longer line, only this much either side of a match is kept.
_REACH = 1 << 20
_FOREIGN = {b"\x28\xb5\x2f\xfd": "zstd", b"\x1f\x9d": "compress", b"\x04\x22\x4d\x18": "lz4"}


class Entry(NamedTuple):
    """A line of either log."""

    time: datetime  # by the server's clock, whose zone the log does not give
    kind: str  # the accounting log's letter, such as E; empty in the server's log
    job_id: str
    message: str
    whole: bool  # it is not known to be cut short

    @property
    def fields(self) -> dict[str, str]:
        """Its key=value pairs, with the keys in lower case."""
        pairs = [(key.lower(), value) for key, value in _PAIR.findall(self.message)]
        if pairs and self.message.lower().endswith("=".join(pairs[-1]).lower()):
            pairs = pairs if self._is_complete(*pairs[-1]) else pairs[:-1]
        # A job's name can imitate pairs. Only the user and the group come before it.
        first = {key: value for key, value in reversed(pairs) if key in ("user", "group")}
        found = {**dict(pairs), **first}
        return {k: v[1:-1] if re.fullmatch("\".*\"|'.*'", v) else v for k, v in found.items()}

    def _is_complete(self, key: str, value: str) -> bool:
        if key.endswith("mem"):
            return bool(re.fullmatch(_SIZE, value))
        if key.endswith(("walltime", "cput")):
            # Some versions of Torque give bare seconds, for CPU time first.
            bare = self.whole and re.search(r"used\.cput=\d+ ", self.message)
            return bool(re.fullmatch(rf"\d+|{_CLOCK}" if bare else _CLOCK, value))
        return self.whole


def server_folder(settings: Settings) -> str:
    """The server's logs, or if there are none the likeliest place for them."""
    if given := os.path.expanduser(settings.pbs_log_dir):
        inner = os.path.join(given, "server_logs")
        return inner if os.path.isdir(inner) else given
    named = [os.environ.get("PBS_HOME"), _configured_home(), os.environ.get("PBS_SERVER_HOME")]
    folders = [os.path.join(home, "server_logs") for home in (*filter(None, named), *_HOMES)]
    return next(filter(os.path.isdir, folders), folders[0])


def accounting_folder(server: str) -> str:
    homes = [os.path.dirname(path(server)) for path in (os.path.abspath, os.path.realpath)]
    # Copies of the logs are often put side by side.
    inner = ("server_priv/accounting", "accounting")
    folders = [os.path.join(home, name) for name in inner for home in homes]
    return next(filter(os.path.isdir, folders), folders[0])


def _configured_home() -> str | None:
    try:
        with open(os.environ.get("PBS_CONF_FILE") or "/etc/pbs.conf", errors="replace") as file:
            homes = re.findall(r"^\s*PBS_HOME=[\"']?([^\"'\n\0]+)", file.read(1 << 16), re.M)
    except OSError:
        return None
    return homes[-1].strip() if homes else None


def log_files(folder: str, unread: list[UnreadLog]) -> list[tuple[str, str]]:
    """Each file's day and path, oldest first."""
    try:
        names = [match for match in map(_DAY.fullmatch, os.listdir(folder)) if match]
    except (OSError, ValueError) as error:
        unread.append(UnreadLog(folder, _reason_of(error)))
        return []
    if not names:
        unread.append(UnreadLog(folder, "it holds no logs named by their day, such as 20240131"))
    names.sort(key=lambda name: (name[1], -int(name[2] or 0), not name[3], name[3]))
    return [(name[1], os.path.join(folder, name[0])) for name in names]


def entries(
    folder: str, wanted: JobId, unread: list[UnreadLog], *, accounting: bool
) -> Iterator[tuple[JobId, Entry]]:
    """The lines of the job, its array and any other job of that number, as they were written."""
    needle = f"{';' if accounting else ';Job;'}{wanted.number}".encode()
    own = re.escape(wanted.element).encode()
    after = rb"(?:%s|\[\])[.;]" % own if wanted.element else rb"[.;\[-]"
    pattern = _ACCOUNTING_LINE if accounting else _SERVER_LINE
    for _, files in groupby(log_files(folder, unread), key=lambda file: file[0]):
        # A day can be there both plain and compressed, and either copy can be the shorter.
        earlier: Counter[int] = Counter()
        for _, path in files:
            here: Counter[int] = Counter()
            for line in search(path, needle, after, unread):
                key = hash(line.text)
                if len(here) < _REMEMBERED_LINES or key in here:
                    here[key] += 1
                if 0 < here[key] <= earlier[key]:
                    continue
                for entry in _read(line, pattern):
                    found = read_id(entry.job_id)
                    if found and found.number == wanted.number:
                        yield found, entry
            earlier |= here


def _read(line: Line, pattern: re.Pattern[str]) -> Iterator[Entry]:
    """A crash or a full disk leaves part of a line, and the next is written straight after it."""
    text = line.text
    starts = [match.start() for match in _START.finditer(text)]
    if len(starts) > 1:
        names = [match.span() for match in _NAMED.finditer(text)]
        starts = [at for at in starts if not any(begin < at < end for begin, end in names)]
    for start, end in zip(starts, [*starts[1:], len(text)]):
        part, hole, _ = text[start:end].partition("\0")
        # A file holds one day, so a line of another day is only being quoted.
        if part[:10] == text[starts[0] : starts[0] + 10] and (match := pattern.match(part)):
            month, day, year, clock, kind, job_id, message = match.groups()
            try:
                time = datetime.fromisoformat(f"{year}-{month}-{day}T{clock}")
            except ValueError:
                continue
            yield Entry(time, kind, job_id, message, line.ended and end == len(text) and not hole)


class Line(NamedTuple):
    text: str
    ended: bool  # by a newline


def search(path: str, needle: bytes, after: bytes, unread: list[UnreadLog]) -> Iterator[Line]:
    """The lines in which `needle` is followed by the pattern `after`. Failures go to `unread`."""
    try:
        yield from _lines(blocks_of(path), needle, re.compile(re.escape(needle) + after))
    except (OSError, ValueError) as error:
        problem = UnreadLog(path, _reason_of(error))
        unread += [] if problem in unread else [problem]


def _reason_of(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]


def blocks_of(path: str) -> Iterator[bytes]:
    """A log's contents, decompressed if need be. Raises OSError or ValueError."""
    # Opening a pipe would otherwise wait for a writer.
    with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OSError("it is not a regular file")
        magic = os.pread(file.fileno(), 6, 0)
        for start, name in _FOREIGN.items():
            if magic.startswith(start):
                raise OSError(f"it is compressed with {name}, which padbpy does not read")
        if magic.startswith(b"\x1f\x8b"):
            yield from _inflated(file)
        elif re.match(rb"BZh[1-9]", magic):
            yield from _decompressed(file, "bz2")
        elif magic == b"\xfd7zXZ\0":
            yield from _decompressed(file, "lzma")
        else:
            yield from iter(lambda: file.read(_BLOCK), b"")


def _inflated(file: BinaryIO) -> Iterator[bytes]:
    """The gzip module is slower, and drops what it has inflated when it meets damage."""
    member, data = None, b""
    while True:
        data = data or file.read(_BLOCK // 8)
        if member is None:
            if not data:
                return
            data = data.lstrip(b"\0")
            if not data:
                continue
            member = zlib.decompressobj(16 + zlib.MAX_WBITS)
        before = member.copy()
        try:
            block = member.decompress(data, _BLOCK)
        except zlib.error:
            yield from _salvaged(before, data)
            raise OSError("its compressed data is damaged, so only the start was read") from None
        if not (block or data or member.eof):
            raise OSError("its compressed data ends early, so only the start was read")
        yield block
        member, data = (
            (None, member.unused_data) if member.eof else (member, member.unconsumed_tail)
        )


def _salvaged(member: Any, data: bytes) -> Iterator[bytes]:
    pieces = []
    for index in range(len(data)):
        try:
            pieces.append(member.decompress(data[index : index + 1]))
        except zlib.error:
            break
    yield b"".join(pieces)


def _decompressed(file: BinaryIO, module: str) -> Iterator[bytes]:
    try:
        with import_module(module).open(file) as stream:
            yield from iter(lambda: stream.read1(_BLOCK), b"")
    except Exception as error:  # Each module has its own, and Python can be built without either.
        raise OSError(f"it could not be decompressed to its end ({error})") from None


def _lines(blocks: Iterator[bytes], needle: bytes, pattern: re.Pattern[bytes]) -> Iterator[Line]:
    rest = bytearray()  # the start of a line
    try:
        for block in blocks:
            first, last = block.find(b"\n") + 1, block.rfind(b"\n") + 1
            if first:
                rest += block[:first]
                yield from _matching(rest, 0, len(rest), needle, pattern)
                yield from _matching(block, first, last, needle, pattern)
                rest = bytearray(block[last:])
            elif len(rest) < 4 * _REACH:
                rest += block
            else:
                yield from _matching(rest, 0, len(rest), needle, pattern)
                rest = rest[-len(needle) - 256 :] + block
    except OSError:
        yield from _matching(rest, 0, len(rest), needle, pattern)
        raise
    yield from _matching(rest, 0, len(rest), needle, pattern)


def _matching(
    data: bytes | bytearray, start: int, stop: int, needle: bytes, pattern: re.Pattern[bytes]
) -> Iterator[Line]:
    # find is several times as fast as a pattern, but a short id starts a great many others.
    while (at := data.find(needle, start, stop)) >= 0:
        match = pattern.search(data, at, stop)
        if not match:
            return
        at = match.start()
        begin = max(data.rfind(b"\n", start, at) + 1, start, at - _REACH)
        end = data.find(b"\n", at, min(stop, at + _REACH))
        start = end + 1 if end >= 0 else min(stop, at + _REACH)
        yield Line(data[begin:start].decode(errors="replace").rstrip("\r\n"), end >= 0)
