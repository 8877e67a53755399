"""Reading and parsing the Python source that a rank's frames name."""

from __future__ import annotations

import ast
import contextlib
import warnings
from functools import lru_cache

from padbpy.agent.capture.target import Target

_LARGEST_SCRIPT = 512 << 10


def read_script(target: Target, path: str) -> bytes | None:
    """None unless the file is small enough, and as it was when the process started."""
    return target.read_file(path, _LARGEST_SCRIPT)


@lru_cache(maxsize=32)
def tree_of(source: bytes) -> ast.Module | None:
    """None for syntax that is newer than the agent's Python, or nested too deeply for it."""
    unparsed = (SyntaxError, ValueError, RecursionError, MemoryError)
    with warnings.catch_warnings(), contextlib.suppress(*unparsed):
        warnings.simplefilter("ignore")  # such as of a bad escape in the job's strings
        return ast.parse(source)
    return None
