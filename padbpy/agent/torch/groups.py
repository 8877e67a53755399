"""A rank's process groups, from the globals of torch.distributed and the frames that make one.

The readers raise `Unreadable`, or ValueError where something is not what it should be.
"""

from __future__ import annotations

import contextlib
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.capture.target import Target
from padbpy.agent.linux import procfs
from padbpy.agent.stacks.cpython_frames import Frames, LiveFrame
from padbpy.agent.stacks.cpython_objects import Objects
from padbpy.runtimes.torch import has_imported_torch

C10D = "torch/distributed/distributed_c10d.py"
RENDEZVOUS = "torch/distributed/rendezvous.py"
INIT = "init_process_group"
MAKERS = ("_new_group_with_tag", "split_group")
_HELD = 16  # where a pybind11 object has its C++ one
_RANKS_AT = (24, 32)  # ProcessGroup::rank_ and size_ follow reference counts of either width
_HEAD = 96  # the bytes of a ProcessGroup that hold those, and pg_desc_
_SHORT_STRING = 16  # a std::string that is shorter lies within itself
_LONGEST_DESCRIPTION = 256
_MOST_RANKS = 1 << 24


class Group(NamedTuple):
    name: str  # torch's: a count, or a hash of the members
    description: str | None
    members: Sequence[int] | None  # global ranks, in the group's order
    place: int | None  # this rank's, among them
    address: int = 0  # of the Python ProcessGroup, once it has been made
    is_default: bool = False
    backends: tuple[str, ...] = ()  # with the processor's last


