"""What a rank is doing, given what was seen of its threads."""

import signal
from types import SimpleNamespace

import pytest

from padbpy.agent.capture import syscalls
from padbpy.agent.linux import procfs
from padbpy.agent.mpi.polling import Loop, loops
from padbpy.agent.progress import judge, thread_state
from padbpy.agent.progress.threads import ThreadHistory, ThreadSample, Usage
from padbpy.agent.progress.wakers import Waker
from padbpy.agent.stacks.unwind import Step
from padbpy.model.activity import HIDDEN_RUNTIME, Activity
from padbpy.model.stack import Frame, Thread, Wait

PID, OTHER = 100, 101
LIBC = "libc.so.6"
# Every integer in the process is its own address. So a timespec at 1 says one second, and the
# mutex at `tid - 8` is held by that thread.
MEMORY = SimpleNamespace(integer=lambda address, size=4: address)
TARGET = SimpleNamespace(pid=PID, memory=lambda: MEMORY, memory_fd=None, has_own=lambda _: False)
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


def activity(threads, motion="still", multiple=False, waker=None, pages=0, **more):
    def found(*_):
        return [waker] if waker else []

    wakers = SimpleNamespace(children=found, timers=found, of_wait_in_call=found)
    return judge.Rank(TARGET, threads, pages, **more).activity(motion, wakers, multiple=multiple)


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
    "polls in an unread loop": (thread(running(), *[look("MPI_Test")] * 24), "polling"),
    "yields in its polls, but works between": (
        thread(running()._replace(kernel_seconds=0.01), *[look("MPI_Test", LIBC)] * 24),
        "computing",
    ),
    "polls now and then": (thread(running(), look("MPI_Test"), *[look()] * 23), "computing"),
    "has returned from its call": (thread(running(), *RECEIVE, returned=True), "busy"),
    "runs with half a stack": (
        thread(running(), *[look(library=LIBC)._replace(whole=False)] * 2),
        "unknown",
    ),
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
ACTIVE = f"thread {OTHER}, which is still active"
OPEN_LOOP = "its loop, which may do more than poll"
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
    "a call that writes much memory is at work": ([WAITING], {"pages": 500}, still("busy")),
    "the memory may be another thread's": (
        [WAITING, second(asleep("nanosleep", 1, wakes=9))],
        {"pages": 500},
        still("mpi", listening=True, waker=SLEEPER),
    ),
    "the messages may be another thread's": (
        [WAITING, thread(running(), look("MPI_Recv"), look("MPI_Send"), tid=OTHER)],
        {"motion": "moved"},
        Activity("mpi", "unseen", ticking=True, waker=ACTIVE),
    ),
    "the messages say nothing of a main thread that was not read": (
        [thread(running(), frame=None, looks=2), second(running())],
        {"motion": "moved"},
        Activity("unknown", "unseen", 0, thread_state.UNREAD_STACK[1]),
    ),
    "a thread that naps and exchanges is no progress of a blocked main one": (
        [thread(READING, *twice(), age=50.0), second(asleep("nanosleep", 1, wakes=9))],
        {"motion": "moved"},
        Activity("blocked", "unseen", 0, None, PIPE, None, True, False, ACTIVE, 50),
    ),
    "a loop that naps between polls may have other ways out": (
        [thread(asleep("nanosleep", 1, wakes=9), *twice(library=LIBC, loop=WORKING_LOOP))],
        {},
        still("polling", 0, "MPI_Test", ticking=True, waker=OPEN_LOOP),
    ),
    "a loop that writes much memory is at work": (
        [thread(running(), *[look("MPI_Test")] * 24)],
        {"pages": 500},
        still("computing"),
    ),
    "only a breakpoint shows that a flush is not in a loop": (
        [thread(running(), *twice("MPI_Win_flush"))],
        {},
        Activity("mpi", "unseen"),
    ),
    "a flush that has not returned": (
        [thread(running(), *twice("MPI_Win_flush"), returned=False)],
        {},
        still("mpi"),
    ),
    "a spin may be within a runtime that has no symbols": (
        [thread(running(), *twice())],
        {"hidden": True},
        still("unknown", 0, HIDDEN_RUNTIME),
    ),
    "a call holds a mutex": (
        [WAITING, locking(PID, tid=OTHER)],
        {},
        still("mpi", 0, "a mutex", behind=1),
    ),
    "a rank is blocked for as long as all its threads are": (
        [thread(READING, *twice(), age=90.5), second(asleep("futex"), age=40.5)],
        {},
        still("blocked", wait=PIPE, seconds=40),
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
        still("blocked", 0, wait=PIPE, holder="cat"),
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
    ("returned", "pages", "stuck"),
    [
        (False, 3, True),
        (False, 20, False),
        (False, None, False),
        (None, 0, False),
        (True, 0, False),
    ],
)
def test_a_call_is_stuck_if_it_has_not_returned_and_memory_is_quiet(returned, pages, stuck):
    history = thread(running(), *RECEIVE, returned=returned)
    assert judge.Rank(TARGET, [history], pages).is_stuck == stuck


@pytest.mark.parametrize(
    ("history", "silent", "wanted"),
    [
        (WAITING, True, False),
        (WAITING, False, True),
        (thread(running(), *RECEIVE, returned=False), False, False),
        (thread(running(), *RECEIVE * 6), False, False),
        (thread(running(), look("MPI_Recv")), True, True),
        (thread(running(), look("MPI_Recv"), look("MPI_Send")), False, False),
        (thread(running(), *POLLS * 11), True, True),
        (thread(running(), *POLLS * 12), True, False),
        (thread(running(), *twice()), True, True),
        (BLOCKED, True, False),
    ],
)
def test_whether_another_look_would_tell_more(history, silent, wanted):
    assert thread_state.wants_another_look(history, silent=silent, pending=False) == wanted


def test_a_call_with_no_name_is_not_work():
    nameless = [look(library="libmpi.so.12")._replace(nameless=True)] * 2
    assert activity([thread(running(), *nameless)]).doing == "unknown"
    assert activity([thread(running(), *nameless)], pages=100).doing == "computing"


@pytest.mark.parametrize(("whole_ones", "doing"), [(3, "mpi"), (1, "unknown")])
def test_a_stack_that_breaks_off_in_a_library_shows_no_movement(whole_ones, doing):
    cut = look(library=LIBC, pc=2)._replace(whole=False)
    assert activity([thread(running(), *[look("MPI_Recv")] * whole_ones, cut)]).doing == doing
