"""A known load: `known_load.py BUSY MB [PEAK_MB]`, each a list with a figure for each rank.

It keeps BUSY threads' worth of CPU (0 or 1) and MB of memory, having first touched PEAK_MB.
"""

import os
import socket
import sys
import time

rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("SLURM_PROCID") or 0)
figures = [[int(one) for one in word.split(",")] for word in sys.argv[1:]]
busy, size, peak = [*(some[rank % len(some)] for some in figures), 0][:3]

held = b"x" * (peak << 20)
del held
held = b"x" * (size << 20)
os.write(1, f"ready {rank} {os.getpid()} {socket.gethostname()}\n".encode())
while True:
    if not busy:
        time.sleep(60)
