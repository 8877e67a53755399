"""The guardian of a real gdb attach, which is used only where padbpy cannot read a rank itself.

gdb attaches with SIGSTOP. Killed at the wrong moment, it leaves that signal behind and the rank
stops for good. The guardian is a shell in a session of its own, so it outlives the agent, and it
acts when its input ends with no word that gdb has let go.
"""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Iterator

from padbpy.agent.gdb.mi import GdbFailed

_SCRIPT = """
trap '' HUP INT TERM PIPE
gdb=$1 rank=$2 was_stopped=$3
echo ready
read -r word
[ "$word" = released ] && exit
kill -KILL "$gdb"
tries=0
while [ $((tries += 1)) -le 100 ] && grep -q '^State:.[^ZX]' "/proc/$gdb/status"; do
    sleep 0.01
done
[ "$was_stopped" = yes ] || kill -CONT "$rank"
"""


@contextlib.contextmanager
def guarding(gdb: int, rank: int, *, was_stopped: bool) -> Iterator[None]:
    """The block must attach, and detach again before it ends normally."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "guardian", str(gdb), str(rank), "yes" if was_stopped else "no"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": "/usr/bin:/bin", "PADBPY_AGENT": "1"},
        start_new_session=True,
    ) as guardian:
        assert guardian.stdin and guardian.stdout
        if guardian.stdout.readline() != b"ready\n":
            raise GdbFailed("its guardian did not start")
        yield
        guardian.stdin.write(b"released\n")
