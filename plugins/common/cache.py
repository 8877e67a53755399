"""Answers that change slowly, kept between the refreshes of --watch."""

from __future__ import annotations

import time
from typing import Any, Callable, TypeVar
from weakref import WeakKeyDictionary

from padbpy.rmgr import ResourceManager

T = TypeVar("T")
_KEPT: WeakKeyDictionary[ResourceManager, dict[object, tuple[float, Any]]] = WeakKeyDictionary()
M = TypeVar("M", bound=ResourceManager)


def kept(manager: M, ask: Callable[[M], T], seconds: float = 60) -> T:
    """`ask(manager)`, or what it gave less than `seconds` ago. A failure is not kept."""
    answers = _KEPT.setdefault(manager, {})
    if ask not in answers or time.monotonic() - answers[ask][0] >= seconds:
        answers[ask] = time.monotonic(), ask(manager)
    answer: T = answers[ask][1]
    return answer
