"""Two ranks, each waiting for the other: one for an object, and one for a buffer."""

import os

from mpi4py import MPI

world = MPI.COMM_WORLD
os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
if world.rank == 0:
    world.recv(source=1, tag=7)
else:
    world.Recv(bytearray(24), source=0, tag=8)
