"""What runs on a gateway. It passes requests on, and sends back each round's answers as one."""

from __future__ import annotations

import contextlib
import json
import math
import os
import queue
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, BinaryIO, Callable, NoReturn

from padbpy.agent.linux import limits
from padbpy.launch.link import Bundle, Lost, Message, body_of, close_all
from padbpy.launch.request import Request
from padbpy.launch.tree import Plan, Report, TreeLink
from padbpy.protocol import framing, pool
from padbpy.protocol.codec import json_text, pack
from padbpy.protocol.progress import Activities, Observed
from padbpy.protocol.requests import Inspection

_POOLED = {kind.__name__: kind for kind in (Inspection, Observed, Activities)}
_IDLE_SECONDS = 3600  # a dead network closes no pipe
_MOST_HELD = framing.LARGEST_MESSAGE // 8  # in bytes of answers, which bounds the time to merge too
_OVERDUE_SECONDS = 0.1  # between reports, once answers may be held no longer
_NOTICE_SECONDS = 0.25  # between words on who has answered
_SENDER = os.urandom(6).hex()


def relay() -> NoReturn:
    """It reads a plan, then `send REQUEST` and `drop HOST`, until its input ends."""
    signal.alarm(_IDLE_SECONDS)
    limits.yield_to_the_job()  # a login to one of a job's nodes may be counted against the job
    limits.leave_when_short(_give_way)
    _say(Report(ready=True))
    orders = open(0, "rb", closefd=False)  # noqa: SIM115
    if not (first := orders.readline()):
        os._exit(0)
    plan, events = Plan.of(first), queue.SimpleQueue[Any]()
    if limit := plan.polled.get(plan.gateway):
        limits.heed(limit)
    link = TreeLink(plan, events)
    merger = Merger(plan.hosts, _say, watched=plan.watched)
    merger.take(Request("Greeting", link.patience / 2, ""), time.monotonic())
    threading.Thread(target=_obey, args=(orders, link, events), daemon=True).start()
    while True:
        wait = merger.update(time.monotonic()) - time.monotonic()
        with contextlib.suppress(queue.Empty):
            merger.take(events.get(timeout=min(max(0, wait), _IDLE_SECONDS)), time.monotonic())


def _obey(orders: BinaryIO, link: TreeLink, events: queue.SimpleQueue[Any]) -> NoReturn:
    """The merger hears of each order before it can hear of what follows from it."""
    for line in orders:
        order, _, rest = line.decode().partition(" ")
        if order == "send":
            request = Request(*json.loads(rest))
            request = request._replace(only=request.only and set(request.only))
            signal.alarm(_IDLE_SECONDS + 2 * int(request.hold))  # the hold is half a round or more
            events.put(request)
            link.send(request)
        else:
            events.put(rest.strip())
            link.drop(rest.strip())
    close_all([link], 1)
    os._exit(0)


def _give_way() -> NoReturn:
    """Its logins end with their input."""
    framing.say_at_once(framing.full_line(_SENDER, None))
    os._exit(0)


def _say(report: Report) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(b"\n" + b"".join(framing.lines(_SENDER, pack(report))))
        sys.stdout.buffer.flush()


class Merger:
    """Holds a round's answers until every host has given one or is gone, or the hold is over.

    It never finds a host late: what comes after the hold is passed on too, for padbpy to judge.
    """

    def __init__(self, hosts: Iterable[str], say: Callable[[Report], None], *, watched: bool):
        self._live, self._say, self._watched = set(hosts), say, watched
        self._awaited: set[str] = set()
        self._kind: type | None = None  # of this round's answers, if they are keyed by rank
        self._held: dict[str, str] = {}  # by host: its message, as JSON
        self._size = 0
        self._answers: dict[str, Any] = {}  # by host: those of the held that can be merged
        self._rests: dict[str, str] = {}  # by host: its message without the keyed part
        self._lost: dict[str, str] = {}  # by host
        self._heard: list[str] = []  # hosts that have answered since the last word
        self._report_at = self._notice_at = math.inf

    def take(self, event: Request | str | Lost | Message | Bundle, now: float) -> None:
        """A string is a host that has been dropped."""
        if isinstance(event, Request):
            self._report()
            self._awaited = set(filter(event.is_for, self._live))
            self._kind, self._report_at = _POOLED.get(event.answer), now + event.hold
        elif isinstance(event, str):
            self._forget(event)
        elif isinstance(event, Lost):
            if event.host in self._live:
                self._lost[event.host] = event.reason
            self._forget(event.host)
        elif isinstance(event, Bundle):
            self._heard += event.heard
            self._hold(list(event.messages(self._awaited)))
        else:
            self._hold([event])

    def update(self, now: float) -> float:
        """Say what is due. Gives when to call again, if no event comes first."""
        if (self._held or self._lost) and (not self._awaited or now >= self._report_at):
            self._report()
            self._report_at = max(self._report_at, now + _OVERDUE_SECONDS)
        if not (self._watched and (self._heard or self._lost.keys() - self._held.keys())):
            self._notice_at = math.inf
        elif now < self._notice_at:
            self._notice_at = min(self._notice_at, now + _NOTICE_SECONDS)
        else:
            self._notice()
        return min(self._notice_at, self._report_at if self._held or self._lost else math.inf)

    def _forget(self, host: str) -> None:
        self._live.discard(host)
        self._awaited.discard(host)

    def _hold(self, messages: list[Message]) -> None:
        """They stay together, since one may carry the ranks of the others."""
        own = [(one, _as_text(one.content)) for one in messages if one.host in self._live]
        size = sum(len(text) for _, text in own)
        if self._size + size > _MOST_HELD or any(one.host in self._held for one, _ in own):
            self._report()
        self._size += size
        for (_, host, content), text in own:
            self._held[host] = text
            if host in self._awaited:
                self._awaited.remove(host)
                self._heard.append(host)
                self._read(host, content)

    def _read(self, host: str, content: Any) -> None:
        """One that cannot be read goes on as it came, and padbpy finds the same fault in it."""
        usual = isinstance(content, dict) and content.keys() <= {"body", "log"}
        if self._kind and usual and not isinstance(answer := body_of(self._kind, content), str):
            self._answers[host] = answer
            self._rests[host] = _as_text({**content, "body": pack(pool.rest_of(answer))})

    def _report(self) -> None:
        if not (self._held or self._lost):
            return
        keyed, merged = pool.keyed_part(self._answers) if self._answers else ([], set())
        rests = _by_text((h, rest) for h, rest in self._rests.items() if h in merged)
        whole = _by_text((h, text) for h, text in self._held.items() if h not in merged)
        lost = _by_text(self._lost.items())
        self._say(Report(keyed=json_text(keyed), rests=rests, whole=whole, lost=lost))
        self._held, self._answers, self._rests, self._lost, self._heard = {}, {}, {}, {}, []
        self._size = 0

    def _notice(self) -> None:
        """For the line of progress. A host's loss must not overtake its answer."""
        lost = {host: self._lost.pop(host) for host in self._lost.keys() - self._held.keys()}
        self._say(Report(heard=tuple(self._heard), lost=_by_text(lost.items())))
        self._heard, self._notice_at = [], math.inf


def _as_text(content: Any) -> str:
    try:
        return json_text(content)
    except RecursionError as error:
        return json_text({"error": framing.damaged(error)})


def _by_text(said: Iterable[tuple[str, str]]) -> dict[str, tuple[str, ...]]:
    hosts = defaultdict(list)
    for host, text in said:
        hosts[text].append(host)
    return {text: tuple(own) for text, own in hosts.items()}
