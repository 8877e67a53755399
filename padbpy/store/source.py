"""The bytes of a file from a stranger, within the limit of size."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator

from padbpy.errors import BadSnapshot, PadbError
from padbpy.store import form

_PIECE = 1 << 20
SMALLER = "save fewer ranks with -r, or fewer jobs"
AGAIN = "copy it again, or save it again with --save"


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def read(path: str) -> bytes:
    """`-` is standard input."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            _within_limit(os.fstat(file.fileno()).st_size, name_of(path), "is")
            return b"".join(_pieces(file, name_of(path), "is"))
    except OSError as error:
        raise PadbError(
            f"cannot read {path}: {error.strerror}", remedy="name a file that you may read"
        ) from None


def is_compressed(data: bytes) -> bool:
    return data.startswith(b"\x1f\x8b")


def expanded(data: bytes, name: str) -> bytes:
    try:
        # Measured first, so that a file that is too large costs no memory.
        for _ in _pieces(gzip.GzipFile(fileobj=io.BytesIO(data)), name, "expands to"):
            pass
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read()
    except EOFError:
        raise BadSnapshot(f"{name} is truncated: its gzip data ends early", remedy=AGAIN) from None
    except (OSError, zlib.error) as error:
        raise BadSnapshot(f"{name} has damaged gzip data: {error}", remedy=AGAIN) from None


def text_of(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    return data.decode("utf-8-sig", "backslashreplace")


def _pieces(file: io.BufferedIOBase, name: str, verb: str) -> Iterator[bytes]:
    size = 0
    while piece := file.read(_PIECE):
        size += len(piece)
        _within_limit(size, name, verb)
        yield piece


def _within_limit(size: int, name: str, verb: str) -> None:
    if size > form.MOST_BYTES:
        limit = f"{form.MOST_BYTES >> 30} GB"
        raise BadSnapshot(
            f"{name} is too large: it {verb} over the limit of {limit}", remedy=SMALLER
        )
