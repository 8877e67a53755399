"""A diagnosis's findings as sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from padbpy.collect.output import has_left_script
from padbpy.model.diagnosis import Finding
from padbpy.model.queues import Message, MpiCall, Queues
from padbpy.model.ranks import Rank
from padbpy.model.snapshot import Snapshot
from padbpy.model.stack import Thread
from padbpy.report import causes, collectives, outside
from padbpy.runtimes import operation, runtime_of
from padbpy.runtimes.mpi import MPI, WORLD
from padbpy.runtimes.packages import shown_file
from padbpy.runtimes.torch import DEFAULT_GROUP
from padbpy.stacks import library_call, own_frame
from padbpy.text import words
from padbpy.text.names import short
from padbpy.verdict import waits

_LONGEST_CYCLE = 6
_ENDINGS = {
    "absent": "The collective waits for every member, and those in it send nothing until it ends.",
    "skipped": "The first went past that collective, or has a call too many before it.",
    "ahead": "The collective cannot end without the waiting ranks: it is one too many, or a "
    "message was skipped.",
    "crossed": "They wait for each other: one side skipped a call, or has one too many.",
    "hub": "Each side waits for the other to send first.",
    "unanswered": "One skipped a message, or the other expects one too many.",
    "agreed": "No member is missing, so their arguments disagree, or else the library or the "
    "network is at fault.",
    "entered": "No rank is seen to hold that up: it may be the library, the network, or a "
    "process outside this launch.",
    "transfer": "The sends and receives match, so this may only be a long transfer.",
    "blind": "Other ranks' messages move, but not theirs, and whom they wait for cannot be read.",
    "locked": "Release the lock before that call: those that need it cannot get there.",
    **dict.fromkeys(
        ("miscounted", "misnamed"),
        "Groups are named by a count, so every rank must call new_group for every group, in the "
        "same order, even for one that it is not in.",
    ),
    "left": "Most ranks have finished, so this call will never be answered.",
}
_LONG_KERNEL = (
    "No rank is seen to withhold it, or not for long yet. It may be queued behind a long kernel; "
    "if its age keeps growing, suspect a GPU or the network."
)


class Evidence:
    """Words the findings about one snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.ranks = snapshot.table

    def sentences(self, finding: Finding) -> Iterator[str]:
        kind, ranks = finding.kind, finding.ranks
        if kind in ("dead", "missing"):
            have, be = ("has", "was") if len(ranks) == 1 else ("have", "were")
            what = f"{have} exited or died" if kind == "dead" else f"{be} not watched"
            yield f"{words.sentence(words.ranks(ranks))} {what}."
            return
        if kind == "unjoined":
            yield self._unjoined(ranks)
            return
        if finding.number:
            yield from collectives.both_sides(self.ranks, finding, lambda rank: _place(rank)[0])
        else:
            yield from self._calls(finding)
        if kind in ("miscounted", "misnamed"):
            yield self._miscounted(finding)
        if ending := self._ending(finding):
            yield ending

    def _calls(self, finding: Finding) -> Iterator[str]:
        kind, ranks = finding.kind, finding.ranks
        yield self.about(ranks, located=kind not in ("entered", "transfer", "agreed", "queued"))
        first = self.ranks[ranks[0]]
        if has_left_script(first):
            yield "Python has left its script, which ended or raised an exception."
        yield from _lock_held(first)
        if kind == "cycle":
            yield self._cycle(ranks)
        elif kind == "mismatch":
            yield _mismatch(*finding.messages)
            senders = [n for n in sorted(set(finding.others).difference(ranks)) if n in self.ranks]
            yield from [self.about(senders, located=False)] if senders else ()
        elif finding.others:
            yield self.about(finding.others, located=kind in ("crossed", "unanswered"))

    def _unjoined(self, ranks: Sequence[int]) -> str:
        launch, who = self._snapshot.launch, words.sentence(words.ranks(ranks))
        if launch and launch.size and ranks[-1] >= launch.size:
            return (
                f"{who} {'were' if ranks[1:] else 'was'} never started: the program asks for a "
                f"world of {ranks[-1] + 1:,} ranks, and {launch.launcher} started {launch.size:,}."
            )
        they = "they have" if ranks[1:] else "it has"
        return f"{who} never joined the process group, and {they} no process on the job's nodes."

    def _miscounted(self, finding: Finding) -> str:
        """What each side takes the group to be."""
        parts = []
        for numbers in (finding.ranks, finding.others):
            queues = (self.ranks.example(number).queues for number in numbers)
            listed = (one for own in queues if own for one in own.communicators or ())
            group = next((one for one in listed if one.id == finding.communicator_id), None)
            members = group and group.members and words.cut_ranges(group.members, None)
            parts.append((words.ranks(numbers), members))
        (odd, its), (usual, theirs) = parts
        name = f"group {finding.communicator_id}"
        if its and theirs:
            return f"For {odd}, {name} is ranks {its}; for {usual}, it is ranks {theirs}."
        made, skipped = (odd, usual) if its else (usual, odd)
        return f"{words.sentence(made)} called new_group for {name}, and {skipped} did not."

    def _ending(self, finding: Finding) -> str | None:
        """What the finding means for the program."""
        first = self.ranks[finding.ranks[0]]
        call, activity = first.mpi_call, first.activity
        waits_in_it = activity and activity.doing == "mpi" and finding.kind != "entered"
        if call and waits_in_it and operation(call.name).locks:
            return "Another rank holds a lock on that window, and waits before it unlocks."
        if finding.kind == "misled":
            peer = waits.waiting(first).peers[0]
            return f"It takes rank {peer} for the other group's leader, which that rank is not."
        if cause := causes.cause(finding, self.ranks):
            return cause.sentence
        if finding.kind in ("entered", "transfer") and waits.awaits_gpu(first):
            return _LONG_KERNEL
        if finding.kind in ("collective", "split"):
            return _disagreement(call, self.ranks[finding.others[0]].mpi_call)
        return _ENDINGS.get(finding.kind)

    def about(self, numbers: Sequence[int], *, located: bool) -> str:
        """What the first is doing, and which of the others do the same."""
        first = self.ranks[numbers[0]]
        own = doing(first)
        who = f"Rank {first.rank}" + (f" ({first.host}, pid {first.pid})" if located else "")
        if len(numbers) == 1:
            return f"{who} is {own}."
        groups = {self._snapshot.group_of[rank.rank] for rank in self.ranks.examples_of(numbers)}
        place = _place(first)
        alike = all(_place(group.first) == place for group in groups)
        if alike and all(doing(rank) == own for rank in self._distinct(numbers)):
            return f"Ranks {words.rank_set(numbers)} are {own}."
        if not alike and len(numbers) == 2:
            return f"{who} is {own}. {self.about(numbers[1:], located=False)}"
        rest, verb = words.ranks(numbers[1:]), "are" if numbers[2:] else "is"
        others = f"{rest} {verb} at the same place" if alike else f"see also {rest}"
        return f"{who} is {own}; {others}."

    def _distinct(self, numbers: Sequence[int]) -> Iterator[Rank]:
        """Those that `doing` may describe differently: two show whether like ranks' peers do."""
        for like, own in self.ranks.split(numbers).items():
            yield from like.ranks(map(like.place, own if like.figures else own[: 1 + like.varies]))

    def _cycle(self, numbers: Sequence[int]) -> str:
        members, path = set(numbers), [numbers[0]]
        while len(path) <= _LONGEST_CYCLE and path[-1] not in path[:-1]:
            peers = [p for p in waits.waiting(self.ranks[path[-1]]).peers if p in members]
            if not peers:
                return "Every rank that could answer is waiting too."
            path.append(peers[0])
        closed = path[-1] in path[:-1]
        shown = path[path.index(path[-1]) :] if closed else [*path[:-1], "and so on"]
        text = f"The waits form a cycle: {' -> '.join(map(str, shown))}."
        calls = [call for rank in path for call in waits.calls_of(self.ranks[rank])]
        if all(operation(call.name).may_buffer for call in calls):
            text += " A send too large to buffer waits for its receive."
        return text


