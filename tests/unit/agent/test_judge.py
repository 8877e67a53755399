"""What a rank is doing, given what was seen of its threads."""

import signal
from types import SimpleNamespace

import pytest

from padbpy.agent.capture import syscalls
from padbpy.agent.linux import procfs
from padbpy.agent.mpi.polling import Loop, loops
from padbpy.agent.progress import judge
from padbpy.agent.progress.threads import ThreadHistory, ThreadSample, Usage
from padbpy.agent.progress.wakers import Waker
from padbpy.agent.stacks.unwind import Step
from padbpy.model.activity import Activity
from padbpy.model.stack import Frame, Thread, Wait

PID, OTHER = 100, 101
LIBC = "libc.so.6"
# Every integer in the process is its own address. So a timespec at 1 says one second, and the
# mutex at `tid - 8` is held by that thread.
MEMORY = SimpleNamespace(integer=lambda address, size=4: address)
TARGET = SimpleNamespace(pid=PID, memory=lambda: MEMORY, memory_fd=None)
PIPE = Wait("read", None, "pipe:[1]")
IDLE_LOOP, WORKING_LOOP = Loop("MPI_Test", True), Loop("MPI_Test", False)


@pytest.fixture(autouse=True)
def _no_process(monkeypatch):
    monkeypatch.setattr(procfs, "status", lambda *_: {"SigBlk": f"{1 << signal.SIGSEGV - 1:x}"})
    monkeypatch.setattr(syscalls, "wait_of", lambda *_: PIPE)
    monkeypatch.setattr(loops, "native_loop", lambda _, steps: steps[0].image.loop)


def look(call=None, library="app", pc=1, loop=None, in_handler=False, copying=False, data=0):
    step = Step(pc, SimpleNamespace(name=library, loop=loop), pc, 0, {}, in_handler)
    return ThreadSample([step], True, call, (pc,), {"rbx": data}, copying)


def running(seconds=1.0, wakes=0, io_bytes=0):
    return Usage("RR", seconds, wakes, 0, io_bytes, None)


def asleep(syscall, *arguments, states="SS", wakes=0, io_bytes=0):
    sleep = syscall and syscalls.Sleep(syscall, (*arguments, 0, 0, 0, 0, 0, 0)[:6], 0, 0)
    return Usage(states, 0, wakes, 0, io_bytes, sleep)


def thread(usage, *samples, tid=PID, frame=("main", "app"), wait=None, **more):
    frames = (Frame(frame[0], None, None, frame[1]),) if frame else ()
    looks = more.pop("looks", len(samples))
    return ThreadHistory(Thread(tid, frames, wait=wait), usage, list(samples), looks, **more)


def twice(*arguments, **more):
    return [look(*arguments, **more)] * 2


def second(usage, library="app", **more):
    return thread(usage, *twice(library=library), tid=OTHER, frame=("run", library), **more)


def locking(owner, tid=PID):
    return thread(asleep("futex", owner - 8), *twice(), tid=tid, frame=("pthread_mutex_lock", LIBC))


def activity(threads, motion="still", multiple=False, spawned=False, waker=None):
    def found(*_):
        return [waker] if waker else []

    wakers = SimpleNamespace(children=found, timers=found, of_wait_in_call=found)
    return judge.activity(TARGET, threads, motion, wakers, multiple=multiple, spawned=spawned)


READING, NAPPING, LONG_SLEEP = asleep("read"), asleep("nanosleep", 1), asleep("nanosleep", 600)
RECEIVE = twice("MPI_Recv")
WAITING = thread(running(), *RECEIVE)
BLOCKED = thread(READING, *twice())
ON_FILE = twice("MPI_File_write_all")
POLLS = twice("MPI_Test", loop=IDLE_LOOP)
OWN_CODE = look(loop=IDLE_LOOP)

