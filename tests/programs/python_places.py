"""Three threads that rest for good, in frames of many kinds. It runs on Python 3.6 and later."""

import os
import threading


class Größe:
    def __init__(self, lock):
        for _ in rows(lock):
            pass


def rows(lock):
    try:
        yield sorted(
            [lock],
            key=lambda one: one.acquire(),
        )
    finally:
        pass


def recurse(depth, lock):
    if depth:
        return [recurse(depth - 1, lock) for _ in range(1)]
    return Größe(lock)


def held():
    lock = threading.Lock()
    lock.acquire()
    return lock


for _ in range(2000):  # so that the interpreter specialises these
    recurse(1, threading.Lock())
# Lines that are far apart, and a long one, need the longer forms in a table of lines.
far = "def far(lock):\n x = [" + "id(lock), " * 200 + "]" + "\n" * 5000 + " while x: lock.acquire()"
exec(compile(far, "far.py", "exec"))
threading.Thread(target=globals()["far"], args=(held(),)).start()
threading.Thread(target=recurse, args=(3, held())).start()
os.write(1, f"ready 0 {os.getpid()}\n".encode())
recurse(0, held())
