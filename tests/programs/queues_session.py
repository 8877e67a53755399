"""Two ranks on a communicator made from a session, which each keeps under a different number."""

import os

from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
spare = [MPI.COMM_SELF.Dup() for _ in range(rank)]
group = MPI.Session.Init().Create_group("mpi://WORLD")
comm = MPI.Intracomm.Create_from_group(group, "queues")
os.write(1, f"ready {rank} {os.getpid()}\n".encode())
if rank == 0:
    comm.Recv(bytearray(4), source=1, tag=9)
else:
    comm.Send(bytearray(6), dest=0, tag=1)
    comm.Send(bytearray(400000), dest=0, tag=2)
