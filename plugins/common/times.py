"""Schedulers' times as ISO 8601, with this host's offset from UTC."""

from __future__ import annotations

import time
from datetime import datetime


def iso(epoch: float | None) -> str | None:
    if not epoch:
        return None
    try:
        return datetime.fromtimestamp(int(epoch)).astimezone().isoformat()
    except (ValueError, OverflowError, OSError):
        return None


def now() -> str:
    return iso(time.time()) or ""


def if_ahead(epoch: float | None) -> str | None:
    """An estimate stays in a job's record after its time has passed, and then says nothing."""
    return iso(epoch) if epoch and epoch >= time.time() - 60 else None
