"""Whether and how Slurm's commands can be run here, and the site's settings."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from padbpy.errors import SchedulerError

from ..common.cache import kept

if TYPE_CHECKING:
    from .manager import Slurm

# With no configuration a client searches DNS for a controller, which can take many seconds.
SIGNS = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/etc/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf",
    "/run/munge/munge.socket.2",
)
# A distribution's package may be installed and never set up, unlike a site's own build.
_PACKAGED = ("/usr/bin", "/bin")


def is_usable(command: str) -> bool:
    """Whether the command is on PATH, with some sign that it belongs to a cluster."""
    import shutil

    path = shutil.which(command)
    if path is None:
        return False
    return (
        os.path.dirname(os.path.realpath(path)) not in _PACKAGED
        or any(os.environ.get(name) for name in ("SLURM_CONF", "SLURM_CONF_SERVER"))
        or any(map(os.path.exists, SIGNS))
    )


def query_environ() -> dict[str, str]:
    """The environment, less the variables that filter or reformat a query's answer."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SCONTROL_", "SQUEUE_", "SACCT_"))
        and name not in ("SLURM_JSON", "SLURM_YAML")
    }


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
