"""What a question about the cluster or a past job is asked with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from padbpy.rmgr import ResourceManager, Settings


class Request(NamedTuple):
    settings: Settings
    user: str | None  # from -u
    job_id: str | None
    finished: bool  # recent finished jobs are wanted too
    resolve: bool  # addresses may be looked up


class Managers(Protocol):
    def in_use(self) -> Sequence[ResourceManager]:
        """The one that the settings name, or else those that are detected."""

    def load(self, name: str) -> ResourceManager: ...
