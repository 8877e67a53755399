"""Every rank receives from its right neighbour with tag 77, and nobody sends."""

import os

from mpi4py import MPI


def exchange(world):
    os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
    return world.recv(source=(world.rank + 1) % world.size, tag=77)


exchange(MPI.COMM_WORLD)
