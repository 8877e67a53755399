"""A rank's process, opened for reading."""

from __future__ import annotations

import os
from collections.abc import Iterator

from padbpy.agent.images import Images, Module
from padbpy.agent.maps import Maps
from padbpy.agent.memory import Memory


class Target:
    """Raises OSError if the process has gone or may not be read."""

    def __init__(self, pid: int, images: Images) -> None:
        self.pid = pid
        self._images = images
        # The descriptor stays bound to this process, even if another later takes its pid.
        self.memory_fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        self.refresh()

    def refresh(self) -> None:
        """Read the maps again: a running program loads libraries and starts threads."""
        with open(f"/proc/{self.pid}/maps", "rb") as file:
            self.maps = Maps(file.read())
        self._modules: dict[int, Module | None] = {}

    def close(self) -> None:
        os.close(self.memory_fd)

    def memory(self) -> Memory:
        """A fresh view of the running process."""
        return Memory(self.memory_fd)

    def module_at(self, address: int) -> Module | None:
        mapping = self.maps.at(address)
        if mapping is None or not mapping.path:
            return None
        if mapping.start not in self._modules:
            first = mapping if mapping.path == "[vdso]" else self.maps.file_start(mapping)
            self._modules[mapping.start] = first and self._images.module(
                self.pid, self.memory_fd, first
            )
        return self._modules[mapping.start]

    def modules(self, pattern: str) -> Iterator[Module]:
        """The loaded modules in whose path a regular expression is found."""
        for mapping in self.maps.matching(pattern):
            module = self.module_at(mapping.start) if "x" in mapping.permissions else None
            if module:
                yield module

    def executable(self) -> Module | None:
        try:
            path = os.readlink(f"/proc/{self.pid}/exe").removesuffix(" (deleted)")
        except OSError:
            return None
        first = next((mapping for mapping in self.maps if mapping.path == path), None)
        return first and self.module_at(first.start)
