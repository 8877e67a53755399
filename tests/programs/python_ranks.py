"""Rank 0 waits in recv, under a callback from C. Rank 1 computes, with a thread that sleeps."""

import os
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def receive(_):
    os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
    return world.recv(source=1, tag=12)


def exchange():
    sorted([0], key=receive)


def doze():
    time.sleep(600)


def compute():
    threading.Thread(target=doze).start()
    os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
    total = 0
    while True:
        total += 1


compute() if world.rank else exchange()
