"""A gdb that starts, and loads a rank's files, while a verdict's window passes.

It reads nothing of the rank yet: that could bring in pages, which would seem a sign of life.
"""

from __future__ import annotations

import logging
import threading
import time
from typing import TYPE_CHECKING

from padbpy.agent.inspect.examine import InspectedRanks
from padbpy.agent.ranks.node import Node
from padbpy.protocol.requests import Options

if TYPE_CHECKING:
    from padbpy.agent.gdb.sessions import Server


def start(node: Node, ranks: InspectedRanks, seconds: float) -> None:
    """For rank 0, if it is on this node, since its variables are always among those read."""
    if earlier := node.forget(EarlyGdb):
        earlier.close()
    pid = next((pid for pid in ranks.seen if ranks.targets[pid].rank == 0), None)
    if pid and seconds and ranks.seen[pid].walks and ranks.needs_gdb(pid):
        node.remember(EarlyGdb(ranks, pid, node.options, time.monotonic() + seconds))


class EarlyGdb:
    """All that may fail or block is done on a thread of its own, so it cannot cost the verdict."""

    def __init__(self, ranks: InspectedRanks, pid: int, options: Options, deadline: float) -> None:
        self.pid = pid
        self._server: Server | None = None
        self._lock, self._wanted = threading.Lock(), True
        work = (ranks, options, deadline)
        self._thread = threading.Thread(target=self._prepare, args=work, daemon=True)
        self._thread.start()

    def take(self, deadline: float) -> Server | None:
        """Once it is ready. None if it failed, is not ready by then, or has been taken."""
        self._thread.join(max(0, deadline - time.monotonic()))
        with self._lock:
            server, self._server, self._wanted = self._server, None, False
        if server:
            server.gdb.deadline = deadline
        return server

    def close(self) -> None:
        if server := self.take(0):
            server.close()

    def _prepare(self, ranks: InspectedRanks, options: Options, deadline: float) -> None:
        server = None
        try:
            from padbpy.agent.gdb import sessions

            target, walks = ranks.targets[self.pid], ranks.seen[self.pid].walks
            if isinstance(allowed := sessions.gdb_limits(options), sessions.GdbLimits):
                server = sessions.Server(allowed, deadline, modules := sessions.modules_on(walks))
                server.prepare(target, modules)
            with self._lock:
                if self._wanted:
                    self._server, server = server, None
        except Exception:
            logging.getLogger(__name__).debug("starting gdb early", exc_info=True)
        if server:
            server.close()
