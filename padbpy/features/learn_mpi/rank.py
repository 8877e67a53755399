"""What the launcher starts: it runs one rank of the probe as its child, which it may then read.

    python -m padbpy.features.learn_mpi.rank FOLDER

The folder holds the probe and its task. Rank 0 leaves the answer there.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from padbpy.features.learn_mpi.files import NO_NODE, PROGRAM, RELEASE, VARIABLES


def main(folder: Path) -> int:
    ours, theirs = socket.socketpair()
    theirs.set_inheritable(True)
    argv = [str(folder / PROGRAM), str(theirs.fileno()), str(folder / RELEASE)]
    try:
        environ = json.loads((folder / VARIABLES).read_text())
        # The launcher's descriptors must reach the library.
        child = subprocess.Popen(argv, env={**os.environ, **environ}, close_fds=False)
    except OSError as error:
        sys.exit(f"{socket.gethostname()} cannot use {error.filename}: {error.strerror}.")
    theirs.close()
    rank, _, size = ours.recv(64).decode().partition(" ")
    if rank == "0":
        from padbpy.features.learn_mpi.tasks import carry_out  # the other ranks need none of it

        if not carry_out(folder, child.pid, ours, int(size), apart=NO_NODE in environ):
            child.kill()
    return child.wait() and 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