class Distributed:
    """The module distributed_c10d of one process, for one reading."""

    def __init__(self, target: Target, python: Objects, module: int) -> None:
        self._target, self._module = target, module
        self.python, self.frames = python, Frames(python)
        # Tests of torch put one in its place that runs a rank in each thread.
        if not (default := python.attribute(self._global("_world"), "_default_pg")):
            raise ValueError("its process groups are not kept where torch keeps them")
        self.default = None if python.is_none(default) else default

    @classmethod
    def of(cls, target: Target) -> Distributed | None:
        """None until the module has been imported, as far as its groups."""
        if not has_imported_torch(target.maps.text):
            return None
        python = Objects(target)
        module = python.module("torch.distributed.distributed_c10d")
        return (
            cls(target, python, module) if module and python.attribute(module, "_world") else None
        )

    def version(self) -> str | None:
        module = self.python.module("torch.version")
        text = module and self.python.attribute(module, "__version__")
        return self.python.string(text) if text else None

    def has_begun(self) -> bool:
        """Whether it has ever had a group, or is making its first."""
        backend = self.python.attribute(self._module, "_backend")
        return bool(self.default or (backend and not self.python.is_none(backend)) or self.made())

    def made(self) -> int:
        """The count by which groups are named. Destroying the default group resets it."""
        return self.python.number(self._global("_group_count"))

    def addresses(self) -> dict[str, int]:
        """Of each Python ProcessGroup that the rank is in, by its name."""
        names = self.python.items(self._global("_pg_names"))
        return {self.python.string(name): group for group, name in names}

    def read_stacks(self) -> dict[int, list[LiveFrame]]:
        """Each thread's frames now, outermost first."""
        return self.frames.threads(self._tids)

    @cached_property
    def stacks(self) -> dict[int, list[LiveFrame]]:
        return self.read_stacks()

    def world(self) -> tuple[int, int] | None:
        """Its global rank and the world's size, if it has joined a job or is joining one.

        A child that a rank has forked, such as a data loader's worker, gives its parent's.
        """
        return self._default_world or next(
            filter(None, map(self._joining, self.stacks.values())), None
        )

    def groups(self) -> list[Group]:
        """Those that it is in, and then those that it is making."""
        ranks = dict(self.python.items(self._global("_pg_group_ranks")))
        configs = dict(self.python.items(self._global("_pg_backend_config")))
        groups = {
            name: self._group(name, address, ranks[address], configs.get(address))
            for name, address in self.addresses().items()
            if address in ranks  # which is the last step in making it
        }
        for group in filter(None, map(self.making, self.stacks.values())):
            groups.setdefault(group.name, group)
        return list(groups.values())

    def making(self, stack: Sequence[LiveFrame]) -> Group | None:
        """The group that a thread is making, if the rank is to be in it."""
        for frame in stack:
            if frame.path.endswith(C10D) and frame.function in MAKERS:
                return self._subgroup(self.frames.variables(frame))
            if self._joins(frame):
                given = self.frames.variables(frame).get("group_name")
                rank, size = self._joining(stack) or (None, None)
                name = (given and self.python.string(given)) or "0"
                return Group(name, None, range(size) if size else None, rank, is_default=True)
        return None

    @cached_property
    def _tids(self) -> dict[int, int]:
        target = self._target
        if len(target.status.get("NSpid", "").split()) > 1:
            return target.thread_ids()  # which reads a file for each, and torch has many
        return {tid: tid for tid in procfs.threads(target.pid)}

    @cached_property
    def _default_world(self) -> tuple[int, int] | None:
        ranks = dict(self.python.items(self._global("_pg_group_ranks")))
        if self.default is None or self.default not in ranks:
            return None
        size = self.python.length(ranks[self.default])
        place = self._place(self.default, size)
        return None if place is None else (place, size)

    def _global(self, name: str) -> int:
        if not (value := self.python.attribute(self._module, name)):
            raise ValueError(f"torch.distributed has no {name}")
        return value

    def _joins(self, frame: LiveFrame) -> bool:
        if frame.path.endswith(C10D):
            return frame.function == INIT
        return self.default is None and frame.path.endswith(RENDEZVOUS)

    def _joining(self, stack: Sequence[LiveFrame]) -> tuple[int, int] | None:
        """They are -1 in init_process_group until the rendezvous below it has returned."""
        start = next((i for i, frame in enumerate(stack) if self._joins(frame)), len(stack))
        for frame in stack[start:]:
            found = self.frames.variables(frame)
            with contextlib.suppress(KeyError, ValueError):
                rank, size = (self.python.number(found[name]) for name in ("rank", "world_size"))
                if 0 <= rank < size <= _MOST_RANKS:
                    return rank, size
        return None

    def _subgroup(self, variables: dict[str, int]) -> Group | None:
        python = self.python
        if "group_name" not in variables:
            return None
        name, given = python.string(variables["group_name"]), variables.get("group_desc")
        description = None if not given or python.is_none(given) else python.string(given)
        rank = python.number(variables.get("global_rank", 0))
        if "my_group" in variables:  # a split is given in its parent's ranks
            parent = python.items(variables.get("parent_group_to_global_ranks", 0))
            ranks = {python.number(place): python.number(rank) for place, rank in parent}
            members = [ranks.get(place, -1) for place in self._numbers(variables["my_group"])]
        else:
            members = self._numbers(variables.get("ranks", 0))
        if rank not in members or min(members) < 0:
            return None
        return Group(name, description, members, members.index(rank))

    def _numbers(self, value: int) -> list[int]:
        return list(map(self.python.number, self.python.sequence(value)))

    def _group(self, name: str, address: int, ranks: int, config: int | None) -> Group:
        python, is_default = self.python, address == self.default
        members: Sequence[int] = range(python.length(ranks))
        if not is_default:
            members = [python.number(rank) for rank, _ in python.items(ranks)]
        own = self._default_world
        place = members.index(own[0]) if own and own[0] in members else None
        known = place is not None and self._place(address, len(members)) == place
        description = next(self._strings(address), None) if known else None
        backends = _backends(python.string(config)) if config else ()
        return Group(name, description, members, place, address, is_default, backends)

    def _place(self, group: int, size: int) -> int | None:
        """The C++ object's rank, which is believed if the size beside it is right."""
        with contextlib.suppress(Unreadable):
            head = self.python.read(self.python.word(group + _HELD), _HEAD)
            for place, theirs in (struct.unpack_from("ii", head, at) for at in _RANKS_AT):
                if theirs == size and 0 <= place < size:
                    return int(place)
        return None

    def _strings(self, group: int) -> Iterator[str]:
        """The members of the C++ object's head that have the shape of a std::string."""
        start = self.python.word(group + _HELD)
        words = self.python.words(start, _HEAD // 8)
        for index in range(_RANKS_AT[0] // 8 + 1, len(words) - 2):
            text, length, room = words[index : index + 3]
            within = text == start + 8 * index + 16
            if length < _SHORT_STRING if within else length <= room <= _LONGEST_DESCRIPTION:
                with contextlib.suppress(Unreadable):
                    if found := re.fullmatch(rb"([^\0]*)\0", self.python.read(text, length + 1)):
                        yield found[1].decode(errors="replace")


def _backends(config: str) -> tuple[str, ...]:
    """From text such as `cpu:gloo,cuda:nccl`."""
    pairs = sorted(config.split(","), key=lambda pair: pair.startswith("cpu:"))
    return tuple(dict.fromkeys(pair.rpartition(":")[2] for pair in pairs))
