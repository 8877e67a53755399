"""uneven_load.py WAIT: rank 1 has ten times the work. The ranks wait by blocking or by polling."""

import os
import sys
import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def smooth(cells):
    total = 0.0
    for cell in range(cells):
        total = total * 0.5 + cell
    return total


def blocking():
    world.Barrier()


def polling():
    request = world.Ibarrier()
    while not request.Test():
        time.sleep(0.001)


os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
while True:
    smooth(400_000 if world.rank == 1 else 40_000)
    globals()[sys.argv[1]]()
