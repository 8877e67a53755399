"""Where the files that --learn-mpi makes are kept."""

from __future__ import annotations

import glob
import os
from contextlib import suppress

from padbpy.config.settings import Settings

_OWN_FOLDER = "~/.padbpy-layouts"
_MOST_FILES, _LARGEST_FILE = 256, 1 << 16


def layout_folders(settings: Settings) -> list[str]:
    """The first is where new files go."""
    folders = filter(None, (settings.mpi_layouts, _OWN_FOLDER))
    return [os.path.abspath(os.path.expanduser(folder)) for folder in folders]


def read_layouts(settings: Settings) -> dict[str, str]:
    """The text of each file, by its path. The agents judge it, and say what is wrong with it."""
    patterns = (f"{glob.escape(folder)}/*.json" for folder in layout_folders(settings))
    paths = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    texts = dict.fromkeys(filter(os.path.isfile, paths[:_MOST_FILES]), "")
    for path in texts:
        with suppress(OSError), open(path, errors="replace") as file:
            texts[path] = file.read(_LARGEST_FILE)
    return texts
