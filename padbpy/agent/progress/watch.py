"""One node's part in a verdict: a window of time, then a few more looks."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from padbpy.agent.inspect.examine import InspectedRanks, examine
from padbpy.agent.inspect.inspector import Inspector
from padbpy.agent.linux import timeout
from padbpy.agent.mpi.calls.finder import by_frames
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.agent.progress import judge, partners, threads, traces
from padbpy.agent.progress.threads import ThreadHistory, glimpses, runs_program
from padbpy.agent.progress.traffic import TrafficMonitor
from padbpy.agent.progress.wakers import Wakers
from padbpy.agent.ranks.node import Node
from padbpy.model.activity import Activity, Motion
from padbpy.protocol.progress import Activities, ActivityGroup, Observe, Observed, Revisit

_LONGEST_OVERTIME = 3.0  # for ranks that have had no processor
_PATIENCE = 5.0
_BETWEEN_LOOKS = 0.003
NO_UNWINDER = "only padbpy's own unwinder, which needs libdw, can tell waiting from working"


def observe(node: Node, request: Observe, deadline: float) -> Observed:
    node.forget(Watch)
    if inspector := Inspector.current(node):
        node.remember(Watch(inspector.ranks, inspector.readers)).observe(request.seconds, deadline)
    return Observed()


def revisit(node: Node, request: Revisit, deadline: float) -> Activities:
    watch = node.forget(Watch)
    groups = watch.revisit(deadline) if watch else ()
    return Activities(groups, *traces.of_job(node.job_pids, node.marks, deadline))


class Watch:
    def __init__(self, taken: InspectedRanks, readers: QueueReaders) -> None:
        self._taken = taken
        self._readers = readers
        self._targets = {pid: taken.targets[pid] for pid in taken.threads}
        self._signals: TrafficMonitor | None = None
        self._records: dict[int, list[ThreadHistory]] = {}
        self._spawned: set[int] = set()
        self._near = partners.Neighbourhood({pid: one.rank for pid, one in self._targets.items()})

    def observe(self, seconds: float, deadline: float) -> None:
        """If reading the ranks blocks, what they are doing stays unknown."""
        patience = seconds + _LONGEST_OVERTIME + 2 * _PATIENCE
        timeout.each(self._observe, [seconds], patience=patience, deadline=deadline)

    def revisit(self, deadline: float) -> tuple[ActivityGroup, ...]:
        signals, records = self._signals, self._records
        if signals is None:
            return ()
        looking = time.monotonic() + (deadline - time.monotonic()) / 2
        pids = list(records)
        for _ in range(judge.MOST_POLLING_LOOKS):
            outcomes = timeout.by_key(self._look, pids, looking, _PATIENCE)
            pids = [pid for pid, more in outcomes.items() if more is True]
            if not pids:
                break
            time.sleep(_BETWEEN_LOOKS)
        if any(timeout.each(TrafficMonitor.read, [signals], patience=_PATIENCE, deadline=deadline)):
            return ()
        alike: dict[Activity, list[int]] = defaultdict(list)
        for pid, outcome in timeout.by_key(self._judge, records, deadline, _PATIENCE).items():
            if isinstance(outcome, Exception):
                outcome = Activity("unknown", "unseen", 0, f"watching it failed: {outcome}")
            alike[outcome].append(pid)
        return tuple(ActivityGroup(one, tuple(pids)) for one, pids in alike.items())

    def _observe(self, seconds: float) -> None:
        signals = TrafficMonitor(self._targets, self._readers.sequence)
        signals.read()
        first = {pid: threads.meters(pid) for pid in self._targets}
        start = time.monotonic()
        waits = self._partners(first)
        # An uneven split, so that no rhythm of the job's gives equal readings.
        time.sleep(max(0, start + seconds * 0.37 - time.monotonic()))
        signals.read()
        time.sleep(max(0, start + seconds - time.monotonic()))
        uses = {pid: self._uses(pid, first[pid]) for pid in first}
        while time.monotonic() < start + seconds + _LONGEST_OVERTIME:
            starved = [
                pid
                for pid, own in uses.items()
                if not all(use.had_its_turn for use in own.values())
                if signals.motion(pid) != "moved"
            ]
            if not starved:
                break
            time.sleep(0.1)
            uses.update({pid: self._uses(pid, first[pid]) for pid in starved})
        for pid, own in uses.items():
            seen = self._taken.threads[pid]
            if not self._taken.unwinder:  # gdb's stacks do not come with their calls
                calls = by_frames(seen)
                seen = tuple(replace(thread, mpi_call=calls.get(thread.tid)) for thread in seen)
            records = [ThreadHistory(one, own.get(one.tid)) for one in seen]
            for record in records:
                self._name_partners(record, waits.get(record.thread.tid))
            if own:
                self._records[pid] = records
        self._signals = signals

    def _partners(
        self, meters: Mapping[int, Mapping[int, threads.Meter]]
    ) -> dict[int, partners.Partners]:
        """By tid."""
        found = {}
        for pid, seen in self._taken.threads.items():
            for thread in seen:
                meter = meters[pid].get(thread.tid)
                own = thread is seen[0] or runs_program(thread)
                if own and meter and meter.sleep and meter.state == "S":
                    found[thread.tid] = self._near.partners(pid, thread.tid, meter.sleep)
        return found

    def _name_partners(self, record: ThreadHistory, found: partners.Partners | None) -> None:
        if found and (pid := partners.at_work(found)):
            record.helper = self._near.name(pid)
        elif found and found.direct:
            record.holder = self._near.name(found.direct[0])

    def _uses(self, pid: int, first: Mapping[int, threads.Meter]) -> dict[int, threads.Use]:
        now = threads.meters(pid)
        if now.keys() - {thread.tid for thread in self._taken.threads[pid]}:
            self._spawned.add(pid)
        return {tid: threads.between(first[tid], now[tid]) for tid in now if tid in first}

    def _look(self, pid: int) -> bool:
        """Whether another look would tell more."""
        taken, target, records = self._taken, self._targets[pid], self._records[pid]
        if pid not in taken.seen or not taken.unwinder:
            return False
        looks = [examine(target, taken.holder, taken.unwinder, None, None)]
        if not records[0].looks:
            looks.insert(0, taken.seen[pid])
        for seen in looks:
            found = glimpses(target, seen, taken.namer)
            for record in records:
                record.looks += 1
                record.glimpses.extend(filter(None, [found.get(record.thread.tid)]))
        motion = self._motion(pid)
        return any(judge.wants_another_look(record, motion) for record in records)

    def _judge(self, pid: int) -> Activity:
        target, records = self._targets[pid], self._records[pid]
        multiple = self._readers.threads_may_call(target) is not False
        queues = self._taken.seen[pid].queues if pid in self._taken.seen else None
        own = [one for one in records if one is records[0] or one.is_programs]
        listed = bool(queues and queues.communicators)
        wakers = Wakers(target, own, self._near, listed=listed)
        motion, spawned = self._motion(pid), pid in self._spawned
        found = judge.activity(target, records, motion, wakers, multiple=multiple, spawned=spawned)
        if found.detail in judge.UNREAD_STACK and not self._taken.unwinder:
            return replace(found, detail=NO_UNWINDER)
        return found

    def _motion(self, pid: int) -> Motion:
        assert self._signals
        return self._signals.motion(pid)
