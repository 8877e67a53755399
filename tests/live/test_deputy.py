"""The deputy that copies from ranks for an agent. tests/kernel tries it under Yama."""

import contextlib
import socket
import sys
import threading

import pytest

from padbpy.agent.capture.deputy import Deputy
from padbpy.agent.capture.images import Images
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import attach, children
from tests.support.jobs import running
from tests.support.subjects import await_sleep

pytestmark = pytest.mark.wide

WAITER = "import os\ndef wait(): print('ready 0', os.getpid(), flush=True); os.read(0, 1)\nwait()"


@contextlib.contextmanager
def waiter():
    with running([sys.executable, "-c", WAITER]) as job:
        await_sleep(job.id)
        with contextlib.closing(Target(job.process.pid, Images())) as target:
            yield target


def test_roots_deputy_reads_only_the_chosen_ranks():
    def answers(target):
        pid = target.pid
        hold = ("hold", pid, target.started, [], [], None, [pid], 1)
        return [
            attach.ask(*one) is not None for one in (("memory", pid), ("syscall", pid, pid), hold)
        ]

    def ask():
        attach.use_deputy(ours)
        return answers(chosen), answers(other), attach.ask("syscall", chosen.pid, other.pid)

    ours, theirs = socket.socketpair()
    with waiter() as chosen, waiter() as other, theirs:
        deputy = threading.Thread(target=Deputy({chosen.pid: chosen}).serve, args=(theirs,))
        deputy.start()
        with ours:
            assert children.call(ask, 60) == [[True] * 3, [False] * 3, None]
        deputy.join()
