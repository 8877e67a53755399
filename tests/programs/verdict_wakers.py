"""Healthy, as verdict_wakers.c is, through mpi4py."""

import asyncio
import mmap
import os
import signal
import socket
import subprocess
import sys
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
seconds = int(sys.argv[2]) if sys.argv[2:] else 3600
state = {"due": False}


class Due(Exception):
    pass


def release():
    world.send(None, 1)


def leave(*_):
    raise Due


def poll():
    while not world.iprobe(1, 9):
        time.sleep(0.01)


def poll_until_left():
    try:
        poll()
    except Due:
        release()


def in_thread(*steps):
    threading.Thread(target=lambda: [step() for step in steps], daemon=True).start()


def timer():
    threading.Timer(seconds, release).start()


def daemon_thread():
    def count():
        for _ in range(seconds * 10):
            time.sleep(0.1)

    in_thread(count, release)


def event_loop():
    in_thread(lambda: asyncio.run(asyncio.sleep(seconds)), release)


def child_with_answer():
    child = subprocess.Popen(["sleep", str(seconds)], stdout=subprocess.PIPE)
    in_thread(child.stdout.read, release)


def alarm_raises():
    signal.signal(signal.SIGALRM, leave)
    signal.alarm(seconds)
    poll_until_left()


def alarm_sets_flag():
    signal.signal(signal.SIGALRM, lambda *_: state.update(due=True))
    signal.alarm(seconds)
    while not world.iprobe(1, 9) and not state["due"]:
        pass
    release()


def alarm_beside_thread():
    """The main thread is free to run handlers, for it is another that waits in MPI."""
    signal.signal(signal.SIGALRM, lambda *_: release())
    signal.alarm(seconds)
    thread = threading.Thread(target=world.probe, args=(1,))
    thread.start()
    thread.join()


def interrupt_raises():
    """The signal is the one that Python catches in every program."""
    signal.signal(signal.SIGINT, leave)
    parent = os.getpid()
    apart(lambda: os.kill(parent, signal.SIGINT))
    poll_until_left()


def flag_from_outside():
    flag = mmap.mmap(-1, 1)
    apart(lambda: flag.write_byte(1))
    while not flag[0]:
        world.iprobe(1, 9)
    release()


def finalize_hook():
    def work(*_):
        end = time.monotonic() + (seconds if world.rank == 0 else 0)
        while time.monotonic() < end:
            pass
        world.Barrier()

    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=work), 1)
    MPI.Finalize()
    sys.exit()


def apart(act):
    """Later, in a process that is no child of the rank's. It goes if the rank does."""
    parent = os.getpid()
    if os.fork() == 0:
        try:
            if os.fork() == 0:
                for _ in range(seconds):
                    os.kill(parent, 0)
                    time.sleep(1)
                act()
        finally:
            os._exit(0)
    os.wait()


mode = globals()[sys.argv[1]]
world.Barrier()
os.write(1, f"ready {world.rank} {os.getpid()} {socket.gethostname()}\n".encode())
if world.rank == 0 or mode is finalize_hook:
    mode()
    world.recv(source=1)
elif world.rank == 1:
    world.recv(source=0)
    world.send(None, 0)
world.Barrier()
