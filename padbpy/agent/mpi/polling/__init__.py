"""Whether a thread is in a loop that only polls MPI."""

from typing import NamedTuple


class Loop(NamedTuple):
    poll: str  # the standard name of the MPI function that it polls
    idle: bool  # it does nothing else, and only that poll's success can end it
