"""PBS's job ids, as people and logs write them."""

from __future__ import annotations

import re
from typing import NamedTuple

_SERVER = r"(\w[\w.-]*)(?::[0-9]+)?"
_ID = re.compile(
    rf"0*([0-9]{{1,20}})(\[[0-9]*\]|-[0-9]+)?(?:\.{_SERVER})?(?:@{_SERVER})?",
    re.ASCII,
)


class JobId(NamedTuple):
    number: str
    element: str  # such as [4] or old Torque's -4; [] for an array as a whole
    server: str

    def is_same(self, other: JobId) -> bool:
        return self[:2] == other[:2] and self.shares_server(other)

    def shares_server(self, other: JobId) -> bool:
        """Commands and daemons differ in how much of the server's name they give."""
        short, long = sorted((self.server, other.server), key=len)
        return not short or f"{long}.".startswith(f"{short}.")


def read_id(text: str) -> JobId | None:
    match = _ID.fullmatch(text) if len(text) < 600 else None
    return JobId(match[1], match[2] or "", (match[3] or "").lower()) if match else None
