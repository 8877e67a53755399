"""The fields of one record of `scontrol -d show job`, where a user's text can imitate any."""

from __future__ import annotations

import re
from dataclasses import replace

from padbpy import hostlist
from padbpy.errors import UsageError
from padbpy.model.details import Placement
from padbpy.model.ranges import spans

_NOTHING = ("", "(null)", "N/A", "None", "Unknown")
# These hold a user's text, and come after all that Slurm itself has decided.
_LATE = r"Command|SubmitLine|WorkDir|\w*Comment|Extra|Std(?:Err|In|Out)"
_LAST = rf"{_LATE}|Power|Switches|BurstBuffer|MailUser|\w*(?:Tres|TRES)\w*"
_PLACED = re.compile(r"\sNodes=(\S+) CPU_IDs=(\S*)(?: Mem=(\d{1,15}))?(?: GRES(?:_IDX)?=(\S*))?")


class Fields:
    def __init__(self, text: str) -> None:
        # A record on one line has no newline before JobState.
        gap, keys = (r"\n {2,8}", r"[A-Z]\w*") if re.match(r"\s*\n", text) else (" ", _LAST)
        self._early = re.split(rf"{gap}(?:{_LATE})=", text)[0]
        _, *late = re.split(rf"{gap}({keys})=", text[len(self._early) :])
        self._late = list(zip(late[::2], late[1::2]))

    def word(self, key: str) -> str:
        """Empty if it is absent, or is given two values."""
        values = set(re.findall(rf"\s{key}=(\S*)", self._early))
        value = values.pop() if len(values) == 1 else ""
        return "" if value in _NOTHING else value

    def text(self, key: str) -> str | None:
        values = [value.rstrip() for name, value in self._late if name == key]
        return values[0] if len(values) == 1 and values[0] not in _NOTHING else None

    def placement(self, hosts: set[str], component: int | None) -> list[Placement] | None:
        """Nodes that have the same are put together, which Slurm does only for neighbours."""
        groups: dict[Placement, list[str]] = {}
        left = set(hosts)
        for nodes, ids, megabytes, gres in _PLACED.findall(self._early):
            try:
                names = [name for name in hostlist.expand(nodes) if name in left]
                count = sum(map(len, spans(ids)))
            except (UsageError, ValueError):
                return None
            left.difference_update(names)
            memory = int(megabytes or 0) << 20 or None  # 0 where memory is not shared out
            gres = None if gres in _NOTHING else gres
            same = Placement((), count or None, ids or None, None, memory, gres, component)
            groups.setdefault(same, []).extend(names)
        return [
            replace(same, hosts=tuple(names)) for same, names in groups.items() if names
        ] or None
