"""What comes before the rest of padbpy is imported."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from padbpy.agent.linux import limits
from padbpy.launch import local

_NO_ROOM = (
    "padbpy: memory is too near its limit here for padbpy to run without risk to the job\n"
    "  Run it from outside the job, as on a login node"
)


@contextlib.contextmanager
def prepared(argv: list[str]) -> Iterator[None]:
    """Exits if there is no room. The last word is usually the job."""
    try:
        # This may be within a job's cgroup. The command of --run must start whatever the room.
        if not any(word.startswith("--ru") for word in argv):
            limits.be_killed_first()
            if not limits.has_room(limits.RESERVE):
                sys.exit(_NO_ROOM)
            local.start_early("".join(argv[-1:]))
        yield
    finally:
        local.end_early()
