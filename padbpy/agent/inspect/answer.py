"""Building an `Inspection`, in which each distinct frame, stack, state and failure stands once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from padbpy.agent.capture.hold import observe
from padbpy.agent.linux import permissions, timeout
from padbpy.model.job import Note, Part
from padbpy.model.messaging import Messaging
from padbpy.model.queues import MpiCall, Queues
from padbpy.model.stack import Frame, Thread
from padbpy.protocol.requests import Failure, Inspection, MessagingGroup, StackGroup, ThreadStack

_FEW_ODD_RANKS = 8  # such as those at a halo's edge, which have their like on other nodes
LONGER = "allow longer with -Otimeout="

Who = Mapping[int, tuple[str, int]]  # by pid, the launch and the rank


class Answer:
    def __init__(self) -> None:
        self.reported: dict[int, tuple[Thread, ...]] = {}  # by pid
        self.queues: dict[int, Queues] = {}  # by pid
        self._calls: dict[int, dict[int, MpiCall]] = defaultdict(dict)  # by pid and tid
        self._first_calls: dict[int, MpiCall] = {}  # by pid
        self._failures: dict[tuple[str, str | None, Part | None], list[int]] = defaultdict(list)
        self._notes: dict[Note, None] = {}

    def threads(self, pid: int, threads: Iterable[Thread]) -> None:
        self.reported[pid] = tuple(threads)

    def calls(self, pid: int, by_tid: Mapping[int, MpiCall]) -> None:
        self._calls[pid].update(by_tid)
        if by_tid:
            self._first_calls.setdefault(pid, next(iter(by_tid.values())))

    def fail(self, pid: int, reason: str, remedy: str | None, part: Part | None) -> None:
        self._failures[reason, remedy, part].append(pid)

    def note(self, note: Note) -> None:
        self._notes[note] = None

    def error(self, pid: int, error: Exception, part: Part) -> None:
        """Report why a rank could not be read, with what /proc still gives."""
        gone = isinstance(error, (ProcessLookupError, FileNotFoundError))
        if gone or not self.threads_from_proc(pid):
            self.fail(pid, "it exited while padbpy was looking", None, None)
        elif isinstance(error, PermissionError) or "ptrace" in str(error):
            self.fail(pid, *permissions.explain(pid), part)
        elif isinstance(error, timeout.Overdue):
            self.fail(pid, str(error), f"check the node's file systems, or {LONGER}", part)
        else:
            self.fail(pid, str(error) or type(error).__name__, None, part)

    def threads_from_proc(self, pid: int) -> bool:
        """Report the threads of a rank that has no stacks. False if it has gone."""
        try:
            threads = [Thread(copy.tid, None, copy.state, copy.wait) for copy in observe(pid)]
        except OSError:
            return False
        if threads:
            self.threads(pid, threads)
        return bool(threads)

    def inspection(self, who: Who) -> Inspection:
        return replace(
            self._stacks(who),
            messaging=tuple(self._messaging(who)),
            failures=tuple(Failure(tuple(pids), *why) for why, pids in self._failures.items()),
            notes=tuple(self._notes),
        )

    def _stacks(self, who: Who) -> Inspection:
        frames: dict[Frame, int] = {}
        stacks: dict[ThreadStack, int] = {}

        def number(thread: Thread) -> int:
            own = tuple([frames.setdefault(frame, len(frames)) for frame in thread.frames or ()])
            stack = ThreadStack(own or None, thread.state, thread.wait, thread.incomplete)
            return stacks.setdefault(stack, len(stacks))

        alike = defaultdict(list)
        for pid, threads in self.reported.items():
            alike[who[pid][0], tuple(map(number, threads))].append(pid)
        groups = tuple(
            StackGroup(
                launch,
                tuple(who[pid][1] for pid in pids),
                own,
                tuple(thread.tid - pid for pid in pids for thread in self.reported[pid]),
            )
            for (launch, own), pids in alike.items()
        )
        return Inspection(tuple(frames), tuple(stacks), groups)

    def _messaging(self, who: Who) -> Iterator[MessagingGroup]:
        """Peers are given as distances, unless more ranks have the very same ones."""
        forms = {pid: self._forms(pid, *own) for pid, own in who.items()}
        counts = Counter(key for both in forms.values() for key in both)
        alike: dict[tuple[str, str], list[int]] = defaultdict(list)
        states = {}
        for pid, both in forms.items():
            key = max(both, key=counts.__getitem__)
            alike[key].append(who[pid][1])
            states[key] = both[key]
        return compacted([MessagingGroup(k[0], tuple(own), states[k]) for k, own in alike.items()])

    def _forms(self, pid: int, launch: str, rank: int) -> dict[tuple[str, str], Messaging]:
        """With relative peers, then with fixed ones. Not all have a hash, so each has a key."""
        calls: Sequence[MpiCall | None] = [
            self._calls[pid].get(thread.tid) for thread in self.reported.get(pid, ())
        ]
        seen = (rank, self._first_calls.get(pid), calls, self.queues.get(pid))
        both = (Messaging.of(*seen, relative=relative) for relative in (True, False))
        return {(launch, repr(form)): form for form in both}


def compacted(groups: list[MessagingGroup]) -> Iterator[MessagingGroup]:
    """Where many ranks have a state of their own, what those have in common is said once."""
    odd = defaultdict(list)
    for group in groups:
        if group.ranks[1:]:
            yield group
        else:
            blank, figures = group.state.apart()
            odd[group.launch, repr(blank)].append((group, blank, figures))
    for (launch, _), same in odd.items():
        if same[_FEW_ODD_RANKS:]:
            ranks = tuple(group.ranks[0] for group, _, _ in same)
            yield MessagingGroup(
                launch, ranks, same[0][1], tuple(n for *_, own in same for n in own)
            )
        else:
            yield from (group for group, _, _ in same)
