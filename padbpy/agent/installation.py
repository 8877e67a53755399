"""Where the agent's code, libraries and data files come from."""

from __future__ import annotations

import importlib.util
import os
import pkgutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from padbpy.model.job import Note

FOLDER = os.path.dirname(__file__)
# Whether this code came over the connection, to a node that cannot see the installation.
SENT = FOLDER.startswith("/proc/self/fd/")

# Each library that the agent uses, by the module that loads its native code, if it has any,
# with what is unavailable without it.
LIBRARIES = {
    "pygdbmi": "variables",
    "capstone": "the arguments of MPI calls, polling loops",
    "elftools": "the queues of unusual Open MPI builds",
}
# The standard library imports these itself, late: for a temporary folder, to parse a name, and to
# decode a source file.
_IMPORTED_LATE = ("atexit", "unicodedata", "encodings.utf_8_sig")


def add_library_folders(folders: Iterable[str]) -> None:
    """The agent starts without site-packages, so padbpy says where its libraries are."""
    sys.path += [folder for folder in folders if folder not in sys.path]


def load_everything() -> None:
    """For root's agent, which is about to become a user who may be unable to read any of it."""
    own = pkgutil.walk_packages([FOLDER], "padbpy.agent.")
    for name in (*LIBRARIES, *_IMPORTED_LATE, *(module.name for module in own)):
        with suppress(ImportError, OSError):  # it needs a library that this node lacks
            importlib.import_module(name)
    for folder, _, names in os.walk(FOLDER):  # an archive is in memory, and has no folders
        for name in names:
            if name.endswith(".json"):
                read_data(os.path.join(folder, name))


def missing_features() -> tuple[str, ...]:
    """What is unavailable on this node for want of a library."""
    return tuple(
        feature
        for module, feature in LIBRARIES.items()
        if not importlib.util.find_spec(module.partition(".")[0])
    )


def sent_note() -> Note:
    """What to tell the user of a node to which the agent was sent."""
    missing = missing_features()
    lost = f"; unavailable that way: {', '.join(missing)}" if missing else ""
    return Note(
        f"the node cannot see padbpy's installation, so the agent was sent to it{lost}",
        "install padbpy on a file system that the nodes share" if lost else None,
    )


@cache
def read_data(path: str) -> bytes:
    """A data file under `FOLDER`, even if that is in an archive or only root can read it."""
    loader: Any = __spec__.loader
    return bytes(loader.get_data(path))