def _lock_held(rank: Rank) -> Iterator[str]:
    activity = rank.activity
    if activity and activity.behind is not None and rank.threads:
        thread = rank.threads[activity.behind]
        whose = f"thread {thread.tid}" if activity.behind else "main thread"
        yield f"It holds {activity.detail}, which its {whose} needs{site(thread)}."


def _disagreement(odd: MpiCall | None, usual: MpiCall | None) -> str:
    if odd and usual and (odd.name, odd.communicator_id) == (usual.name, usual.communicator_id):
        if None not in (odd.root, usual.root) and odd.root != usual.root:
            return "Every member must name the same root."
        if None not in (odd.bytes, usual.bytes) and odd.bytes != usual.bytes:
            return "Every member must give the same size."
    elif odd and usual and odd.name == usual.name and odd.communicator and usual.communicator:
        noun = (runtime_of(odd.name) or MPI).group_noun
        return f"They are on different {noun}s: check which, and the order of the calls."
    if odd and operation(odd.name).sized and not operation(odd.name).synchronizes:
        return (
            f"Either the others did not call that {odd.name}, or they did, with arguments that do "
            "not agree with these."
        )
    return "Every member must make the same collective calls, in the same order."


def _place(rank: Rank) -> tuple[str, object]:
    thread = thread_of(rank)
    return (site(thread), thread.mpi_call and thread.mpi_call.name) if thread else ("", None)


def thread_of(rank: Rank) -> Thread | None:
    index = rank.activity.thread if rank.activity else 0
    return rank.threads[index] if rank.threads and index < len(rank.threads) else None


