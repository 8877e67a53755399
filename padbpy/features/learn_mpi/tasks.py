"""What rank 0 of the probe is put through: observation, a check, or a look into libfabric."""

from __future__ import annotations

import pickle
import socket
from pathlib import Path
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.mpich import layouts
from padbpy.agent.mpi.mpich.layouts import Counts, FabricLayout, Layout
from padbpy.features.learn_mpi.check import check, hidden_by_blocking_calls
from padbpy.features.learn_mpi.counts import find_counts
from padbpy.features.learn_mpi.files import ANSWER, LAYOUT, RELEASE, TASK
from padbpy.features.learn_mpi.libfabric import learn_fabric
from padbpy.features.learn_mpi.observe import Observation, observe
from padbpy.features.learn_mpi.probe import EVERYONE, RANKS, NotLearnt, Probe


class Checked(NamedTuple):
    path: str  # the way by which its messages went
    queues: tuple[str, ...]  # that could be read
    hidden: tuple[str, ...]  # those that lack a blocking call's message
    counts: Counts | None


def carry_out(folder: Path, pid: int, connection: socket.socket, size: int, *, apart: bool) -> bool:
    """Leaves the answer in the folder, and says whether the probe will end by itself."""
    answer: Observation | Checked | FabricLayout | NotLearnt
    try:
        if size != RANKS:
            raise NotLearnt(f"the launcher started a job of {size}, and it needs {RANKS} ranks")
        probe = Probe(pid, connection, folder / RELEASE)
        if (task := (folder / TASK).read_text()) == Observation.__name__:
            answer = observe(probe, apart=apart)
        else:
            layout = layouts.loads((folder / LAYOUT).read_text())[0]
            answer = (_check if task == Checked.__name__ else learn_fabric)(probe, layout)
        probe.order("end", EVERYONE)
    except (NotLearnt, Untrusted, Unreadable, OSError) as error:
        answer = NotLearnt(str(error))
    (folder / f"{ANSWER}.new").write_bytes(pickle.dumps(answer))
    (folder / f"{ANSWER}.new").rename(folder / ANSWER)
    return size != RANKS or not isinstance(answer, NotLearnt)


def _check(probe: Probe, layout: Layout) -> Checked:
    known, hidden = check(probe, layout), hidden_by_blocking_calls(probe)
    path = probe.rank().paths()[-1]
    queues = tuple(queue for queue in known if queue not in hidden)
    return Checked(path, queues, hidden, find_counts(probe, path))
