"""Reading a stranger's file within the limit of size, and replacing a file wholly or not at all."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import os
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator

from padbpy.errors import BadSnapshot, PadbError

MOST_BYTES = 1 << 30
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
    """UTF-8, or the UTF-16 that an editor or a shell on Windows may have made of it."""
    # Only the mark tells: a log that was truncated while open begins with NULs, and is not UTF-32.
    marked = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if marked else "utf-8-sig", "backslashreplace")


def _pieces(file: io.BufferedIOBase, name: str, verb: str) -> Iterator[bytes]:
    size = 0
    while piece := file.read(_PIECE):
        size += len(piece)
        _within_limit(size, name, verb)
        yield piece


def _within_limit(size: int, name: str, verb: str) -> None:
    if size > MOST_BYTES:
        why = f"it {verb} over the limit of {MOST_BYTES >> 30} GB"
        raise BadSnapshot(f"{name} is too large: {why}", remedy=SMALLER)


def write(path: str, chunks: Iterable[str]) -> None:
    """With mode 0600, and compressed if the name ends in .gz."""
    data = (chunk.encode(errors="backslashreplace") for chunk in chunks)
    with _writing(path) as target:
        fd, partial = tempfile.mkstemp(".part", ".padbpy-", os.path.dirname(target))
        try:
            with open(fd, "wb") as file:
                os.fchmod(fd, 0o600)  # whatever the umask
                if path.lower().endswith(".gz"):
                    with gzip.GzipFile("", "wb", 4, file, mtime=0) as packed:
                        packed.writelines(data)
                else:
                    file.writelines(data)
                file.flush()
                os.fsync(fd)
            os.replace(partial, target)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(partial)
            raise


def rehearse(path: str) -> None:
    """Raise now what `write` is bound to raise later."""
    with _writing(path) as target:
        tempfile.TemporaryFile(dir=os.path.dirname(target)).close()


@contextlib.contextmanager
def _writing(path: str) -> Iterator[str]:
    """Gives the real path of a file that may be replaced, and puts any failure into words."""
    try:
        target = os.path.realpath(path)
        if path.endswith("/") or (os.path.exists(path) and not os.path.isfile(target)):
            raise PadbError(
                f"cannot write {path}: it is not a regular file",
                remedy="name a file, not a folder, pipe or device",
            )
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise OSError(0, "it is read-only")
        yield target
    except OSError as error:
        earlier = "; the earlier file is unchanged" if os.path.isfile(path) else ""
        raise PadbError(
            f"cannot write {path}: {error.strerror}{earlier}",
            remedy="name a file in a folder that you may write to, and that has room",
        ) from None
