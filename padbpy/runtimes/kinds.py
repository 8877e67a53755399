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
    "passive",  # may wait, but is also called in loops that leave no trace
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
    from_root: bool = False  # the root can leave before the others enter
    to_root: bool = False  # the others can leave before the root enters
    starts: bool = False  # it comes before the runtime is up
    on_file: bool = False
    may_buffer: bool = False  # a send that waits for its receive only if the message is large


class Runtime(NamedTuple):
    """A library through which ranks wait for each other. All the text is regular expressions."""

    # The starts of file names.
    libraries: str  # those that a program calls
    components: str  # those that hold the rest of its own code
    transports: str  # those beneath it that run threads of their own
    shown: str  # bindings among `libraries` whose frames a report shows above the call
    entry: str  # a frame that is one of its functions, with the standard name as group 1
    prefix: str  # what the standard names begin with; the tables below leave it out
    kinds: Mapping[Kind, str]  # the first that matches; any other function is local
    traits: Mapping[str, str]  # by the field of `Operation`
    # What the agent needs to tell a wait from work.
    drivers: str  # the starts of the names of other libraries that run beneath it as it waits
    copying: str  # the starts of the names of its functions that move or reduce data
    message_files: str  # parts of the paths of the files through which ranks exchange messages
    signals: Mapping[str, str]  # the names of those that it catches, by a part of a library's path
    binding: str  # the start of the name of its Python module, which imports all its functions
    connects: str  # the symbols by which a program reaches processes outside its launch
    connects_in_python: str  # the same, in a script's source
