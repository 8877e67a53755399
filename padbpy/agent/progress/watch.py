"""One node's part in a verdict: a window of time, a few more looks, and what the job has left."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Callable, TypeVar

from padbpy.agent.arch import NATIVE
from padbpy.agent.capture.checksums import MemoryChecksums
from padbpy.agent.capture.target import Target
from padbpy.agent.inspect import early_gdb
from padbpy.agent.inspect.examine import InspectedRanks
from padbpy.agent.inspect.inspector import Inspector
from padbpy.agent.linux import limits, procfs, timeout
from padbpy.agent.linux.ages import asleep_for
from padbpy.agent.linux.timeout import Turns
from padbpy.agent.mpi.calls.finder import by_frames
from padbpy.agent.mpi.readers import QueueReaders
from padbpy.agent.profile.profiler import Profiler
from padbpy.agent.progress import blockers, judge, numbered, output, threads
from padbpy.agent.progress.partners import NodeProcesses, Partners
from padbpy.agent.progress.returns import Returns, Stays, memory_checksums
from padbpy.agent.progress.thread_state import UNREAD_STACK, wants_another_look
from padbpy.agent.progress.threads import ProcCounters, ThreadHistory, ThreadSample, Usage
from padbpy.agent.progress.traffic import TrafficMonitor
from padbpy.agent.progress.wakers import Wakers
from padbpy.agent.ranks.node import Node
from padbpy.lazy import dataclass
from padbpy.model.activity import NO_UNWINDER, Activity, Motion
from padbpy.model.job import Marks
from padbpy.model.stack import Thread
from padbpy.protocol.progress import (
    Activities,
    ActivityGroup,
    Observe,
    Observed,
    Revisit,
    SharesGroup,
)

_Result = TypeVar("_Result")

_LONGEST_OVERTIME = 3.0  # for ranks that have had no processor
_BETWEEN_LOOKS = 0.003
_FROZEN = Activity("stopped", "unseen", 0, "the cgroup freezer")


def observe(node: Node, request: Observe, deadline: float) -> Observed:
    node.forget(Watch)
    if stays := node.recall(Stays):
        stays.release_unwanted()
    if inspector := Inspector.current(node):
        profiler = Profiler(inspector, request.seconds, thorough=False) if request.shares else None
        watch = node.remember(Watch(inspector.ranks, inspector.readers))
        rest = profiler.run if profiler else _sleep_until
        start_gdb = partial(early_gdb.start, node, inspector.ranks, request.gdb_seconds)
        watch.observe(request.seconds, deadline, rest, start_gdb)
        if profiler:
            found = profiler.finish(timeout.halfway(deadline))
            shares = {pid: one.rounded() for pid, one in zip(found.pids, found.profile.ranks)}
            return Observed(tuple(SharesGroup(*alike) for alike in node.alike(shares)))
    return Observed()


def _sleep_until(end: float) -> None:
    time.sleep(max(0, end - time.monotonic()))


def revisit(node: Node, request: Revisit, deadline: float) -> Activities:
    watch = node.forget(Watch)
    found = blockers.named(node, watch.revisit(deadline) if watch else {}, deadline)
    groups = tuple(ActivityGroup(*alike) for alike in node.alike(found))
    kills = oom_kills(node.job_pids, node.marks)
    return Activities(groups, output.latest(node, deadline), kills, node.exited())


@dataclass
class _Watched:
    """What has been seen of one rank."""

    target: Target
    histories: list[ThreadHistory]  # the main thread first
    returns: Returns = field(default_factory=lambda: Returns({}))
    memory: MemoryChecksums | None = None
    spawned: bool = False  # a thread began

    def add(self, samples: Mapping[int, ThreadSample], only: Container[int]) -> None:
        """A look, at `only` these threads."""
        for history in self.histories:
            if history.thread.tid in only:
                history.looks += 1
                history.samples.extend(filter(None, [samples.get(history.thread.tid)]))

    def restless(self) -> list[int]:
        """The threads that need a second look. One that has not run since the first does not."""
        main, *others = self.histories
        stirred = [h for h in others if h.in_call or not (h.usage and h.usage.slept_through)]
        return [history.thread.tid for history in (main, *stirred)]

    def may_work(self) -> bool:
        """Whether a thread was running outside any call, or has since left its call."""
        return any(
            (h.thread.state == "R" and not h.in_call) or self.returns.returned(h.thread.tid)
            for h in self.histories
        )

    def read_breakpoints(self) -> None:
        for history in self.histories:
            history.returned = self.returns.returned(history.thread.tid)


class Watch:
    """Reads counters over a window in which no rank is held, and only then samples stacks."""

    def __init__(self, ranks: InspectedRanks, readers: QueueReaders) -> None:
        self._ranks = ranks
        self._readers = readers
        self._watched = {  # by pid
            pid: _Watched(ranks.targets[pid], [ThreadHistory(t, None) for t in self._threads(pid)])
            for pid in ranks.threads
        }
        self._processes = NodeProcesses({pid: ranks.targets[pid].rank for pid in ranks.threads})
        self._traffic: TrafficMonitor | None = None  # once the window has passed
        self._frozen = self._frozen_now()

    def observe(
        self,
        seconds: float,
        deadline: float,
        rest: Callable[[float], None],
        when_idle: Callable[[], None],
    ) -> None:
        """Let the window pass, by `rest` until given times.

        `when_idle` is called early in it if no rank works, so that a processor can be spared.
        If reading the ranks blocks, what they are doing stays unknown.
        """
        self._ranks.in_turns(self._begin, self._watched, timeout.halfway(deadline - seconds))
        patience = seconds + 2 * (_LONGEST_OVERTIME + self._ranks.patience)
        work = partial(self._observe, seconds, rest)
        timeout.each(work, [when_idle], patience=patience, deadline=deadline)

    def revisit(self, deadline: float) -> dict[int, Activity]:
        """Sample the stacks, read the traffic once more, and judge each rank, by pid."""
        try:
            outcomes = self._judge_all(self._traffic, deadline) if self._traffic else {}
        finally:
            for watched in self._watched.values():
                watched.returns.close()
        # One that could not run shows nothing of whether its call would have returned.
        for pid in self._frozen | self._frozen_now():
            age = max(history.age or 0 for history in self._watched[pid].histories)
            outcomes[pid] = replace(_FROZEN, seconds=int(age) or None)
        return {
            pid: Activity("unknown", "unseen", 0, f"watching it failed: {outcome}")
            if isinstance(outcome, Exception)
            else outcome
            for pid, outcome in outcomes.items()
        }

    def _frozen_now(self) -> set[int]:
        hierarchies = procfs.Hierarchies()
        return {pid for pid in self._watched if procfs.is_frozen(pid, hierarchies)}

    def _each(
        self, work: Callable[[int], _Result], pids: Iterable[int], deadline: float
    ) -> dict[int, _Result | Exception]:
        return timeout.by_key(work, pids, deadline, self._ranks.patience)

    def _threads(self, pid: int) -> Sequence[Thread]:
        reported = self._ranks.threads[pid]
        if self._ranks.unwinder:
            return reported
        calls = by_frames(reported)  # gdb's stacks do not come with their calls
        return [replace(thread, mpi_call=calls.get(thread.tid)) for thread in reported]

    def _begin(self, pid: int) -> Turns[None]:
        """Take the look before the window as the first sample, and set the breakpoints."""
        ranks, watched = self._ranks, self._watched[pid]
        if pid not in ranks.seen or not ranks.unwinder:
            return
        samples = threads.sample_threads(watched.target, ranks.seen[pid], ranks.namer)
        watched.add(samples, {thread.tid for thread in ranks.threads[pid]})
        returns = Returns(samples)
        if armed := returns.tids:
            returns.confirm((yield from self._look(pid, armed)))
        watched.returns = returns

    def _observe(
        self, seconds: float, rest: Callable[[float], None], when_idle: Callable[[], None]
    ) -> None:
        targets = {pid: watched.target for pid, watched in self._watched.items()}
        traffic = numbered.monitor(self._ranks, self._readers, targets)
        traffic.read()
        first = {pid: threads.read_counters(pid) for pid in targets}
        start = time.monotonic()
        partners = self._partners(first)
        self._each(self._read_memory, targets, start + max(seconds, _LONGEST_OVERTIME))
        # An uneven split, so that no rhythm of the job's gives equal readings.
        rest(start + seconds * 0.37)
        traffic.read()
        if not any(traffic.moved(pid) or one.may_work() for pid, one in self._watched.items()):
            when_idle()
        rest(max(time.monotonic() + seconds * 0.37, start + seconds))
        usages = {pid: self._usage_since(pid, first[pid]) for pid in first}
        # A rank that has had no processor could not have moved, so it gets longer.
        while time.monotonic() < start + seconds + _LONGEST_OVERTIME:
            starved = [pid for pid in usages if _is_starved(usages[pid], traffic, pid)]
            if not starved:
                break
            time.sleep(0.1)
            usages.update({pid: self._usage_since(pid, first[pid]) for pid in starved})
        for pid, by_tid in usages.items():
            for history in self._watched[pid].histories:
                if usage := by_tid.get(tid := history.thread.tid):
                    history.usage = threads.catch_asleep(pid, tid, usage)
                    self._note_rest(pid, history, partners.get(tid))
        self._traffic = traffic

    def _read_memory(self, pid: int) -> None:
        watched = self._watched[pid]
        if pid in self._ranks.seen and NATIVE:
            look = self._ranks.seen[pid]
            watched.memory = memory_checksums(watched.target, look, len(self._watched))

    def _partners(self, counters: Mapping[int, Mapping[int, ProcCounters]]) -> dict[int, Partners]:
        """The processes that each of the program's sleeping threads may wait for, by tid."""
        found = {}
        for pid, reported in self._ranks.threads.items():
            for thread in reported:
                now = counters[pid].get(thread.tid)
                own = thread is reported[0] or threads.runs_program(thread)
                if own and now and now.sleep and now.state == "S":
                    found[thread.tid] = self._processes.partners(pid, now.sleep)
        return found

    def _usage_since(self, pid: int, first: Mapping[int, ProcCounters]) -> dict[int, Usage]:
        now = threads.read_counters(pid)
        if now.keys() - {thread.tid for thread in self._ranks.threads[pid]}:
            self._watched[pid].spawned = True
        return threads.usage_between(first, now)

    def _note_rest(self, pid: int, history: ThreadHistory, partners: Partners | None) -> None:
        """For how long a thread has not run, and whom it waits for."""
        if history.usage and history.usage.states[-1] != "R":
            history.age = asleep_for(pid, history.thread.tid)
        if not partners:
            return
        for child in partners.own:
            for tid in partners.counters[child]:
                history.age = history.age and min(history.age, asleep_for(child, tid) or 0)
        if helper := partners.at_work():
            history.helper = self._processes.name(helper)
        elif partners.direct:
            history.holder = self._processes.name(partners.direct[0])

    def _judge_all(
        self, traffic: TrafficMonitor, deadline: float
    ) -> dict[int, Activity | Exception]:
        present = [p for p, w in self._watched.items() if any(h.usage for h in w.histories)]
        self._sample(traffic, present, timeout.halfway(deadline))
        patience = self._ranks.patience
        if any(timeout.each(TrafficMonitor.read, [traffic], patience=patience, deadline=deadline)):
            return {}
        outcomes = self._each(self._rank, present, deadline)
        ranks = {pid: rank for pid, rank in outcomes.items() if isinstance(rank, judge.Rank)}
        # Shared memory moves for a whole node, so it speaks for ranks that seem to wait only if
        # no other could have moved it.
        explained = any(rank.may_send for rank in ranks.values())

        def activity(pid: int) -> Activity:
            rank = ranks[pid]
            shared = not (explained and rank.waits)
            motion = traffic.motion(pid, stuck=rank.is_stuck, shared=shared)
            found = self._activity(pid, rank, motion)
            if found.messages not in ("unseen", "apart") or not rank.waits:
                return found
            return replace(
                found,
                stuck=rank.is_stuck and found.messages == "apart",
                uncounted=next(iter(traffic.uncounted(pid)), None),
                perf_refused=self._watched[pid].returns.refused,
            )

        failed = {pid: error for pid, error in outcomes.items() if isinstance(error, Exception)}
        return {**failed, **self._each(activity, ranks, deadline)}

    def _sample(self, traffic: TrafficMonitor, pids: list[int], deadline: float) -> None:
        """Look at each rank again and again, for as long as that would tell more."""
        wanted = {pid: self._watched[pid].restless() for pid in pids if pid in self._ranks.seen}

        def look(pid: int) -> Turns[list[int]]:
            yield from self._look(pid, wanted[pid])
            watched, silent = self._watched[pid], traffic.motion(pid) == "still"
            watched.read_breakpoints()
            if traffic.moved(pid) and not any(h.is_programs for h in watched.histories[1:]):
                return []
            queues = self._ranks.seen[pid].queues
            pending = bool(queues and (queues.receives or queues.sends))
            wants = partial(wants_another_look, silent=silent, pending=pending)
            return [history.thread.tid for history in watched.histories if wants(history)]

        while wanted and self._ranks.unwinder:
            outcomes = self._ranks.in_turns(look, wanted, deadline)
            wanted = {pid: t for pid, t in outcomes.items() if t and not isinstance(t, Exception)}
            time.sleep(_BETWEEN_LOOKS if wanted else 0)

    def _look(self, pid: int, only: Collection[int]) -> Turns[dict[int, ThreadSample]]:
        ranks, watched = self._ranks, self._watched[pid]
        look = yield from ranks.examining(pid, only=only)
        samples = threads.sample_threads(watched.target, look, ranks.namer)
        watched.add(samples, only)
        return samples

    def _rank(self, pid: int) -> judge.Rank:
        watched = self._watched[pid]
        changed = watched.memory.changed_pages() if watched.memory else None
        watched.read_breakpoints()
        hidden = self._readers.is_hidden(watched.target)
        return judge.Rank(
            watched.target,
            watched.histories,
            changed,
            spawned=watched.spawned,
            hidden=hidden,
            numbered=numbered.is_numbered(self._ranks, pid),
        )

    def _activity(self, pid: int, rank: judge.Rank, motion: Motion) -> Activity:
        target, histories = self._watched[pid].target, self._watched[pid].histories
        queues = self._ranks.seen[pid].queues if pid in self._ranks.seen else None
        queues = self._ranks.torch.queues.get(pid, queues)
        own = [histories[0], *(history for history in histories[1:] if history.is_programs)]
        activity = rank.activity(
            motion,
            Wakers(target, own, self._processes, listed=bool(queues and queues.communicators)),
            multiple=self._readers.threads_may_call(target) is not False,
        )
        if activity.detail in UNREAD_STACK and not self._ranks.unwinder:
            return replace(activity, detail=NO_UNWINDER)
        return activity


def _is_starved(usages: Mapping[int, Usage], traffic: TrafficMonitor, pid: int) -> bool:
    scheduled = all(usage.was_scheduled for usage in usages.values())
    return not scheduled and not traffic.moved(pid)


def oom_kills(pids: Sequence[int], marks: Marks, proc: str = "/proc") -> int:
    """In the job's own cgroups. Under cgroup v2 each counts those below it too."""
    counts = {}
    ends = (*pids[:1], *pids[-1:])
    for folder in {folder for pid in ends for folder, _ in limits.memory_cgroups(pid, proc)}:
        if any(re.search(pattern, folder) for pattern in marks.cgroups):
            for name in ("memory.events", "memory.oom_control"):
                with contextlib.suppress(OSError, KeyError, ValueError):
                    counts[folder] = limits.table(f"{folder}/{name}")["oom_kill"]
    return max(counts.values(), default=0)
