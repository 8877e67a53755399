"""Seeded jobs in which most ranks are alike but for their peers, and what agents make of them."""

import json
import random
from dataclasses import replace

from padbpy.agent.inspect.answer import Answer
from padbpy.collect.assemble import Answers
from padbpy.collect.roster import rosters
from padbpy.model.activity import Activity, Progress
from padbpy.model.job import Job, Launch
from padbpy.model.queues import Communicator, Message, MpiCall, Queues, Traffic
from padbpy.model.ranges import by_value, fold
from padbpy.model.ranks import Rank, RankTable
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Frame, Thread
from padbpy.protocol.codec import pack, unpack
from padbpy.protocol.progress import Activities, ActivityGroup
from padbpy.protocol.requests import FoundRanks, LocalLaunch, Survey

WORLD, SELF = "MPI_COMM_WORLD", "MPI_COMM_SELF"
KINDS = ("receive", "send", "halo", "collective", "alone", "finalize", "computing", "stopped")
HELPER = (Frame("epoll_wait", None, None, "libc.so.6"),)


def rank_of(number, size, kind, peers, tag, each=8, room=4):
    """`peers` are world ranks."""

    def messages(tag):
        return tuple(Message(WORLD, peer, tag, room, 0) for peer in peers)

    own = Communicator(SELF, 1, 1, 0, str(number))
    listed = (Communicator(WORLD, 0, size, number, f"0-{size - 1}"), own)
    queues = Queues(listed, (), (), (), Traffic((), (), ()), library="Open MPI 4")
    call, activity = None, Activity("mpi", "still")
    if kind == "receive":
        call = MpiCall("MPI_Recv", WORLD, peers[0], tag, None, room, 0, "receive")
        queues = replace(queues, receives=messages(tag)[:1], unexpected=messages(2)[1:])
    elif kind == "send":
        call = MpiCall("MPI_Ssend", WORLD, peers[0], tag, None, room, 0, "send")
        queues = replace(queues, sends=messages(tag)[:1])
    elif kind == "halo":
        call = MpiCall.named("MPI_Waitall")
        queues = replace(queues, receives=messages(tag), sends=messages(2))
    elif kind == "collective":
        call = MpiCall(("MPI_Barrier", "MPI_Bcast")[tag % 2], WORLD, None, None, None, None, 0)
        queues = replace(queues, collective=Traffic(messages(-7), (), ()))
    elif kind == "alone":
        call = MpiCall("MPI_Recv", SELF, "any", tag, None, 4, 1, "receive")
    elif kind == "finalize":
        call = MpiCall.named("MPI_Finalize")
    else:
        activity = Activity(kind, "still")
    frames = (Frame("main", "a.c", 10 + KINDS.index(kind), "a.out"),)
    if call:
        frames = (Frame(call.name, None, None, "libmpi.so.40"), *frames)
    pid = 700 + 10 * (number % each)
    threads = (Thread(pid, frames, "R", mpi_call=call), Thread(pid + 1 + number % 3, HELPER, "S"))
    return Rank(
        number, f"n{number // each}", pid, "/a", "R", "why", threads, queues, call, activity
    )


def ranks(seed):
    """One or two usual states, and a few odd ranks."""
    chance = random.Random(seed)
    size = chance.choice((5, 24, 40))

    def state(kinds):
        steps = chance.sample((1, -1, 2, -2, 8), chance.choice((1, 2, 2)))
        fixed = chance.choice((None, None, None, None, 0, 3, "any"))
        kind, tag = chance.choice(kinds), chance.choice((1, 2))
        if fixed == "any" and kind not in ("receive", "collective"):
            fixed = None
        return lambda n: rank_of(
            n, size, kind, [(n + s) % size for s in steps] if fixed is None else [fixed], tag
        )

    usual, split = [state(KINDS[:4]), state(KINDS[:6])], chance.choice((1, 1, 2, 4))
    odd = {chance.randrange(size): state(KINDS) for _ in range(chance.choice((0, 1, 1, 3)))}
    return [odd.get(n, usual[n % split == 1])(n) for n in range(size)]


