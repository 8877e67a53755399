"""Telling apart the three programs called qstat, by reading the one on PATH and running nothing."""

from __future__ import annotations

import os
import re
import shutil
from typing import Literal

Kind = Literal["pbs", "gridengine", "slurm"]

_MOST_READ = 32 << 20
# A function that qstat calls, its library, its configuration, or what --version prints.
_PBS = (b"pbs_statjob", b"libtorque", b"PBS_CONF_FILE", b"PBS_EXEC", b"pbs_version")


def on_path() -> tuple[Kind, str] | None:
    """Whose qstat a shell would run, and its real path."""
    found = shutil.which("qstat")
    if found is None:
        return None
    path = os.path.realpath(found)
    return _by_content(path) or _by_surroundings(path), path


def _by_content(path: str) -> Kind | None:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_READ)
    except OSError:
        return None
    script = content.startswith(b"#!")
    if script and re.search(rb"^\s*use Slurm\b", content, re.MULTILINE):
        return "slurm"
    grid_engine, pbs = b"SGE_ROOT" in content, any(sign in content for sign in _PBS)
    if grid_engine != pbs:
        return "gridengine" if grid_engine else "pbs"
    if script and not pbs and re.search(rb"^[^#\n]*\b(squeue|scontrol)\b", content, re.MULTILINE):
        return "slurm"
    return None


def _by_surroundings(path: str) -> Kind:
    """For a site's own wrapper. Only Grid Engine has a qconf, and it needs SGE_ROOT."""
    beside = os.path.join(os.path.dirname(path), "qconf")
    return "gridengine" if os.environ.get("SGE_ROOT") or os.path.exists(beside) else "pbs"
