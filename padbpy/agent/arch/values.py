"""What is known of a function's registers and stack at a call that it makes."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

# number: `what` itself.     image: an address in the image.    stack: an offset from the CFA.
# argument: the function's own, by position, as it was on entry.
# loaded: by an instruction, from an offset to a static address, an argument or what was loaded.
# made: whatever an instruction last copied. It serves only to tell that two places are equal.
Kind = Literal["number", "image", "stack", "argument", "loaded", "made"]


class Value(NamedTuple):
    kind: Kind
    what: Any
    width: int = 8  # how many of its low bytes the place holds


class Site(NamedTuple):
    """A call. All that is here holds on every path to it."""

    callee: Value | None
    arguments: dict[int, Value]  # by position
    # The places that keep their values throughout the call: registers, and offsets from the CFA.
    kept: dict[str | int, Value]
    sp: int | None  # its offset from the CFA


class Flow(NamedTuple):
    sites: dict[int, Site]  # by return address
    tail_calls: list[Site]  # through pointers, as to another image
