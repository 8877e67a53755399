"""The requests that MPICH hands to UCX, which then keeps their peer, tag and size."""

from __future__ import annotations

from typing import NamedTuple

from padbpy.agent.images import Image, Module
from padbpy.agent.memory import read_now
from padbpy.agent.mpi.findings import Untrusted
from padbpy.agent.mpi.mpich.layouts import UCX_LAYOUTS, UcxLayout
from padbpy.agent.mpi.mpich.library import Globals, version_in
from padbpy.agent.mpi.mpich.tally import ANY_SOURCE, ANY_TAG
from padbpy.agent.target import Target

_COMPLETED, _RELEASED, _NEW_PROTOCOL, _CALLBACK, _RECEIVE = 1, 2, 4, 0x40, 0x20000
_USER_DATA, _ENDPOINT, _OLD_LENGTH, _PROTOCOL = 16, 24, 48, 80  # in ucp_request
_WORKER_STRIDE = 88  # in MPIDI_UCX_global
_IN_TRANSFER = "a large send is being transferred, and UCX no longer has its tag"


class Match(NamedTuple):
    """What MPICH packs into UCX's 64-bit tag."""

    context: int
    source: int  # the sender's rank in the communicator
    tag: int
    internal: bool  # one-sided traffic, or a connection being made


class Ucx:
    def __init__(self, state: Globals, module: Module, layout: UcxLayout, address: int) -> None:
        self._state = state
        self._memory = state.memory
        self._module = module
        self.layout = layout
        self._ranks: dict[int, int | None] = {}
        context = self._memory.pointer(address)
        self.workers: list[int] = []
        for index in range(state.layout.workers):
            if worker := self._memory.pointer(address + 8 + _WORKER_STRIDE * index):
                if self._memory.pointer(worker + layout.worker_context) != context:
                    raise Untrusted(f"the UCX worker at {worker:#x} is not as its layout has it")
                self.workers.append(worker)

    @classmethod
    def find(cls, state: Globals, target: Target, layouts: dict[Image, UcxLayout | None]) -> Ucx:
        module = next(target.modules(r"/libucp[-.][^/\n]*so"), None)
        if module:
            if module.image not in layouts:
                fitting = (u for u in UCX_LAYOUTS if version_in(module.image.elf, u.version))
                layouts[module.image] = next(fitting, None)
            if (layout := layouts[module.image]) is None:
                raise Untrusted("they are kept by a version of UCX that padbpy does not read")
            if address := state.ucx(layout.worker_context):
                return cls(state, module, layout, address)
        raise Untrusted("they are kept by libfabric, or by a build of UCX that no layout fits")

    def match(self, word: int, mask: int = -1) -> Match:
        # Above the tag, MPICH 5 has two bits for its protocols, and MPICH 4 two for errors.
        return Match(
            word >> 48,
            word >> 32 & 0xFFFF if mask >> 32 & 1 else ANY_SOURCE,
            word & 2 * self._state.tag_limit + 1 if mask & 1 else ANY_TAG,
            self._state.layout.major > 4 and bool(word >> 30 & 3),
        )

    def route(self, handle: int, *, send: bool, copied: bool) -> tuple[int, int]:
        """A cheap value that requests share if they are for one communicator and peer."""
        start = handle - self.layout.request_size
        size = self.layout.request_size
        data = self._memory.read(start, size) if copied else read_now(self._state.fd, start, size)
        at = self.layout.send_match if send else self.layout.receive_match
        word = int.from_bytes(data[at : at + 8], "little") >> 30
        other = data[_ENDPOINT : _ENDPOINT + 8] if send else data[at + 12 : at + 13]
        return word, int.from_bytes(other, "little")

    def receive(self, handle: int, owner: int) -> tuple[Match, int, int]:
        """What a receive waits for, its buffer's size, and its place in the order of posting."""
        start, flags = self._active(handle)
        memory, layout = self._memory, self.layout
        if not (
            flags & _RECEIVE
            and memory.pointer(start + _USER_DATA) == owner
            and memory.pointer(start + layout.receive_worker) in self.workers
        ):
            raise Untrusted(f"the request at {owner:#x} may be stale")
        word, mask, sequence = memory.unpack("<3Q", start + layout.receive_match)
        return self.match(word, mask), memory.pointer(start + layout.receive_length), sequence

    def send(self, handle: int, owner: int) -> tuple[Match, int, int]:
        """What a send carries, its size, and its endpoint."""
        start, flags = self._active(handle)
        memory, layout = self._memory, self.layout
        endpoint = memory.pointer(start + _ENDPOINT)
        if memory.pointer(handle) != owner or memory.pointer(endpoint) not in self.workers:
            raise Untrusted(f"the request at {owner:#x} may be stale")
        # Once the receiver has asked for the data, its address takes the place of the tag.
        if not flags & _NEW_PROTOCOL:
            length = _OLD_LENGTH
            put = self._module.symbol("ucp_rndv_progress_rma_put_zcopy")
            if put in (None, memory.pointer(start + layout.send_progress)):
                raise Untrusted(_IN_TRANSFER)
        elif layout.send_length is None:
            raise Untrusted("UCX_PROTO_ENABLE is set, which this version of UCX is not read with")
        else:
            length = layout.send_length
            name = memory.pointer(memory.pointer(memory.pointer(start + _PROTOCOL)))
            protocol = memory.string(name, 32)
            if protocol.startswith("rndv/"):
                raise Untrusted(_IN_TRANSFER)
            if not protocol.startswith(("egr", "tag/rndv", "reconfig")) or "offload" in protocol:
                raise Untrusted(f"a send uses UCX's protocol {protocol!r}, which is not read")
        word = memory.pointer(start + layout.send_match)
        return self.match(word), memory.pointer(start + length), endpoint

    def world_rank(self, endpoint: int) -> int | None:
        """Whose endpoint it is. An entry can take 32 KB, so only the one that fits is copied."""
        if endpoint not in self._ranks:
            state, layout = self._state, self._state.layout
            if (table := state.address_table()) is None:
                raise Untrusted("MPICH's table of addresses was not found")
            wanted = endpoint.to_bytes(8, "little")
            self._ranks[endpoint] = None
            for rank in range(state.size):
                entry = table + layout.table_entries + rank * layout.table_entry_size
                if read_now(state.fd, entry, 8) == wanted == self._memory.read(entry, 8):
                    self._ranks[endpoint] = rank
                    break
        return self._ranks[endpoint]

    def _active(self, handle: int) -> tuple[int, int]:
        start = handle - self.layout.request_size  # MPICH's handle points just past UCX's part
        flags = self._memory.integer(start + 4, signed=False)
        if flags & (_COMPLETED | _RELEASED | _CALLBACK) != _CALLBACK:
            raise Untrusted(f"the UCX request at {start:#x} may be stale")
        return start, flags
