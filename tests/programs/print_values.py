"""A process that sleeps with known values."""

# ruff: noqa: F841

import collections
import enum
import functools
import os
import threading
import time

EPOCHS = 3
shadowed = late = "global"
Point = collections.namedtuple("Point", "x y")
phase = enum.Enum("Phase", "SETUP SOLVE").SOLVE
cached_property = getattr(functools, "cached_property", property)  # which is new in 3.8


class Slotted:
    __slots__ = ("depth", "unset")

    def __init__(self):
        self.depth = 4


class Options:
    kind = "sgd"

    def __init__(self):
        self.betas, self.inner, self.password = (0.9, 0.99), Slotted(), "correct-horse"
        self.rate, self.resume, self.__seen = 0.5, None, 6  # in order, as Python 3.14 keeps them

    @property
    def touched(self):
        os._exit(1)

    @cached_property
    def lazy(self):
        os._exit(1)


class Own(dict):
    def __getitem__(self, key):
        os._exit(1)


def assist(started):
    helper, step = 5, -1
    started.set()
    threading.Event().wait()


def wait(step):
    shadowed = "local"
    print("ready", os.environ.get("OMPI_COMM_WORLD_RANK", 0), os.getpid(), flush=True)
    time.sleep(1000)
    late = 1


def train(options, rank):
    step, losses, point = 0, [0.5, 0.25, 0.125], Point(1, 2)
    table = {"lr": 0.1, 7: "seven", (1, 2): [3], "api_key": "Zx81qPw7Lm"}
    many, own, nothing = list(range(1000)), Own(a=1), None
    inherited, everything = os.environ.get("PLAIN"), dict(os.environ)
    closed = 6
    (lambda: wait(closed + 35))()


started = threading.Event()
threading.Thread(target=assist, args=(started,), daemon=True).start()
started.wait()
train(Options(), 2)
