"""The executables and libraries that ranks run, each opened once on a node.

A path proves nothing: the file may have been rebuilt or deleted since the job began, or lie in
a container. A file is used only if it is what the process has loaded. Failing that, the image is
rebuilt from the process's memory, which keeps the unwind tables and exported names.
"""

from __future__ import annotations

import ctypes
import os
import stat
from collections.abc import Iterator
from functools import cached_property
from typing import Callable

from padbpy.agent.capture.elf import PT_NOTE, BadElf, ElfFile, Header, build_id
from padbpy.agent.capture.memory import PAGE, Unreadable, read_now
from padbpy.agent.linux import procfs
from padbpy.agent.linux.procfs import Mapping
from padbpy.lazy import dataclass
from padbpy.runtimes.mpi import INITS

_CLOSE_ON_EXEC = 1
_LARGEST_REBUILT = 64 << 20


@dataclass(eq=False)
class Image:
    name: str  # without its folder
    path: str  # the way to its folder from here, where a separate debug file may lie
    root: str  # the root folder of a process that has it loaded
    build_id: str | None
    elf: ElfFile
    bias: int  # where that process loaded it; a rebuilt image's pointers are relocated to here
    replaced: bool  # the file has changed or gone, so this was rebuilt from memory

    @cached_property
    def implements_mpi(self) -> bool:
        """Bindings and profilers define MPI_Init too. A static link takes only what is called."""
        return any(self.elf.symbol(f"P{name}") for name in INITS)


@dataclass(frozen=True)
class Module:
    """An image where one process has loaded it."""

    image: Image
    bias: int  # added to the image's addresses

    def symbol(self, name: str) -> int | None:
        symbol = self.image.elf.symbol(name)
        return None if symbol is None else symbol.address + self.bias


class Images:
    """The images that a node's ranks have loaded, by file."""

    def __init__(self) -> None:
        self._by_file: dict[tuple[object, ...], Image | None] = {}

    def close(self) -> None:
        for image in filter(None, list(self._by_file.values())):
            os.close(image.elf.fd)
        self._by_file.clear()

    def module(self, pid: int, memory_fd: int, first: Mapping) -> Module | None:
        """The module whose first page is at `first`, or None if that is not an ELF image."""
        key = (first.file, first.path)
        if key not in self._by_file:
            try:
                self._by_file[key] = _load(pid, memory_fd, first)
            except BadElf:
                self._by_file[key] = None
            except (Unreadable, OSError):
                return None
        image = self._by_file[key]
        return Module(image, first.start - image.elf.header.start) if image else None


def _load(pid: int, memory_fd: int, first: Mapping) -> Image:
    page = read_now(memory_fd, first.start, PAGE)
    header = Header(page)
    bias = first.start - header.start
    identity = _identity(header, lambda at, _, size: read_now(memory_fd, bias + at, size))
    root = f"/proc/{pid}/root"
    name, path = os.path.basename(first.path), root + first.path
    for fd, inode in _candidates(pid, first):
        try:
            elf = ElfFile(fd)
        except BadElf:
            os.close(fd)
            continue
        if identity:
            same = identity == _identity(elf.header, lambda _, at, size, f=elf: f.read(at, size))
        else:
            # Overlay file systems show one inode in the maps and another to stat.
            same_file = inode == first.file[1] or not first.deleted
            same = same_file and elf.header.segments == header.segments
        if same:
            return Image(name, path, root, identity, elf, bias, replaced=False)
        os.close(fd)
    elf = _rebuild(memory_fd, header, bias, whole=first.path == "[vdso]")
    return Image(name, path, root, identity, elf, bias, replaced=first.path != "[vdso]")


def _identity(header: Header, read: Callable[..., bytes]) -> str | None:
    for note in header.segments:
        if note.type == PT_NOTE:
            found = build_id(read(note.address, note.offset, min(note.file_size, PAGE)))
            if found:
                return found
    return None


def _candidates(pid: int, first: Mapping) -> Iterator[tuple[int, int]]:
    if not first.path.startswith("/"):
        return
    paths = [f"/proc/{pid}/root{first.path}", first.path]
    if procfs.executable(pid) == first.path:
        paths.insert(0, f"/proc/{pid}/exe")  # which opens even when the file was deleted
    for path in paths:
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                yield os.open(path, os.O_RDONLY | os.O_NONBLOCK), status.st_ino
        except OSError:
            continue


def _rebuild(memory_fd: int, header: Header, bias: int, *, whole: bool) -> ElfFile:
    if sum(segment.file_size for segment in header.loads) > _LARGEST_REBUILT:
        raise BadElf("too large to rebuild from memory")
    # conda's builds of Python have no os.memfd_create.
    if (descriptor := ctypes.CDLL(None).memfd_create(b"padbpy-image", _CLOSE_ON_EXEC)) < 0:
        raise OSError("no file could be made in memory")
    with open(descriptor, "wb") as copy:
        for segment in header.loads:
            size = segment.file_size
            if whole:  # the vDSO's section headers follow its one segment
                size = max(size, header.sections_at + 64 * header.section_count)
            copy.seek(segment.offset)
            copy.write(read_now(memory_fd, bias + segment.address, size))
        if not whole:  # section headers are not loaded, so say that there are none
            copy.seek(40)
            copy.write(bytes(8))
            copy.seek(60)
            copy.write(bytes(4))
        copy.flush()
        return ElfFile(os.dup(copy.fileno()), bias)
