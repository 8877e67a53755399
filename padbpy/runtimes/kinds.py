"""The terms in which a runtime is described, and in which the verdict asks about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

Kind = Literal[
    "receive",
    "send",
    "exchange",  # a send and a receive at once
    "request",  # waits for, or tests, operations that were started earlier
    "collective",
    "epoch",  # waits for the other ranks of a window
    "passive",  # waits for a window's owner or a lock, but is also called in tight loops
    "finalize",  # waits for all the others to finish, and starts nothing new
    "outside",  # waits for something other than the job's ranks
    "local",  # waits for nobody
]


class Operation(NamedTuple):
    """What a function of a runtime waits for, and how."""

    kind: Kind = "local"
    polls: bool = False  # it returns at once, whether or not the thing has happened
    probes: bool = False  # it looks for a message without receiving it
    synchronizes: bool = False  # no member can leave until every member has entered
    sized: bool = False  # members give sizes or neighbours, which may disagree
    bodiless: bool = False  # it carries none of the program's data
    from_root: bool = False  # the root can leave before the others enter
    to_root: bool = False  # the others can leave before the root enters
    starts: bool = False  # it comes before the runtime is up
    on_file: bool = False
    locks: bool = False  # it takes a lock that another rank may hold
    bridges: bool = False  # one member, the leader, exchanges messages with another group's
    may_buffer: bool = False  # a send that waits for its receive only if the message is large
    makes_group: bool = False  # its members connect to each other, under a name that all count up
    unnumbered: bool = False  # a collective that its runtime leaves out of its history
    batches: bool = False  # it stands for several others, whose kinds are not known
    public: bool = False  # a process outside the job could end it too


_NOTHING = "(?!)"  # an empty pattern would match everything


class Runtime(NamedTuple):
    """A library through which ranks wait for each other.

    All the text is regular expressions. Leave out what a runtime does not have.
    """

    name: str
    prefix: str  # what the standard names begin with; the next two tables leave it out
    kinds: Mapping[Kind, str]  # the first that matches; any other function is local
    traits: Mapping[str, str] = {}  # by the field of `Operation`
    group_noun: str = "communicator"  # its word for the ranks of a collective; not a pattern
    numbers_collectives: bool = False  # in each group, so that its ranks have `Histories`
    # One with libraries of its own is known by them.
    libraries: str = _NOTHING  # the starts of the file names of those that a program calls
    entry: str = _NOTHING  # a frame that is one of its functions, with the standard name as group 1
    # One that shares a library with other code is known by the starts of its functions' names.
    hosts: str = _NOTHING  # the starts of the names of the libraries that it is part of
    waits: Mapping[str, str] = {}  # those in which a thread waits, by the operation
    threads: str = _NOTHING  # those that its own threads run
    event_loop: str = _NOTHING  # the one that polls the sockets which carry its data
    housekeeping: str = _NOTHING  # the packages whose threads never call it, by parts of paths
    # More starts of libraries' names.
    components: str = _NOTHING  # those that hold the rest of its own code
    transports: str = _NOTHING  # those beneath it that run threads of their own
    drivers: str = _NOTHING  # others that run beneath it as it waits
    binding: str = _NOTHING  # its Python module, which imports all its functions
    # What else the agent needs to tell a wait from work.
    copying: str = _NOTHING  # the starts of the names of its functions that move or reduce data
    message_files: str = _NOTHING  # parts of the paths of files that carry its messages
    signals: Mapping[str, str] = {}  # those that it catches, by a part of a library's path
    connects: str = _NOTHING  # the symbols by which a program reaches processes outside its launch
    connects_in_python: str = _NOTHING  # the same, in a script's source
