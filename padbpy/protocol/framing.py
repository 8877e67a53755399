"""Framing of what an agent prints.

The stream is shared with login banners and, under srun, with every other agent. srun keeps only
short lines whole, so a message is compressed and sent as short lines that name their sender.
One message is plain, so that sh can say it too: `full`, that the node has no memory for an agent.
"""

from __future__ import annotations

import binascii
import contextlib
import json
import os
import select
import zlib
from collections.abc import Iterator
from typing import Any

from padbpy.lazy import pattern
from padbpy.protocol.codec import Malformed

LARGEST_MESSAGE = 256 << 20
_CHUNK = 720  # 960 in base64: a whole line stays under srun's 1,024 bytes
_LINE = pattern(rb"@padbpy ([0-9a-f]{12}) (?:([+.]) ([A-Za-z0-9+/=]*)|full ([!-~]*)) @")


def lines(sender: str, message: Any) -> Iterator[bytes]:
    data = zlib.compress(json.dumps(message, separators=(",", ":")).encode(), 1)
    for start in range(0, len(data), _CHUNK):
        more = b"+" if start + _CHUNK < len(data) else b"."
        chunk = binascii.b2a_base64(data[start : start + _CHUNK], newline=False)
        yield b"@padbpy %s %s %s @\n" % (sender.encode(), more, chunk)


def full_line(sender: str, host: str | None) -> bytes:
    return f"\n@padbpy {sender} full {host or ''} @\n".encode()


def say_at_once(line: bytes) -> None:
    """Or not at all: memory cannot wait for a slow reader."""
    with contextlib.suppress(OSError):
        if select.select([], [1], [], 0)[1]:
            os.write(1, line)


def sender_of(line: bytes) -> str | None:
    """Who sent this line, or None for noise."""
    match = _LINE.search(line)
    return match[1].decode() if match else None


class Reassembler:
    """Joins the lines of one sender."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def feed(self, line: bytes) -> Any:
        """The message that this line completes, else None. Raises `Malformed`."""
        match = _LINE.search(line)
        if not match:
            return None
        if match[4] is not None:
            return {"host": match[4].decode(), "full": True}
        self._chunks.append(match[3])
        if match[2] == b"+" and len(self._chunks) * _CHUNK < LARGEST_MESSAGE:
            return None
        chunks, self._chunks = self._chunks, []
        try:
            inflater = zlib.decompressobj()
            text = inflater.decompress(b"".join(map(binascii.a2b_base64, chunks)), LARGEST_MESSAGE)
            if not inflater.eof:
                raise ValueError("it is cut short or too large")
            return json.loads(text)
        except (ValueError, zlib.error, RecursionError) as error:
            raise Malformed(damaged(error)) from None


def damaged(error: Exception) -> str:
    return f"a damaged message ({error})"
