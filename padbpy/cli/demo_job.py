"""The program of --demo. Rank 2 waits for tag 8, but its neighbour sends tag 7."""

from __future__ import annotations

import os
import signal
import threading
from array import array

from mpi4py import MPI


def exchange_halo(world: MPI.Intracomm) -> None:
    left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    edge, halo = array("d", [0.0] * 16), array("d", [0.0] * 16)
    receive = world.Irecv(halo, source=left, tag=8 if world.rank == 2 else 7)
    send = world.Isend(edge, dest=right, tag=7)
    MPI.Request.Waitall([receive, send])


def advance(world: MPI.Intracomm) -> None:
    world.Allreduce(array("d", [1.0]), array("d", [0.0]))


def announce() -> None:
    os.write(1, b"waiting\n")


def main() -> None:
    signal.alarm(300)  # never spin for long, even if padbpy is killed
    world = MPI.COMM_WORLD
    world.Barrier()
    # A rank cannot speak once it hangs, so a thread says so for it.
    threading.Timer(0.5, announce).start()
    exchange_halo(world)
    advance(world)


if __name__ == "__main__":
    main()
