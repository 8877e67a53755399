"""What a job's script is running."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Descendant:
    pid: int
    parent_pid: int
    name: str  # the kernel's, cut at 15 characters
    argv: tuple[str, ...] | None
    state: str  # the letter from /proc
    elapsed_seconds: int


@dataclass(frozen=True)
class Command:
    host: str
    pid: int
    name: str
    argv: tuple[str, ...] | None  # a byte that is not UTF-8 is a lone surrogate, as in os.fsdecode
    state: str
    elapsed_seconds: int
    folder: str | None
    script: str | None  # the file that the shell is running
    line: int | None  # from 1, and only where it is certain
    line_text: str | None
    background: bool | None
    descendants: tuple[Descendant, ...]  # each after its parent
    pipeline: int | None = None  # the same for all the members of one
    subshell: bool = False  # a copy of the shell, which is running builtins


@dataclass(frozen=True)
class ListCommands:
    uid: int
    first_host: str
    first_machine: str | None
    asker_machine: str
    asker_pid: int  # padbpy itself, which may be running in the job
    pbs_homes: tuple[str, ...] = ()
    scriptless: bool = False  # list whatever the job runs, since no node has a script


@dataclass(frozen=True)
class Shell:
    """The shell or interpreter that runs the script."""

    pid: int
    name: str
    state: str
    folder: str | None
    call: str | None  # the system call that it sleeps in


@dataclass(frozen=True)
class NodeCommands:
    commands: tuple[Command, ...] | None = None  # None: the script is not on this node
    shell: Shell | None = None
