"""Single processes to point padbpy at."""

import contextlib
import os
from pathlib import Path

from padbpy.agent.linux import procfs
from padbpy.agent.ranks.node import LocalRank, Node
from padbpy.agent.ranks.processes import Process
from tests.support import state, wait_for
from tests.support.jobs import build, running

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}
# Before a command. Root with no capabilities has an ordinary user's rights to perf and ptrace, and
# can still read the checkout.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)


def without_perf():
    """Before a command."""
    return [str(build("without_perf.c"))]


@contextlib.contextmanager
def subject(situation, *more, flags=("-g", "-O0"), wrapper=(), **popen):
    """tests/programs/subject.c, once it has reached the situation."""
    with running([*wrapper, build("subject.c", flags=flags), situation, *more], **popen) as job:
        if situation == "stall":
            wait_for(lambda: state(job.id) == "D", "state D")
        elif situation not in ("spin", "signals", "large", "churn", "leaf", "drawing"):
            await_sleep(job.id)
        yield job


def await_sleep(pid):
    def asleep():
        return all(
            state(f"{pid}/task/{t.name}") in "SZ" for t in Path(f"/proc/{pid}/task").iterdir()
        )

    wait_for(asleep, "every thread to sleep")


def give_input(job):
    job.process.stdin.write(b"1\n")
    job.process.stdin.flush()


def node_with_rank(pid, *, started):
    """An agent's state, had it found rank 0 of `launch` with this pid and start time."""
    node, process = Node(), Process(pid, procfs.stat(pid)._replace(started=started))
    node.ranks = [LocalRank("launch", 0, process, "")]
    return node
