"""Threads for a process that runs under `ulimit -v` or `-d`."""

from __future__ import annotations

import ctypes
import mmap
import sys
import threading
from typing import Callable

_MB = 1 << 20
_ROOM_FOR_A_THREAD = 5 * _MB  # an agent's have the larger stacks, of 4 MB
_M_ARENA_MAX = -8


def install(
    is_shortage: Callable[[BaseException], bool],
    give_up_if_short: Callable[[BaseException | None], None],
) -> None:
    # Each would reserve 64 MB for malloc, and all of `ulimit -s` for its stack.
    threading.stack_size(2 * _MB)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    try:
        ctypes.CDLL("libgcc_s.so.1")  # or glibc loads it to end a thread, and aborts if it cannot
    except OSError as error:
        if is_shortage(error):
            raise
    start, usual = threading.Thread.start, threading.excepthook

    def start_with_room(thread: threading.Thread) -> None:
        """Python waits for ever for a thread that got its stack and then nothing more."""
        try:
            mmap.mmap(-1, _ROOM_FOR_A_THREAD, mmap.MAP_PRIVATE).close()
        except OSError:
            raise RuntimeError("can't start new thread") from None
        start(thread)

    def in_thread(failure: threading.ExceptHookArgs) -> None:
        give_up_if_short(failure.exc_value)
        usual(failure)

    def unraisable(failure: sys.UnraisableHookArgs) -> None:
        give_up_if_short(failure.exc_value)
        sys.__unraisablehook__(failure)

    threading.Thread.start = start_with_room  # type: ignore[method-assign, assignment]
    threading.excepthook, sys.unraisablehook = in_thread, unraisable