ONE_THREAD = {
    "waits in one call": (WAITING, "mpi"),
    "changes call": (thread(running(), look("MPI_Recv"), look("MPI_Send")), "busy"),
    "changes place": (thread(running(), look("MPI_Recv"), look("MPI_Recv", pc=2)), "busy"),
    "changes variables": (thread(running(), look("MPI_Recv"), look("MPI_Recv", data=1)), "busy"),
    "copies in a call": (thread(running(), *twice("MPI_Recv", copying=True)), "busy"),
    "writes in a call": (thread(running(io_bytes=9), *RECEIVE), "busy"),
    "writes through the runtime": (thread(running(io_bytes=9), *ON_FILE), "io"),
    "sticks on a file": (thread(READING, *ON_FILE, wait=Wait(file="/data")), "blocked"),
    "is seen once in a call": (thread(running(), look("MPI_Recv")), "unknown"),
    "is seldom seen in a call": (thread(running(), *RECEIVE, looks=4), "unknown"),
    "gets no processor in a call": (thread(running(0), *RECEIVE), "starved"),
    "only polls": (thread(running(), *POLLS), "polling"),
    "gets no processor to poll": (thread(running(0), *POLLS), "starved"),
    "polls between work": (thread(running(), *twice("MPI_Test", loop=WORKING_LOOP)), "computing"),
    "is mostly in its own code": (thread(running(), POLLS[0], OWN_CODE, OWN_CODE), "computing"),
    "polls in an unread loop": (thread(running(), *[look("MPI_Test")] * 24), "unknown"),
    "computes": (thread(running(), *twice()), "computing"),
    "gets no processor": (thread(running(0), *twice()), "starved"),
    "logs as it computes": (thread(running(io_bytes=9), *twice()), "computing"),
    "writes and waits": (thread(running(wakes=5, io_bytes=9), *twice()), "io"),
    "runs with no stack": (thread(running(), frame=None, looks=2), "unknown"),
    "runs, and is not looked at again": (thread(running()), "unknown"),
    "naps, and is not looked at again": (thread(NAPPING), "unknown"),
    "writes, and is not looked at again": (thread(running(io_bytes=9)), "io"),
    "sleeps": (thread(NAPPING, *twice()), "sleeping"),
    "naps often": (thread(asleep("nanosleep", 1, wakes=9), *twice()), "sleeping"),
    "reads a pipe": (BLOCKED, "blocked"),
    "polls with no limit": (thread(asleep("poll", 0, 0, 0xFFFFFFFF), *twice()), "blocked"),
    "awaits a busy child": (thread(READING, *twice(), helper="gzip"), "helper"),
    "is in state D": (thread(asleep("read", states="DD"), *RECEIVE), "uninterruptible"),
    "hides its sleep": (thread(asleep(None), *twice()), "unknown"),
    "waits for a GPU": (thread(running(), *twice(library="libcuda.so.1")), "device"),
    "is stopped": (thread(asleep(None, states="TT"), *RECEIVE), "stopped"),
    "handles a fatal signal": (thread(NAPPING, *twice(in_handler=True)), "crashed"),
    "has ended": (thread(None), "computing"),
}


@pytest.mark.parametrize(("history", "doing"), ONE_THREAD.values(), ids=ONE_THREAD)
def test_a_thread_that(history, doing):
    assert activity([history]).doing == doing


def still(doing, index=0, detail=None, **more):
    return Activity(doing, "still", index, detail, **more)


SLEEPER = f"thread {OTHER}, which is in a timed sleep"
TIMER, HANDLER = Waker("a timer", True), Waker("a handler")
RANKS = {
    "work outweighs a wait": ([WAITING, second(running())], {}, still("computing", 1)),
    "a library's thread does no work": (
        [WAITING, second(running(), "libpmix.so.2")],
        {},
        still("mpi"),
    ),
    "new threads are work": ([WAITING], {"spawned": True}, still("computing")),
    "a stop outweighs work": (
        [thread(running(), *twice()), second(asleep(None, states="tt"))],
        {},
        still("stopped", 1, "a debugger"),
    ),
    "a wait outweighs an idle thread": ([WAITING, second(READING)], {}, still("mpi")),
    "a sleeper that may not send": (
        [WAITING, second(LONG_SLEEP)],
        {},
        still("mpi", listening=True, waker=SLEEPER),
    ),
    "a sleeper that may send": (
        [WAITING, second(LONG_SLEEP)],
        {"multiple": True},
        still("sleeping", 1),
    ),
    "a heartbeat is no work": (
        [WAITING, second(NAPPING)],
        {"multiple": True},
        still("mpi", ticking=True, waker=SLEEPER),
    ),
    "a sleeper that is waited for": (
        [thread(asleep("futex"), *twice()), second(NAPPING)],
        {},
        still("sleeping", 1),
    ),
    "a timer": ([WAITING], {"waker": TIMER}, still("mpi", ticking=True, waker="a timer")),
    "a handler": ([WAITING], {"waker": HANDLER}, still("mpi", listening=True, waker="a handler")),
    "moving messages need no waker": (
        [WAITING],
        {"waker": TIMER, "motion": "moved"},
        Activity("mpi", "moved"),
    ),
    "a pipe says more than a futex": (
        [thread(asleep("futex"), *twice()), second(READING, holder="cat")],
        {},
        still("blocked", 1, wait=PIPE, holder="cat"),
    ),
    "a mutex has a holder": (
        [locking(OTHER)],
        {},
        still("blocked", 0, "a mutex", holder=f"thread {OTHER}"),
    ),
    "a deadlock of the main thread outweighs work": (
        [locking(PID), second(running())],
        {},
        still("blocked", 0, "a mutex", holder="the same thread"),
    ),
    "two threads deadlock": (
        [locking(OTHER), locking(PID, tid=OTHER)],
        {},
        still("blocked", 0, "a mutex", holder="a thread that is blocked too"),
    ),
}


@pytest.mark.parametrize(("threads", "given", "expected"), RANKS.values(), ids=RANKS)
def test_a_rank(threads, given, expected):
    assert activity(threads, **given) == expected


@pytest.mark.parametrize(
    ("history", "motion", "wanted"),
    [
        (WAITING, "still", False),
        (WAITING, "unseen", True),
        (thread(running(), *RECEIVE * 2), "unseen", False),
        (thread(running(), look("MPI_Recv")), "still", True),
        (thread(running(), look("MPI_Recv")), "moved", False),
        (thread(running(), *POLLS * 11), "still", True),
        (thread(running(), *POLLS * 12), "still", False),
        (thread(running(), *twice()), "still", True),
        (BLOCKED, "still", False),
    ],
)
def test_whether_another_look_would_tell_more(history, motion, wanted):
    assert judge.wants_another_look(history, motion) == wanted
