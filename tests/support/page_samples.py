"""Made-up snapshots of any size, for the page's tests and measurements."""

import random
from dataclasses import replace

from padbpy.model.activity import Activity, Progress
from padbpy.model.job import Job, Launch, Missing, Note
from padbpy.model.profile import Profile, RankProfile, SampledStack
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Excerpt, Snapshot
from padbpy.model.stack import Frame, Thread, Variable, Wait
from padbpy.model.usage import LaunchUsage, NodeUsage, RankUsage, Usage
from tests.support.made_up_jobs import collected

WORLD = "MPI_COMM_WORLD"
STILL, COMPUTING = Activity("mpi", "still"), Activity("computing", "still")
ALLREDUCE = MpiCall("MPI_Allreduce", WORLD, None, None, None, 8, 0)
PARTS = ("stacks", "variables", "queues", "progress", "usage")
_MAIN = Frame("main", "solver.c", 20, "solver", "/src/solver.c")
_PROGRESS = (Frame("poll", None, None, "libc.so.6"), Frame("loop", None, None, "libpmix.so.2"))


def receive(peer, tag=7):
    return MpiCall("MPI_Recv", WORLD, peer, tag, None, 4, 0, "receive")


def _stack(state):
    if isinstance(state, int):
        return (Frame(f"kernel_{state}", "kernel.c", 100 + state, "solver"), _MAIN)
    function, line = ("exchange_halo", 41) if state == "MPI_Recv" else ("advance", 88)
    own = Frame(function, "solver.c", line, "solver", "/src/solver.c")
    return (Frame(f"P{state}", None, None, "libmpi.so.40"), own, _MAIN)


def launch(states, each=2):
    """A state is an MPI call, the number of a function that computes, or None if missing."""
    size, chance, stacks, ranks, used, lost = len(states), random.Random(0), {}, [], [], {}
    for number, state in enumerate(states):
        host, pid = f"n{number // each}", 4000 + 9 * (number % each) + chance.randrange(6)
        if state is None:
            lost.setdefault(host, []).append(number)
            continue
        call = state if isinstance(state, MpiCall) else None
        key = call.name if call else state
        if key not in stacks:
            stacks[key] = _stack(key)
        threads = (
            Thread(pid, stacks[key], "R", mpi_call=call),
            Thread(pid + 2, _PROGRESS, "S", Wait("poll")),
        )
        communicators = (
            Communicator(WORLD, 0, size, number, f"0-{size - 1}"),
            Communicator("MPI_COMM_SELF", 1, 1, 0, str(number)),
        )
        waits = call and call.direction
        receives = (Message(WORLD, call.peer, call.tag, 4, 0),) if waits else ()
        queues = Queues(communicators, receives, (), (), Traffic((), (), ()), probes=())
        doing = STILL if call else COMPUTING
        ranks.append(
            Rank(number, host, pid, "/bin/solver", "R", None, threads, queues, call, doing)
        )
        memory = chance.randrange(1 << 28, 1 << 29)
        figures = (chance.uniform(0.9, 1), chance.uniform(50, 70), memory, memory + (1 << 24))
        used.append(RankUsage(number, host, pid, *figures, str(number % each)))
    hosts = tuple(f"n{node}" for node in range(-(-size // each)))
    figures = (
        each,
        0.95 * each,
        60 * each,
        "/proc",
        each << 28,
        "/proc",
        each << 29,
        "/proc",
        None,
    )
    nodes = tuple(NodeUsage(host, *figures) for host in hosts if host not in lost)
    return Snapshot(
        Job("4711", "slurm", "running", "alice", hosts, "solver", elapsed_seconds=11520),
        Launch("0", "srun", size),
        PARTS,
        RankTable.of(ranks),
        tuple(Missing(host, tuple(some), "ssh: timed out") for host, some in lost.items()),
        progress=Progress(1),
        usage=Usage(1, None, None, nodes, (LaunchUsage("0", "srun", size, True, tuple(used)),)),
        sources=(Excerpt("/src/solver.c", 40, ("{", "    MPI_Recv(halo, 1, MPI_INT);", "}")),),
    )


def ring(size, each=2):
    return launch([receive((number + 1) % size) for number in range(size)], each)


def hub(size, each=2):
    return launch([receive("any"), *[receive(0)] * (size - 1)], each)


def scattered(size, each=2):
    """A third compute in 2,000 places, one node is missing, and the rest wait for them all."""
    chance = random.Random(0)
    states = [chance.randrange(2000) if chance.random() < 0.3 else ALLREDUCE for _ in range(size)]
    states[3 * each : 4 * each] = [None] * each
    return launch(states, each)


def grouped(snapshot):
    """With like ranks together, as they come from agents."""
    return replace(snapshot, table=collected(snapshot.ranks))


def profiled(waiting, each=2, solver="solve"):
    """A profile of ranks that wait for these shares of the time. None is for a missing rank.

    Of the rest of a rank's time, three quarters are in `solver`, and a quarter in a copy.
    """
    seen = launch([None if share is None else 0 for share in waiting], each)
    own = (Frame(name, "solver.c", 30, "solver", "/src/solver.c") for name in ("step", solver))
    frames = (_MAIN, *own, Frame("dcopy_", None, None, "libblas.so.3"))
    stacks = (SampledStack((1, 0), "MPI_Allreduce"), SampledStack((2, 2, 1, 0)))
    stacks += (SampledStack((3, 2, 1, 0)),)
    ranks = tuple(
        RankProfile(n, 500, w, 0, 0, 1, 0, 50, (0, 1, 2), (w, 0.75 * (1 - w), 0.25 * (1 - w)))
        for n, w in enumerate(waiting)
        if w is not None
    )
    bare = tuple(Rank(rank.rank, rank.host, rank.pid, rank.exe) for rank in seen.ranks)
    profile = Profile(10, ranks, stacks, frames)
    return Snapshot(
        seen.job, seen.launch, ("profile",), RankTable.of(bare), seen.missing, profile=profile
    )


def with_frame(snapshot, numbers, **changes):
    """With those changes to the innermost of the program's own frames, on those ranks."""
    stacks, ranks, numbers = {}, [], set(numbers)
    for rank in snapshot.ranks:
        main, *others = rank.threads
        if rank.rank in numbers:
            *inner, own, outer = main.frames
            frames = (*inner, replace(own, **changes), outer)
            main = replace(main, frames=stacks.setdefault(frames, frames))
        ranks.append(replace(rank, threads=(main, *others)))
    return replace(snapshot, table=RankTable.of(ranks))


def named(name):
    """A hang in which everything that a job can name has this name."""
    seen = ring(2)
    frame = Frame(name, name, 1, name, name, locals=(Variable(name, name, name),))
    ranks = []
    for rank in seen.ranks:
        call = replace(rank.mpi_call, communicator=name)
        queues = replace(
            rank.queues,
            communicators=(replace(rank.queues.communicators[0], name=name),),
            receives=(replace(rank.queues.receives[0], communicator=name),),
            reason=name,
        )
        threads = (Thread(1, (frame,), name, Wait(name, name, name), name, call),)
        parts = {"threads": threads, "queues": queues, "mpi_call": call}
        ranks.append(replace(rank, host=name, exe=name, state=name, **parts))
    return replace(
        seen,
        job=Job(name, name, "running", name, (name,), name),
        launch=Launch(name, name, 3),
        table=RankTable.of(ranks),
        missing=(Missing(name, (2,), name, name),),
        notes=(Note(name, name, (name,)),),
        sources=(Excerpt(name, 1, (name,)),),
    )
