"""What differs between two looks at one rank. What either look lacks is no difference."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from padbpy.model.calls import MpiCall
from padbpy.model.queues import Message, Queues
from padbpy.model.stack import Frame, Variable
from padbpy.model.text import MASKED, REDACTED

Kind = Literal["place", "caller", "threads", "argument", "queue", "variable"]

HIDDEN = re.compile(f"{MASKED}|{REDACTED}")
_ARGUMENTS = ("communicator", "peer", "tag", "root", "bytes", "send_peer", "send_tag")
_QUEUES = ("receives", "sends", "unexpected")
_FIELDS = ("communicator_id", "communicator", "peer", "tag", "bytes")
# A pointer that was never set may lead into memory that a library keeps changing.
_POINTED_AT = re.compile(
    r"(0x[0-9a-f]+)(?: <[^>]*>)? (?:[LuU]?\"(?:\\.|[^\"\\])*\"?|'(?:\\.|[^'\\])*'?"
    r"| ?<(?:repeats|incomplete)[^>]*>?|, (?=[\"'<])|\.\.\.)+"
)
# So may a container before its constructor has run, and MPI writes to its own objects.
_DOUBTFUL = re.compile(r"std::|MPI_SOURCE|<(error|optimized|unavailable|synthetic)")
_MPI_TYPE = re.compile(r"\bo?mpi_", re.IGNORECASE)


class Change(NamedTuple):
    kind: Kind
    name: str | None = None
    old: str | None = None
    new: str | None = None


def of_calls(old: MpiCall | None, new: MpiCall | None) -> Change | None:
    if old is None or new is None or old.name != new.name:
        return None
    for name in (*_ARGUMENTS, "communicator_id"):
        before, after = getattr(old, name), getattr(new, name)
        if before != after and before is not None and after is not None:
            return Change("argument", name, str(before), str(after))
    return None


def of_queues(old: Queues | None, new: Queues | None) -> Change | None:
    if old is None or new is None or old == new:
        return None
    for prefix, one, other in (("", old, new), ("collective.", old.collective, new.collective)):
        for queue in _QUEUES:
            before, after = getattr(one, queue, None), getattr(other, queue, None)
            if before is None or after is None:
                continue
            name = prefix + queue
            was = (old.totals or {}).get(name, len(before))
            now = (new.totals or {}).get(name, len(after))
            if was != now:
                return Change("queue", name, str(was), str(now))
            if len(before) == len(after) and before != after and _differ(before, after):
                return Change("queue", name)
    return None


def of_variables(old: Sequence[Frame], new: Sequence[Frame]) -> Change | None:
    """Of frames that are at the same places. A number says more than an address or an array."""
    changes = [one for pair in zip(old, new) for one in _changed(*pair)]
    return min(changes, key=lambda one: not (one.new or "").lstrip("-").isdigit(), default=None)


def _differ(old: Sequence[Message], new: Sequence[Message]) -> bool:
    known = [f for f in _FIELDS if all(getattr(one, f) is not None for one in (*old, *new))]
    before, after = (
        Counter(tuple(getattr(one, field) for field in known) for one in queue)
        for queue in (old, new)
    )
    return before != after


def _changed(old: Frame, new: Frame) -> Iterator[Change]:
    for before, after in ((old.params, new.params), (old.locals, new.locals)):
        # Nested blocks may reuse a name, so only whole lists can be paired.
        if not before or not after or [v.name for v in before] != [v.name for v in after]:
            continue
        for one, other in zip(before, after):
            was, now = _own_value(one), _own_value(other)
            if was is None or now is None or _may_be(was, now) or _may_be(now, was):
                continue
            cut = any((v.value or "").endswith("...") for v in (one, other))
            length = min(len(was), len(now)) - len("...")
            if not (cut and was[:length] == now[:length]):
                yield Change("variable", one.name, was, now)


def _may_be(shown: str, other: str) -> bool:
    """Whether two values are equal, if what is masked or redacted in the first can be anything."""
    first, *rest = HIDDEN.split(shown)
    if not rest:
        return shown == other
    # The cut of a long value comes before masking, so the two may end in different places.
    place = len(first) if other.startswith(first) else -1
    for piece in rest:
        if place >= 0 and not piece.endswith("..."):
            found = other.find(piece, place)
            place = found + len(piece) if found >= 0 else -1
    return place >= 0


def _own_value(variable: Variable) -> str | None:
    value, kind = variable.value, variable.type or ""
    if value is None or _MPI_TYPE.search(kind) or "std::" in kind:
        return None
    value = _POINTED_AT.sub(r"\1", value.replace(" <environment>", ""))
    return None if _DOUBTFUL.search(value) else value
