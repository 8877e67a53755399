"""Replacing a file wholly, or not at all."""

from __future__ import annotations

import contextlib
import gzip
import os
import tempfile
from collections.abc import Iterable
from typing import IO

from padbpy.errors import PadbError


def write(path: str, chunks: Iterable[str]) -> None:
    """With mode 0600, and compressed if the name ends in .gz."""
    partial = None
    try:
        target = _target(path)
        fd, partial = tempfile.mkstemp(".part", ".padbpy-", os.path.dirname(target))
        with open(fd, "wb") as file:
            os.fchmod(fd, 0o600)  # whatever the umask
            if path.lower().endswith(".gz"):
                with gzip.GzipFile("", "wb", 4, file, mtime=0) as packed:
                    _fill(packed, chunks)
            else:
                _fill(file, chunks)
            file.flush()
            os.fsync(fd)
        os.replace(partial, target)
        partial = None
    except OSError as error:
        raise _failure(path, error) from None
    finally:
        if partial:
            with contextlib.suppress(OSError):
                os.unlink(partial)


def rehearse(path: str) -> None:
    """Raise now what `write` is bound to raise later."""
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(_target(path))).close()
    except OSError as error:
        raise _failure(path, error) from None


def _target(path: str) -> str:
    target = os.path.realpath(path)
    if path.endswith("/") or (os.path.exists(path) and not os.path.isfile(target)):
        raise PadbError(
            f"cannot write {path}: it is not a regular file",
            remedy="name a file, not a folder, pipe or device",
        )
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise OSError(0, "it is read-only")
    return target


def _fill(file: IO[bytes] | gzip.GzipFile, chunks: Iterable[str]) -> None:
    for chunk in chunks:
        file.write(chunk.encode(errors="backslashreplace"))


def _failure(path: str, error: OSError) -> PadbError:
    kept = "; the earlier file is unchanged" if os.path.isfile(path) else ""
    return PadbError(
        f"cannot write {path}: {error.strerror}{kept}",
        remedy="name a file in a folder that you may write to, and that has room",
    )
