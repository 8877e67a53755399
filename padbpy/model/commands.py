"""What a job's script is running."""

from __future__ import annotations

from padbpy.lazy import dataclass
from padbpy.model.text import Argument, Data, Label, Name


@dataclass(frozen=True)
class Descendant:
    pid: int
    parent_pid: int
    name: Name  # the kernel's, cut at 15 characters
    argv: tuple[Argument, ...] | None
    state: Label  # the letter from /proc
    elapsed_seconds: int


@dataclass(frozen=True)
class Command:
    host: Label
    pid: int
    name: Name
    argv: (
        tuple[Argument, ...] | None
    )  # a byte that is not UTF-8 is a lone surrogate, as in os.fsdecode
    state: Label
    elapsed_seconds: int
    folder: Name | None
    script: Name | None  # the file that the shell is running
    line: int | None  # from 1, and only where it is certain
    line_text: Data | None
    background: bool | None
    descendants: tuple[Descendant, ...]  # each after its parent
    pipeline: int | None = None  # the same for all the members of one
    subshell: bool = False  # a copy of the shell, which is running builtins
