"""Loops that poll for a message that never comes. Each runs in a child, once that is continued."""

import array
import os
import signal
import time
from time import sleep

from mpi4py import MPI

comm = MPI.COMM_WORLD
requests = [comm.Irecv(bytearray(4), 0, tag) for tag in range(3)]
request = requests[0]
stop = False


def handler(*_):
    global stop
    stop = True


def arrived():
    flag, _ = request.test()
    return flag


def progress(block):
    while True:
        if request.Test() or not block:
            break


def idle_spin():
    while not request.Test():
        pass


def idle_backoff():
    delay, polls, done = 1e-5, 0, False
    while not done:
        done = MPI.Request.Testall(requests)
        polls += 1
        time.sleep(delay)
        delay = min(delay * 2, 0.001)


def idle_helper():
    while not arrived():
        sleep(0.001)


def idle_events():
    running = True
    while running:
        if comm.iprobe(tag=9):
            running = comm.recv(tag=9)


def idle_pending():
    pending = list(requests)
    while pending:
        for one in pending[:]:
            if one.Test():
                pending.remove(one)


def idle_filter():
    pending = list(requests)
    while len(pending) > 0:
        pending = [one for one in pending if not one.Test()]


def idle_all():
    while not all(one.Test() for one in requests):
        os.sched_yield()


def idle_matched():
    while (message := comm.improbe(tag=9)) is None:
        pass
    message.recv()


def busy_float():
    x = 1.0
    while not request.Test():
        x = x * 0.5 + 1


def busy_array():
    cells = array.array("d", [1])
    while not request.Test():
        cells *= 2
        cells = cells[:1]


def busy_call():
    while not arrived():
        sum(range(9))


def busy_bounded():
    polls = 0
    while polls < 10**15 and not request.Test():
        polls += 1


def busy_clock():
    end = time.time() + 1e6
    while not request.Test():
        if time.time() > end:
            break


def busy_handler():
    while not stop and not request.Test():
        sleep(0.001)


def busy_unblocking():
    while True:
        progress(False)
        sum(range(9))


def none_sleep():
    request.Test()
    while True:
        sleep(1)


for name, mode in list(globals().items()):
    if name.startswith(("idle_", "busy_", "none_")):
        if (pid := os.fork()) == 0:
            signal.raise_signal(signal.SIGSTOP)
            mode()
            os.abort()
        os.waitpid(pid, os.WUNTRACED)
        print("mode", name, pid)
print("ready 0", os.getpid(), flush=True)
signal.pause()
