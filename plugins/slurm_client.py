"""Whether Slurm's commands can be run here, and in what environment."""

from __future__ import annotations

import os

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
