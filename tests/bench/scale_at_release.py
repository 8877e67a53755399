"""Run by the release's Python, in its tree: its own simulation, with the shapes of `waits`.

Arguments: the path of waits.py, a ring's mpirun, a folder, and then each job as SHAPE-NODES.
"""

import runpy
import sys
from dataclasses import replace

sys.path.insert(0, ".")
from tests import simulation

waits, pid, folder, *jobs = sys.argv[1:]
shapes, ring_node = runpy.run_path(waits), simulation._node
receives, communicators = shapes["receives"], shapes["communicators"]


def node_of(shape, answers, node, size, each):
    said = ring_node(answers, node, size, each)
    inspection, queues, calls = said["Inspect+queues"], [], []
    for rank, one, call in zip(range(node * each, size), inspection.queues, inspection.calls):
        own = [dict(zip(("peer", "tag", "bytes"), m)) for m in receives(shape, rank, size)]
        messages = tuple(replace(one.queues.receives[0], **fields) for fields in own)
        listed = one.queues.communicators
        listed += tuple(type(listed[0])(*fields) for fields in communicators(shape, rank))
        held = replace(one.queues, receives=messages, communicators=listed)
        queues.append(replace(one, queues=held))
        calls.append(call.named("MPI_Waitall") if own[1:] else replace(call, **own[0]))
    places = {call: place for place, call in enumerate(dict.fromkeys(calls))}
    callers = [n for one, call in zip(queues, calls) for n in (one.pid, one.pid, places[call])]
    changes = {"queues": tuple(queues), "calls": tuple(places), "callers": tuple(callers)}
    return {**said, "Inspect+queues": replace(inspection, **changes)}


recorded = simulation.record(pid)
print(flush=True)  # the ring may now be ended
for job in jobs:
    shape, nodes = job.split("-")
    simulation._node = lambda *arguments, shape=shape: node_of(shape, *arguments)
    simulation.enlarge(recorded, int(nodes), 100, f"{folder}/release-{job}")