def uneven_ranks(seed):
    """The same on large nodes, where most ranks have their own peers, tags or sizes."""
    chance = random.Random(seed)
    size, each = chance.choice(((32, 32), (64, 32), (96, 24)))
    watched = Activity("mpi", chance.choice(("still", "still", "apart")), stuck=True)

    def state(kinds):
        kind, steps = chance.choice(kinds), chance.sample((1, -1, 2, 8), chance.choice((1, 2)))
        stride, tags = chance.choice((1, 1, 5, 0)), chance.choice((1, 2, each, size))
        rooms = chance.choice(([4], range(each), range(size), range(0, 1 << 21, 50_000)))

        def make(n):
            peers = [(stride * n + step) % size for step in steps]
            rank = rank_of(n, size, kind, peers, n % tags, each, rooms[n % len(rooms)])
            return replace(rank, activity=watched) if kind in KINDS[:5] else rank

        return make

    usual, split = [state(KINDS[:4]), state(KINDS[:6])], chance.choice((1, 1, 2))
    odd = {chance.randrange(size): state(KINDS) for _ in range(chance.choice((0, 1, 3)))}
    return [odd.get(n, usual[n % split == 1])(n) for n in range(size)]


def on_a_grid(every, across, busy=False):
    """With a communicator for each row and column. If `busy`, collectives are on the rows."""

    def placed(rank):
        (row, column), size = divmod(rank.rank, across), len(every)
        lines = range(row * across, row * across + across), range(column, size, across)
        listed = rank.queues.communicators + tuple(
            Communicator(name, key, len(line), line.index(rank.rank), fold(line))
            for name, key, line in zip(("row", "column"), (3, 4), lines)
        )
        call = rank.mpi_call
        if busy and call and call.communicator and not call.direction:
            call = replace(call, communicator="row", communicator_id=3)
        threads = (replace(rank.threads[0], mpi_call=call), *rank.threads[1:])
        queues = replace(rank.queues, communicators=listed)
        return replace(rank, mpi_call=call, threads=threads, queues=queues)

    return list(map(placed, every))


def snapshot_of(table):
    job = Job("1", "slurm", "running", "ann", tuple(sorted(table.hosts)))
    parts = ("stacks", "queues", "progress")
    return Snapshot(job, Launch("1", "srun", len(table)), parts, table, progress=Progress(1))


def sent(answer):
    return unpack(type(answer), json.loads(json.dumps(pack(answer))))


def answers_of(every):
    """By host: its survey, its inspection and its activities, as they arrive."""
    found, seen = {}, {rank.rank: rank for rank in every}
    for host, numbers in by_value({rank.rank: rank.host for rank in every}, seen).items():
        own, answer = [seen[number] for number in numbers], Answer()
        for rank in own:
            answer.threads(rank.pid, rank.threads)
            answer.calls(rank.pid, {t.tid: t.mpi_call for t in rank.threads if t.mpi_call})
            answer.queues[rank.pid] = rank.queues
        pids = tuple(rank.pid for rank in own)
        local = LocalLaunch(Launch("1", "srun", every[-1].rank + 1), True, (), None, None, ())
        process = (own[0].exe, own[0].exe, own[0].state, own[0].chosen_because)
        survey = Survey((local,), (FoundRanks("1", tuple(numbers), pids, *process, True),))
        doing = by_value({rank.rank: rank.activity for rank in own}, numbers)
        watched = Activities(tuple(ActivityGroup("1", tuple(n), one) for one, n in doing.items()))
        inspection = answer.inspection({rank.pid: ("1", rank.rank) for rank in own})
        found[host] = survey, sent(inspection), sent(watched)
    return found


def collected(every):
    """The table that padbpy makes of what agents would say of these ranks."""
    said = answers_of(every)
    surveys, inspected, watched = ({h: own[i] for h, own in said.items()} for i in range(3))
    (roster,) = rosters(surveys)
    table, missing = Answers(inspected, watched, {}).table(roster, [rank.rank for rank in every])
    assert not missing
    return table


def both(seed):
    """The same job with its ranks grouped, and with each by itself."""
    every = (uneven_ranks if seed % 2 else ranks)(seed)
    if seed % 3 == 0 and len(every) % 4 == 0:
        every = on_a_grid(every, 4, busy=seed % 4 < 2)
    return snapshot_of(collected(every)), snapshot_of(RankTable.of(every))
