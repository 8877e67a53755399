"""The ways by which one rank's messages travel, and so who keeps its queues."""

from __future__ import annotations

from functools import cached_property

from padbpy.agent.mpi.common import Untrusted
from padbpy.agent.mpi.mpich.communicators import World
from padbpy.agent.mpi.mpich.layouts import COMMAND, Layout
from padbpy.agent.mpi.mpich.requests import request_pools
from padbpy.agent.mpi.mpich.ucx import open_ucx
from padbpy.agent.mpi.ucx import Ucx

UNTRIED = "untried"  # a network on which the probe did not run
_MOST_SLOTS = 256


class Transport:
    """`foreign` says that the rank knows processes of another launch, which may be anywhere."""

    def __init__(self, world: World, layout: Layout, *, foreign: bool = False) -> None:
        self._state = state = world.state
        self._layout = layout
        here = state.memory.integer(state.process + layout.ranks_on_node)
        self.is_one_node = here == world.size and not foreign
        self._has_node_to_itself = here == 1 < world.size

    @cached_property
    def _workers(self) -> Ucx | Untrusted | None:
        try:
            return open_ucx(self._state) if "ucx" in self._layout.networks else None
        except Untrusted as error:
            return error

    @property
    def ucx(self) -> Ucx | None:
        return self._workers if isinstance(self._workers, Ucx) else None

    @property
    def network(self) -> str:
        """What matches the messages between nodes, as in `Layout.networks`."""
        if self._workers:
            return "ucx"
        return next((name for name in self._layout.networks if name != "ucx"), UNTRIED)

    @property
    def keeper(self) -> str:
        """For telling the user."""
        if isinstance(self._workers, Untrusted):
            return f"UCX ({self._workers})"
        return (
            "libfabric" if self.network == "libfabric" else f"a network that {COMMAND} did not try"
        )

    def paths(self) -> list[str]:
        """The node, the network, or both."""
        if self._has_node_to_itself or not (self._layout.request.posted and self._uses_node()):
            return [self.network]
        return ["node"] if self.is_one_node else ["node", self.network]

    def _uses_node(self) -> bool:
        """Where that can be turned off, the proof is any request that was ever matched there."""
        layout = self._layout
        if not (layout.may_bypass_node and self.is_one_node):
            return True
        return any(
            map(layout.request.is_own, request_pools(self._state, layout)[0].used(_MOST_SLOTS))
        )
