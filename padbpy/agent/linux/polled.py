"""Answering `PolledLimits`."""

from __future__ import annotations

from padbpy.agent.linux import limits
from padbpy.agent.linux.procfs import machine_id
from padbpy.protocol.memory import PolledLimits


def answer(node: object, request: PolledLimits, deadline: float) -> PolledLimits:
    limit = request.limits.get(machine_id())
    return PolledLimits({machine_id(): limit} if limit and limits.heed(limit) else {})
