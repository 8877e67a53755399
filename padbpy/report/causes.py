"""The mistake behind a finding, in the words of PyTorch's users.

Each is told from where the two sides are in the user's source. Where several mistakes look the
same from outside, all are named. A heading is a form for `headings`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from padbpy.model.diagnosis import Finding
from padbpy.model.histories import Collective, Site
from padbpy.model.ranks import Rank
from padbpy.model.text import REDACTED
from padbpy.report import collectives
from padbpy.runtimes.torch import BACKWARD
from padbpy.text import words

_EVERY_RANK = "Every rank of a group must issue the same collectives, in the same order."
_EVEN_OUT = "Give every rank the same number of batches, or train under DDP's join()."
_NOWHERE = Site("", 0)


class Cause(NamedTuple):
    heading: str | None
    sentence: str


class _Side(NamedTuple):
    who: str
    entry: Collective
    site: Site
    has_worked: bool  # the same line's collective has finished before

    @property
    def trains(self) -> bool:
        return self.site.through == BACKWARD

    def has_left_loop_of(self, other: _Side) -> bool:
        loops = other.site.loops
        return bool(loops and self.site.loops is not None and loops[0] not in self.site.loops)


def cause(finding: Finding, ranks: Mapping[int, Rank]) -> Cause | None:
    if finding.kind not in ("collective", "split"):
        return None
    odd, usual = (_side(finding, numbers, ranks) for numbers in (finding.ranks, finding.others))
    if not (odd and usual):
        return None
    found = (
        (_arguments(odd, usual) if finding.number else None)
        or _condition(odd, usual)
        or _training(odd, usual)
        or _loop(odd, usual)
        or Cause(None, _EVERY_RANK if finding.number else _crossed(finding, ranks))
    )
    # With no majority, nothing says which side is the wrong one.
    return found._replace(heading=None) if finding.kind == "split" else found


def _side(finding: Finding, numbers: tuple[int, ...], ranks: Mapping[int, Rank]) -> _Side | None:
    own = collectives.issued(ranks[numbers[0]], finding.communicator_id, finding.number)
    if not (own and (entry := own.entry)):
        return None
    worked = any(one.finished and one.site == entry.site for one in own.history.collectives)
    return _Side(words.ranks(numbers), entry, entry.site or _NOWHERE, worked and not entry.finished)


def _arguments(odd: _Side, usual: _Side) -> Cause | None:
    """The same operation from the same line."""
    name = odd.entry.name
    if (name, odd.site.file, odd.site.line) != (usual.entry.name, usual.site.file, usual.site.line):
        return None
    if odd.entry.bytes == usual.entry.bytes or None in (odd.entry.bytes, usual.entry.bytes):
        heading = f"{{who}} {{names|name}} another root for a {name}"
        return Cause(heading, "Every rank must give the same src or dst.")
    if odd.trains:
        return Cause(
            "{who} {reduces|reduce} other gradients than the rest",
            "Their models differ, or use different parameters in this step.",
        )
    heading = f"{{who}} {{gives|give}} {name} a tensor of another size"
    return Cause(heading, "Every rank must give a tensor of the same shape and type.")


def _condition(odd: _Side, usual: _Side) -> Cause | None:
    """A collective under `if rank == 0`."""
    side = odd if odd.site.condition else usual
    if odd.site.condition == usual.site.condition or side.has_worked:
        return None
    test = "a test of the rank" if side.site.condition == REDACTED else f"`{side.site.condition}`"
    name, through = side.entry.name, side.site.through
    hidden = f", which {through} makes," if through and name not in through else ""
    sentence = f"That {name}{hidden} is under {test}, but every rank of the group must take part."
    if side is odd:
        return Cause("{who} {makes|make} a collective that the rest leave out", sentence)
    return Cause("{who} left a collective out", sentence)


def _training(odd: _Side, usual: _Side) -> Cause | None:
    """One side is in a backward pass, whose collectives the other has not issued."""
    if odd.trains == usual.trains:
        return None
    inside, other = (usual, odd) if usual.trains else (odd, usual)
    handler = inside.site.handler
    caught = f"an exception was swallowed by the handler at {handler}"
    if other.has_left_loop_of(inside):
        loop = f"the loop at {(inside.site.loops or ('',))[0]}"
        fewer = f"{other.who} left {loop} after fewer reductions of gradients"
        if handler:
            heading = "{who} skipped a backward pass" if other is odd else None
            return Cause(heading, f"Either {caught}, or the inputs are uneven: {fewer}.")
        more = "{who} {trains|train} on more batches than the rest"
        return Cause(
            "{who} left the training loop before the rest" if other is odd else more,
            f"Uneven inputs, or else a break, skipped step or no_sync(): {fewer}. {_EVEN_OUT}",
        )
    reasons = [
        *([caught] if handler else ["it skipped backward"]),
        "a parameter went unused there, for which DDP needs find_unused_parameters=True",
        *([] if inside.site.loops and other.site.loops else ["the inputs are uneven"]),
    ]
    return Cause(
        "{who} did not reduce {its|their} gradients with the rest" if other is odd else None,
        f"The gradients of {other.who} were not all reduced: either {', or '.join(reasons)}.",
    )


def _loop(odd: _Side, usual: _Side) -> Cause | None:
    if usual.site.handler and usual.site.handler != odd.site.handler:
        return Cause(
            "{who} left a collective out",
            f"The handler at {usual.site.handler} may have swallowed an exception on {odd.who}, "
            f"before that {usual.entry.name}.",
        )
    for gone, stayed, heading in (
        (odd, usual, "{who} left a loop before the rest"),
        (usual, odd, "{who} {goes|go} round a loop more often than the rest"),
    ):
        # Ranks that are in different loops may only have taken different branches.
        outer = (stayed.site.loops or ())[1:]
        if gone.has_left_loop_of(stayed) and set(gone.site.loops or ()) <= set(outer):
            loop = (stayed.site.loops or ("",))[0]
            return Cause(
                heading,
                f"The loop at {loop} issues collectives, so every rank must go round it as often. "
                f"{words.sentence(gone.who)} did not: uneven inputs or a break can do that.",
            )
    return None


def _crossed(finding: Finding, ranks: Mapping[int, Rank]) -> str:
    calls = (ranks[numbers[0]].mpi_call for numbers in (finding.ranks, finding.others))
    if len({call and call.communicator for call in calls}) == 1:
        return _EVERY_RANK
    return (
        "They are on different groups: check the group= of each call, and the order of the calls."
    )
