"""The outcome of one check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from padbpy.errors import PadbError
from padbpy.model.text import Label, Name

# "limited": padbpy works, with less to show or fewer ways in. "untried": nothing is known.
Status = Literal["ok", "limited", "failed", "untried"]


@dataclass(frozen=True)
class Check:
    name: Label
    status: Status
    detail: Name
    remedy: Name | None = None
    hosts: tuple[Label, ...] = ()

    @classmethod
    def failed(cls, name: str, error: PadbError) -> Check:
        return cls(name, "failed", error.message, error.remedy)
