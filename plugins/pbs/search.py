"""Finding lines in logs of any size, compressed or damaged, in constant memory."""

from __future__ import annotations

import os
import re
import stat
import zlib
from collections.abc import Iterator
from importlib import import_module
from typing import Any, BinaryIO, NamedTuple

_BLOCK = 1 << 18
# Of a longer line, only this much either side of a match is kept.
_REACH = 1 << 20
_FOREIGN = {b"\x28\xb5\x2f\xfd": "zstd", b"\x1f\x9d": "compress", b"\x04\x22\x4d\x18": "lz4"}


class Unread(NamedTuple):
    path: str
    reason: str


class Line(NamedTuple):
    text: str
    ended: bool  # by a newline


def search(path: str, needle: bytes, after: bytes, unread: list[Unread]) -> Iterator[Line]:
    """The lines in which `needle` is followed by the pattern `after`. Failures go to `unread`."""
    pattern = re.compile(re.escape(needle) + after)
    try:
        # Opening a pipe would otherwise wait for a writer.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise OSError("it is not a regular file")
            yield from _lines(_blocks(file), needle, pattern)
    except (OSError, ValueError) as error:
        problem = Unread(path, reason_of(error))
        unread += [] if problem in unread else [problem]


def reason_of(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    magic = os.pread(file.fileno(), 6, 0)
    if magic.startswith(b"\x1f\x8b"):
        return _inflated(file)
    if re.match(rb"BZh[1-9]", magic):
        return _decompressed(file, "bz2")
    if magic == b"\xfd7zXZ\0":
        return _decompressed(file, "lzma")
    for start, name in _FOREIGN.items():
        if magic.startswith(start):
            raise OSError(f"it is compressed with {name}, which padbpy does not read")
    return iter(lambda: file.read(_BLOCK), b"")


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
