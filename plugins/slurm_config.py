"""The site's settings, as `scontrol show config` gives them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from padbpy.errors import SchedulerError

from .kept import kept

if TYPE_CHECKING:
    from .slurm import Slurm


class Config:
    def __init__(self, text: str) -> None:
        self._values = dict(re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE))
        self.known = "SLURM_VERSION" in self._values
        self.version = tuple(map(int, re.findall(r"\d+", self._values.get("SLURM_VERSION", ""))))

    def has(self, name: str, word: str) -> bool:
        """Whether a setting holds the word, which Slurm takes in any case."""
        return word.lower() in self._values.get(name, "").lower()


def config(manager: Slurm) -> Config:
    """Empty if Slurm does not say."""
    try:
        return kept(manager, _read, seconds=600)
    except SchedulerError:
        return Config("")


def _read(manager: Slurm) -> Config:
    return Config(manager.ask("scontrol", "show", "config").stdout)
