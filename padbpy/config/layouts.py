"""Where the files that --learn-mpi makes are kept."""

from __future__ import annotations

import os
from contextlib import suppress
from fnmatch import fnmatch

from padbpy.config.settings import Settings

_OWN_FOLDER = "~/.padbpy-layouts"
_MOST_FILES, _LARGEST_FILE = 256, 1 << 16


def layout_folders(settings: Settings) -> list[str]:
    """The first is where new files go."""
    folders = filter(None, (settings.mpi_layouts, _OWN_FOLDER))
    return [os.path.abspath(os.path.expanduser(folder)) for folder in folders]


def read_layouts(settings: Settings) -> dict[str, str]:
    """The text of each file, by its path. The agents judge it, and say what is wrong with it.

    A file or folder that cannot be read has no text.
    """
    texts = {}
    folders = layout_folders(settings)
    for folder in folders:
        try:
            names = sorted(name for name in os.listdir(folder) if fnmatch(name, "[!.]*.json"))
        except OSError:
            if folder != folders[-1]:  # few users have one of their own
                texts[folder] = ""
            continue
        for path in (os.path.join(folder, name) for name in names[:_MOST_FILES]):
            texts[path] = _text(path)
    return texts


def _text(path: str) -> str:
    if os.path.isfile(path):  # and so not a pipe, which would block
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_LARGEST_FILE)
    return ""