def doing(rank: Rank) -> str:
    """What follows `Rank 2 is`."""
    activity, thread = rank.activity, thread_of(rank)
    if activity is None or thread is None:
        return "in an unknown state"
    at, detail = site(thread), activity.detail
    library = None if activity.doing == "blocked" else library_call(thread.frames or ())
    if library and not activity.awaits and not _is_named_for(library, thread.mpi_call):
        at += f" (by way of {library})"
    if activity.thread:
        at += f" in thread {thread.tid}"
    calls = waits.calls_of(rank)
    calls = [thread.mpi_call] if thread.mpi_call and thread.mpi_call in calls else calls
    if activity.doing in ("mpi", "polling") and calls:
        loop = "polling {} in a loop" if activity.doing == "polling" else "in {}"
        text = loop.format(calls[0].name) + at + _arguments(rank, calls[0])
        stalled = activity.messages == "undelivered"
        return text + (", with data that the network does not deliver" if stalled else "")
    if waits.awaits_gpu(rank) and calls:
        return f"waiting{at} for its GPU to finish {calls[0].name}{_arguments(rank, calls[0])}"
    if activity.doing == "blocked":
        return outside.blocked(activity, at)
    inside = f" in {calls[0].name}" if calls else ""
    return {
        "computing": f"computing{at}",
        "io": f"reading or writing{at}",
        "sleeping": f"in a timed sleep{at}" + (f", {detail}" if detail else ""),
        "helper": outside.helper(activity, at),
        "device": f"waiting for a GPU{at}, in {_gpu(detail or '')}",
        "uninterruptible": words.STATES["D"] + words.wait(activity.wait) + at,
        "stopped": f"stopped by {detail or 'a signal'}{inside}{at}",
        "crashed": f"in a handler for {detail}, after a crash{site(thread, interrupted=True)}",
        "starved": f"getting no processor time{inside}{at}",
        "busy": f"at work{inside}{at}",
    }.get(activity.doing, f"in an unknown state{inside}{at}" + (f": {detail}" if detail else ""))


def _is_named_for(library: str, call: MpiCall | None) -> bool:
    """As torch's all_gather_object is."""
    return bool(call and call.name in library)


def numbered(rank: Rank) -> str | None:
    """Such as `, collective 12 of the default group`, with its line if the rank has gone on."""
    if not (own := collectives.issued(rank)):
        return None
    thread, origin = thread_of(rank), own.entry and own.entry.site
    elsewhere = origin and thread and site(thread) != f" at {origin.file}:{origin.line}"
    return f", {own.label}" + (f", issued{collectives.place(own.entry)}" if elsewhere else "")


def site(thread: Thread, *, interrupted: bool = False) -> str:
    """Such as ` at halo.c:41`."""
    frames = thread.frames or ()
    if interrupted:
        frames = frames[max((i for i, frame in enumerate(frames) if frame.signal), default=0) :]
    frame = own_frame(frames)
    if frame and frame.line:
        return f" at {shown_file(frame, frames)}:{frame.line}"
    return f" under {short(frame.function or words.address(frame))}" if frame else ""


def _arguments(rank: Rank, call: MpiCall) -> str:
    if call == rank.mpi_call and (number := numbered(rank)):
        return number
    if operation(call.name).makes_group:
        return "" if call.communicator in (None, DEFAULT_GROUP) else f", for {call.communicator}"
    if operation(call.name).kind not in ("receive", "send", "exchange", "request"):
        parts = [
            call.communicator and f" on {call.communicator}",
            call.root is not None and f" with root {call.root}",
            call.bytes is not None and f" ({words.count(call.bytes, 'byte')})",
        ]
        return "".join(part for part in parts if part)
    polling = rank.activity and rank.activity.doing == "polling"
    if polling and (traffic := waits.collective_traffic(rank.queues or Queues.unknown(""))):
        return f", with a non-blocking collective pending on {traffic[0].communicator}"
    if call.direction and call.peer is not None and operation(call.name).kind != "exchange":
        pending = [(call.direction, waits.message_of(call))]
    else:
        pending = [(way, m) for way in ("receive", "send") for m in waits.wanted(rank, way)]
        own = (call.direction, call.communicator_id, call.peer, call.tag)
        pending.sort(key=lambda p: (p[0], p[1].communicator_id, p[1].peer, p[1].tag) != own)
    if not pending:
        what = "" if call.direction else ", for a non-blocking collective"
        return f"{what} on {call.communicator}" if call.communicator else ""
    more = f" and {len(pending) - 1:,} more" if pending[1:] else ""
    way, message = pending[0]
    verb, preposition = ("sending", "to") if way == "send" else ("receiving", "from")
    tag = "" if message.tag is None else f" {words.term(message.tag, 'tag')}"
    other = message.communicator not in (None, WORLD, DEFAULT_GROUP)
    where = f" on {message.communicator}" if other else ""
    return f", {verb}{tag} {preposition} {words.term(message.peer, 'rank')}{where}{more}"


def _gpu(library: str) -> str:
    return "CUDA" if "cuda" in library else "NCCL" if "nccl" in library else library


def _mismatch(wanted: Message, sent: Message) -> str:
    text = f"An unmatched message from {words.term(sent.peer, 'rank')} waits for it"
    if wanted.communicator_id == sent.communicator_id:
        return f"{text}, with tag {sent.tag}: check the tags."
    return f"{text} on {sent.communicator}, not {wanted.communicator}: check the communicators."
