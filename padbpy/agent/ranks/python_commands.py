"""What a Python process is for, by its name and its command line."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import lru_cache

from padbpy import lazy

PYTHON = r"(python|pypy)[\d.]*[dmt]*"
# torchrun's agent takes this name, also within another program such as `accelerate launch`.
ELASTIC_AGENT = "pt_elastic"
_LAUNCHERS = {
    "torchrun",
    "torch.distributed.run",
    "torch.distributed.launch",
    "deepspeed.launcher.launch",
}
_FRONT_ENDS = {
    "accelerate-launch",
    "accelerate.commands.launch",
    "deepspeed",
    "ds",
    "deepspeed.launcher.runner",
}
_WITH_SUBCOMMANDS = {"accelerate", "accelerate.commands.accelerate_cli"}
_HELPER_NAMES = {"pt_data_worker", "torch_shm_manag", "torch_shm_manager"}
_HELPER_ARGUMENT = lazy.pattern(r"from \S+\.resource_tracker import|/_inductor/compile_worker/")
_OPTION = lazy.pattern(r"-[^-cmWX]*([cmWX])(.*)", re.DOTALL)  # one that takes a value


@lru_cache(maxsize=1024)
def is_python(path: str) -> bool:
    return bool(re.fullmatch(PYTHON, os.path.basename(path)))


def script_of(argv: Sequence[str]) -> str | None:
    """The file or module that a command of Python's runs."""
    words = iter(argv[1:])
    for word in words:
        if not word.startswith("-"):
            return os.path.basename(word)
        if option := _OPTION.fullmatch(word):
            value = option[2] or next(words, None)
            if option[1] in "cm":
                return value if option[1] == "m" else None
    return None


def is_launcher(name: str, argv: Sequence[str]) -> bool:
    """It gives each of its children a rank."""
    return name == ELASTIC_AGENT or _script(argv) in _LAUNCHERS


def is_front_end(argv: Sequence[str]) -> bool:
    """It starts a launcher, becomes one, or runs the script once."""
    script = _script(argv)
    return script in _FRONT_ENDS or (script in _WITH_SUBCOMMANDS and "launch" in argv)


def is_helper(name: str, argv: Sequence[str]) -> bool:
    """A data loader's worker, a compiler's, or what keeps track of shared memory."""
    return name in _HELPER_NAMES or any(map(_HELPER_ARGUMENT.search, argv[1:8]))


def is_from_multiprocessing(argv: Sequence[str], module: str = "spawn|forkserver") -> bool:
    """A fork server's children have its command line."""
    code = rf"from multiprocessing\.({module}) import (spawn_)?main"
    return any(re.search(code, word) for word in argv[1:8])


def _script(argv: Sequence[str]) -> str | None:
    return script_of(argv) if argv and is_python(argv[0]) else None
