"""Reading PBS's durations and sizes. Each reader gives None for what it cannot read."""

from __future__ import annotations

import re

_DURATION = re.compile(r"(?:\d{1,12}:){0,3}\d{1,12}(?:\.\d*)?", re.ASCII)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,9})?)([kmgtp]?)([bw]?)", re.ASCII)
_WORD_BYTES = 8


def seconds(text: str | None) -> int | None:
    """[[[days:]hours:]minutes:]seconds[.fraction]. Torque 5 and later log bare seconds."""
    text = (text or "").strip()
    if not _DURATION.fullmatch(text):
        return None
    parts = reversed(text.partition(".")[0].split(":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400)))


def size(text: str | None) -> int | None:
    """Bytes, from such as 812344kb, 2gb or 10mw, where w is for words."""
    match = _SIZE.fullmatch((text or "").strip().lower())
    if not match:
        return None
    scale = 1 << 10 * " kmgtp".index(match[2] or " ")
    return int(float(match[1]) * scale) * (_WORD_BYTES if match[3] == "w" else 1)


def integer(text: str | None) -> int | None:
    text = (text or "").strip()
    return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else None
