"""Run by root, the agent becomes the job's owner before it parses the job's files or memory.

Where Yama lets only root attach, someone must still do the copying. A child stays root for that
alone, as the agent's deputy for the chosen ranks.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from typing import NoReturn

from padbpy.agent.capture.deputy import Deputy
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import attach, children


def become_owner_of(status: Mapping[str, str], chosen: Mapping[int, Target] | None = None) -> None:
    """Take the user and groups in a process's /proc status, for good.

    Of root's rights, only a deputy for the `chosen` ranks is left.
    """
    attach.use_deputy(None)  # that of root's --run would read any process
    if chosen:
        ours, theirs = socket.socketpair()
        child = os.fork()
        if child == 0:
            ours.close()
            _serve(theirs, chosen)
        children.adopt(child)
        theirs.close()
        attach.use_deputy(ours)
    uid, gid = (int(status[key].split()[0]) for key in ("Uid", "Gid"))
    os.setgroups([int(group) for group in status["Groups"].split()])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)


def _serve(door: socket.socket, chosen: Mapping[int, Target]) -> NoReturn:
    try:
        quiet = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(quiet, standard)
        Deputy(chosen).serve(door)
    finally:
        os._exit(0)
