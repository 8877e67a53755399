"""Three ranks of mpi4py. Rank r of "rows" is rank 2 - r of the world."""

import os

from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
rows = MPI.COMM_WORLD.Split(0, -rank)
rows.Set_name("rows")
os.write(1, f"ready {rank} {os.getpid()}\n".encode())
if rank == 0:
    rows.recv(source=0, tag=7)
elif rank == 1:
    rows.Recv(bytearray(24), source=2, tag=8)
else:
    rows.Barrier()
