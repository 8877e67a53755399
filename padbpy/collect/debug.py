"""--debug: a log of padbpy's own steps, by topic."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Callable

TOPICS = ("config", "rmgr", "signon", "full_duplex", "tdata", "verbose")
_writers: dict[str, Callable[[str], None]] = {}
_START = time.monotonic()


def enable(topics: Collection[str], write: Callable[[str], None]) -> None:
    _writers.update(dict.fromkeys(topics, write))


def is_on(topic: str) -> bool:
    return topic in _writers


def log(topic: str, text: str) -> None:
    if topic in _writers:
        _writers[topic](f"DEBUG ({topic}): {time.monotonic() - _START:7.3f}: {text}")
