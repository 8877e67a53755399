"""A job of any size, made by repeating what a real agent said about a real ring of ranks.

The lines go through padbpy's own framing, decoding, merging and views. Only the transport and the
scheduler are replaced. `python -m tests.support.simulation FILE FLAG...` replays what
`enlarge` wrote.
"""

import gc
import itertools
import json
import os
import sys
from dataclasses import replace
from functools import lru_cache
from unittest import mock

from padbpy.agent.inspect.answer import compacted
from padbpy.cli import modes
from padbpy.cli.jobs import Reporter
from padbpy.cli.parser import parse
from padbpy.collect.session import collect
from padbpy.config.settings import Settings
from padbpy.features.hang import FOR_REPORT
from padbpy.launch import link
from padbpy.launch.fleet import Fleet
from padbpy.launch.transports import TRANSPORTS
from padbpy.model.messaging import Messaging
from padbpy.model.queues import Communicator, Message, MpiCall, Queues
from padbpy.model.ranges import by_value
from padbpy.protocol import framing
from padbpy.protocol.codec import pack, unpack
from padbpy.protocol.probes import Probes
from padbpy.protocol.requests import Greeting, Inspect, MessagingGroup
from padbpy.protocol.source import Variables
from padbpy.rmgr import Job, Marks
from padbpy_plugins.mpirun import Mpirun
from tests.support import waits


def record(pid):
    """The agent's answers about a running tests/programs/receive_ring.c, by kind of request."""
    answers, real = {}, Fleet.ask

    def ask(fleet, request, *more):
        replies = real(fleet, request, *more)
        (answers[type(request).__name__],) = replies.values()
        return replies

    manager = Mpirun(Settings())
    with mock.patch.object(Fleet, "ask", ask):
        collect(manager.job(str(pid)), manager, Settings(), FOR_REPORT)
    return answers


def enlarge(answers, nodes, each, path, shape="ring"):
    """Write what `nodes` agents would say, with `each` ranks apiece. See `waits` for the shapes."""
    state = _states(answers["Inspect"].messaging[0].state, nodes * each)
    with open(path, "wb") as file:
        for node in range(nodes):
            for kind, body in _node(answers, node, nodes * each, each, shape, state).items():
                lines = b"".join(framing.lines(f"{node:012x}", {"body": pack(body)}))
                file.write(f"{kind} n{node} {len(lines)}\n".encode() + lines)


def _states(sample, size):
    """Gives the state of a rank with these receives, whose peers are distances, and groups."""
    world, own = sample.queues.communicators
    listed = (replace(world, size=size, members=f"0-{size - 1}"), own)
    (call,) = sample.calls

    @lru_cache(100)
    def state(receives, groups):
        messages = tuple(Message(world.name, *one, world.id) for one in receives)
        first = dict(zip(("peer", "tag", "bytes"), receives[0]))
        made = MpiCall.named("MPI_Waitall") if receives[1:] else replace(call, **first)
        queues = replace(sample.queues, communicators=(*listed, *groups), receives=messages)
        return Messaging((made,), sample.callers, queues)

    return state


def _groups(shape, rank):
    """As the agent gives them."""
    listed = tuple(Communicator(*one) for one in waits.communicators(shape, rank))
    queues = listed and Queues(listed, (), (), ())
    return listed and Messaging.of(rank, None, (), queues, relative=True).queues.communicators


def _node(answers, node, size, each, shape, state):
    survey, inspection = answers["Find"], answers["Inspect"]
    ranks = tuple(range(node * each, (node + 1) * each))
    pids = range(5000, 5000 + 4 * each, 4)
    (here,) = (one for one in survey.launches if one.in_job)
    launch = here.launch.id
    found = next(one for one in survey.found if one.launch == launch)

    def like_the_recorded(groups):
        by_rank = {rank: index for index, group in enumerate(groups) for rank in group.ranks}
        alike = by_value(
            dict(zip(ranks, itertools.cycle(by_rank.values()))), ranks if groups else ()
        )
        return tuple(replace(groups[index], ranks=tuple(own)) for index, own in alike.items())

    stacks = tuple(
        replace(group, tids=tuple(range(len(group.stacks))) * len(group.ranks))
        for group in like_the_recorded(inspection.groups)
    )
    keys = {
        rank: (
            tuple((peer - rank, *rest) for peer, *rest in waits.receives(shape, rank, size)),
            _groups(shape, rank),
        )
        for rank in ranks
    }
    alike = by_value(keys, ranks).items()
    messaging = tuple(compacted([MessagingGroup(launch, tuple(n), state(*k)) for k, n in alike]))
    sample = messaging[0].state
    named = Messaging((MpiCall.named(sample.calls[0].name),), sample.callers)
    deep = answers["ReadVariables"].ranks[0]
    threads = tuple(replace(one, tid=pids[0] + n) for n, one in enumerate(deep.threads))
    deep = replace(deep, pid=pids[0], threads=threads)
    alone = replace(answers["Revisit"], exited=())  # of any other job on this machine
    inspection = replace(inspection, groups=stacks, messaging=messaging)
    return {
        "Greeting": Greeting(f"machine {node}"),
        "Find": replace(
            survey,
            launches=(replace(here, launch=replace(here.launch, size=size), local_size=each),),
            found=(replace(found, ranks=ranks, pids=tuple(pids)),),
        ),
        "Inspect": replace(inspection, messaging=(MessagingGroup(launch, ranks, named),)),
        "Inspect+queues": inspection,
        **{
            kind: replace(said, groups=like_the_recorded(said.groups))
            for kind, said in (("Observe", answers["Observe"]), ("Revisit", alone))
        },
        "Ping": Probes(),
        "ReadVariables": Variables((deep,) if node == 0 else ()),
    }


class Replay(link.Link):
    def __init__(self, hosts, inbox, said):
        super().__init__(hosts, inbox)
        self._said = said
        self._say("Greeting")

    def send(self, sent):
        request = json.loads(sent.line_for(self.hosts))
        queues = request["op"] == "Inspect" and unpack(Inspect, request["body"]).queues
        self._say(request["op"] + ("+queues" if queues else ""))

    def _say(self, kind):
        for host in self.hosts:
            for line in self._said[kind, host].splitlines():
                if content := self._assemble(framing.sender_of(line), line):
                    self._inbox.put(link.Message(self, host, content))

    def hang_up(self):
        pass

    def wait(self, seconds):
        pass


def replay(path, flags):
    said = {}
    with open(path, "rb") as file:
        for header in file:
            kind, host, size = header.decode().split()
            said[kind, host] = file.read(int(size))
    hosts = tuple(host for kind, host in said if kind == "Greeting")
    TRANSPORTS["replay"] = lambda route, hosts: iter([Replay(hosts, route.inbox, said)])
    settings = Settings(launch_mode=("replay",), timeout=600)
    request = parse(flags)._replace(settings=settings)
    manager = mock.Mock(
        marks=lambda job: Marks(), memory_rules=lambda job: None, whole=lambda job: None
    )
    job = Job("1", "simulated", "running", str(os.geteuid()), hosts)
    return Reporter(modes.choose(request), request).show(manager, job, settings, several=False)


if __name__ == "__main__":
    gc.disable()  # as the command does
    sys.exit(replay(sys.argv[1], sys.argv[2:]))
