"""Ranks with no MPI that may change their title, start an idle child, and wait on a socket."""

import os
import socket
import subprocess
import sys

rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"]
if "title" in sys.argv:
    from setproctitle import setproctitle

    setproctitle(f"trainer {rank}")
idle = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
os.write(1, f"ready {rank} {os.getpid()}\n".encode())
client.recv(1)
