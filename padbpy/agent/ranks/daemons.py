"""Reading the commands by which mpirun and DeepSpeed start their daemons on other hosts."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from padbpy import lazy

_DEEPSPEED = r"deepspeed\.launcher\.launch"
_DAEMON = lazy.pattern(
    rf"\b(orted|prted|hydra_pmi_proxy|hydra_bstrap_proxy|pmi_proxy|mpispawn|{_DEEPSPEED})\b"
)
_MASTER = lazy.pattern(rf"{_DEEPSPEED} .*?--master_addr=(\S+) .*?--master_port=(\d+)")
_SSH_OPTIONS_WITH_VALUES = "BbcDEeFIiJLlmOoPpQRSWw"


def daemon_hosts(argv: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """The hostlist on which an ssh, rsh, pdsh or srun command starts a daemon, else None."""
    if not _DAEMON.search(" ".join(argv[1:])):
        return None
    program = os.path.basename(argv[0])
    if program == "srun":
        return option(argv, "--nodelist") or option(argv, "-w") or environ.get("SLURM_JOB_NODELIST")
    if program == "pdsh":
        return option(argv, "-w")
    words = iter(argv[1:] if program in ("ssh", "rsh") else ())
    for word in words:
        if not word.startswith("-"):
            return word.rpartition("@")[2]
        if len(word) == 2 and word[1] in _SSH_OPTIONS_WITH_VALUES:
            next(words, None)
    return None


def deepspeed_master(argv: Sequence[str]) -> str | None:
    """Where the ranks meet, if this command starts DeepSpeed's daemons."""
    found = _MASTER.search(" ".join(argv))
    return found and f"{found[1]}:{found[2]}"


def option(argv: Sequence[str], name: str) -> str | None:
    for word, following in zip(argv, [*argv[1:], None]):
        if word == name:
            return following
        if word.startswith(name + "="):
            return word[len(name) + 1 :]
    return None
