"""A worker's pending sends. UCX keeps no list of them, so they are found among its requests."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from padbpy.agent.capture.images import Image
from padbpy.agent.capture.memory import Unreadable
from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.ucx.listing import Listing, Tags
from padbpy.agent.mpi.ucx.worker import (
    CALLBACK,
    COMPLETED,
    RELEASED,
    Blocks,
    Worker,
    aligned,
    may_follow,
)

# UCX has two sets of protocols, and a request's flags say which it uses.
_NEW, _OLD = 4, 0x4000
SENDING = _NEW | _OLD
# What a blocking send never has: a callback, a release, or a flag of another kind of request.
_NOT_BLOCKING = CALLBACK | RELEASED | 0x3BA00
_HEAD = struct.Struct("<4xI16xQ16xQ24xQ8xQ")  # flags, endpoint, old length, protocol, new length
_EARLY_ENDPOINT = 16
_FUNCTION = range(40, 80, 8)  # after the match word, where the function for the next step may be
_TAGGED, _TRANSFER, _CONNECTING = ("egr", "tag/"), "rndv/", "reconfig"
_UNTAGGED = ("am/", "put/", "get/", "amo", "stream/", "rma/")
# After a protocol's first two words: an endpoint's index, no key, and a send, synchronous or not.
_TAG_OPERATION = re.compile(rb"(?s).{1,2}\xff{1,2}[\0\1]")
# All that this function loads is a send's match word.
_PACKER = "ucp_tag_rndv_rts_pack"
_NO_OWNER = -1
_X86_64, _AARCH64 = 62, 183


class Send(NamedTuple):
    word: int | None  # None once the receiver has asked for the data: its address takes the place
    size: int
    endpoint: int
    owner: int  # the last word of the MPI library's own part of the request
    more: int = 0

    @property
    def pooled(self) -> bool:
        """If not, the caller gave the room for it, as a blocking call does on its stack."""
        return self.owner != _NO_OWNER


class Sends:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._memory = worker.memory
        self._protocols: dict[int, str] = {}

    def read(self, tags: Tags, stacks: Blocks) -> list[Send]:
        listing, found = Listing(tags), []
        for blocking in self.on_stacks(stacks):
            if listing.admits(blocking.word or 0, blocking.endpoint):
                found.append(blocking)
        for start, data in self._worker.in_use(SENDING):
            send = self._decode(data)
            if send and listing.admits(send.word or 0, send.endpoint + (send.word is None)):
                self._worker.confirm(start, data)
                found.append(self._checked(start, send))
        return [one._replace(more=more) for one, more in zip(found, listing.more)]

    def on_stacks(self, stacks: Blocks) -> list[Send]:
        return list(filter(None, map(self._on_stack, sorted(set(self._suspects(stacks))))))

    def at(self, start: int) -> Send | None:
        send = self._decode(self._memory.read(start, self._worker.size))
        return send and self._checked(start, send)

    def _suspects(self, stacks: Blocks) -> Iterator[int]:
        """What names an endpoint, and a function of UCX's as its next step."""
        if not stacks:
            return
        library = self._worker.library
        match, last = _match_offset(library.image), library.bias + library.image.elf.header.end
        for region in range(library.bias >> 24, (last >> 24) + 1):
            for address, block, at in aligned(stacks, region.to_bytes(5, "little"), 3):
                for start in (at - match - after for after in _FUNCTION if at >= match + after):
                    flags, endpoint, *_ = _HEAD.unpack_from(block, start)
                    if not _is_blocking(flags & ~COMPLETED):
                        continue
                    if self._is_endpoint(endpoint):
                        yield address + start
                    elif flags & _OLD and self._is_endpoint(_word(block, start + _EARLY_ENDPOINT)):
                        raise Untrusted("a send is in a form that UCX gave up in version 1.11")

    def _on_stack(self, start: int) -> Send | None:
        """A send that has ended says so, until other calls write over it."""
        data = self._memory.read(start, _match_offset(self._worker.library.image) + _FUNCTION.stop)
        flags, endpoint, *_ = _HEAD.unpack_from(data)
        if not (_is_blocking(flags) and self._is_endpoint(endpoint)):
            return None
        return self._decode(data, pooled=False)

    def _is_endpoint(self, address: int) -> bool:
        with suppress(Unreadable):
            worker = self._worker
            return may_follow(worker.target, address) and (
                self._memory.pointer(address) == worker.address
            )
        return False

    def _checked(self, start: int, send: Send) -> Send:
        if self._memory.pointer(send.endpoint) != self._worker.address:
            raise Untrusted(f"the UCX request at {start:#x} may be stale")
        return send

    def _decode(self, data: bytes, *, pooled: bool = True) -> Send | None:
        """None for what is not a tagged send, such as UCX's own part in a large receive."""
        flags, endpoint, old_size, protocol, size = _HEAD.unpack_from(data)
        if flags & _NEW:
            name = self._protocol(protocol)
            if not name or (name == _TRANSFER and pooled and not flags & (CALLBACK | RELEASED)):
                return None
            has_word = name != _TRANSFER
        elif flags & _OLD:
            size, has_word = old_size, not self._is_putting(data)
        else:
            return None
        word = _word(data, _match_offset(self._worker.library.image)) if has_word else None
        return Send(word, size, endpoint, _word(data, len(data) - 8) if pooled else _NO_OWNER)

    def _is_putting(self, data: bytes) -> bool:
        library = self._worker.library
        put = library.symbol("ucp_rndv_progress_rma_put_zcopy")
        match = _match_offset(library.image)
        return put is None or any(_word(data, match + at) == put for at in _FUNCTION)

    def _protocol(self, address: int) -> str:
        """The protocol's name, or that of its family, or nothing if it carries no tag."""
        if address not in self._protocols:
            memory = self._memory
            name = memory.string(memory.pointer(memory.pointer(address)), 32)
            if name == _CONNECTING:
                name = name if _TAG_OPERATION.match(memory.read(address + 16, 5)) else ""
            elif name.startswith(_TRANSFER):
                name = _TRANSFER
            elif name.startswith(_UNTAGGED):
                name = ""
            elif not name.startswith(_TAGGED):
                raise Untrusted(f"a send uses UCX's protocol {name!r}, which is not read")
            self._protocols[address] = name
        return self._protocols[address]


def _is_blocking(flags: int) -> bool:
    return bool(flags & SENDING) and not flags & (_NOT_BLOCKING | COMPLETED)


def _word(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 8], "little")


@cache
def _match_offset(image: Image) -> int:
    """No value tells a send's match word from the stale words around it, but UCX's code does."""
    elf, offsets = image.elf, []
    symbol = elf.symbol(_PACKER)
    code = elf.read_loaded(symbol.address, min(symbol.size, 64)) if symbol else b""
    if elf.header.machine == _X86_64:  # mov OFFSET(REGISTER), REGISTER
        loads = re.findall(rb"(?s)[\x48\x49\x4c\x4d]\x8b[\x80-\xbf](..)\0\0", code)
        offsets = [int.from_bytes(load, "little") for load in loads]
    elif elf.header.machine == _AARCH64:  # ldr REGISTER, [REGISTER, OFFSET]
        words = memoryview(code[: len(code) & ~3]).cast("I")
        offsets = [8 * (word >> 10 & 0xFFF) for word in words if word & 0xFFC00000 == 0xF9400000]
    likely = {offset for offset in offsets if _HEAD.size + 32 <= offset <= 256 and not offset % 8}
    if len(likely) != 1:
        raise Untrusted("this build of UCX does not show where a send keeps its tag")
    return likely.pop()
