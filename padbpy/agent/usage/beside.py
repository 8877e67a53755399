"""Answering `LookBeside`: whether the job does any work outside the ranks that were watched."""

from __future__ import annotations

from padbpy.agent.ranks.node import Node
from padbpy.agent.ranks.processes import Roles
from padbpy.agent.usage.processes import TICKS, Sample, padbpy_pids
from padbpy.protocol.progress import Beside, LookBeside

# A script that only keeps time, starting `sleep` again and again, uses less of a core than this.
_IDLE_SHARE = 0.05
_IDLE_SECONDS = 0.05


def look_beside(node: Node, request: LookBeside, deadline: float) -> Beside:
    then, now = Sample({p.pid: p.stat for p in node.members}, node.found_at), Sample.take()
    roles = Roles(node.options.scripts, node.options.launchers)
    own = padbpy_pids(now, node.job_pids, node.marks.pid, deadline)
    ranks = [rank.process.pid for rank in node.among(request.ranks)]
    launchers = {p.pid for p in node.members if roles.launcher(p)}  # which may poll as they wait
    before = set(node.job_pids) - own - then.families(ranks) - launchers
    others = now.families(now.survivors(then, node.job_pids), without=own | now.families(ranks))
    others -= launchers
    seconds = sum(now.ticks_since(then, others).values()) / TICKS
    # On a crowded node, one that works may get next to no time.
    runs = _any_runs(then, before) and _any_runs(now, others)
    return Beside(runs or seconds > _IDLE_SECONDS + _IDLE_SHARE * (now.time - then.time))


def _any_runs(sample: Sample, pids: set[int]) -> bool:
    return any(sample.table[pid].state == "R" for pid in pids)
