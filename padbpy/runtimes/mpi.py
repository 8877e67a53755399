"""MPI, in all its implementations and bindings: its libraries, functions and their arguments."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

from padbpy.runtimes.kinds import Runtime

WORLD = "MPI_COMM_WORLD"
ANY_POLL = "MPI_Test"  # stands for a poll whose name was not seen
# The starts of the names of what MPI_Init maps: a transport's plugin, or the shared memory of a
# library, even a static one.
MAPPED_BY_INIT = (
    r"mca_pml_|vader_segment|sm_segment|mpich_sh|ucx_shm|Intel_MPI|psm[23]_shm|pmix_dstor"
    r"|pmix-gds-shmem"
)

MPI = Runtime(
    name="MPI",
    # Vendors, bindings and wheels add to the name, as in libmpi_cray.so and libmpi-1a2b3c.so. But
    # libmpi_tools.so is a program's own, and libmpir.so is for big numbers.
    libraries=r"lib(?:(?:open_mpi|mpich|mvapich|mpifort|mpichfort|mpicxx)(?:[-_.][\w.+-]*)?"
    r"|p?mpi(?:(?:\.|-(?:\d|[0-9a-f]{6})|_(?:mpifh|usempi|cxx|java|f77|f90|abi|gtl|i?lp64|cray"
    r"|(?:gnu|intel|nvidia|pgi|aocc|amd|ibm|mt|dbg)(?![a-z])))[\w.+-]*)?)\.so\b",
    components=r"libopen-(?:pal|rte)\b|mca_",
    transports=r"lib(?:pmix|event|ucs|fabric|psm)",
    entry=r"P?(MPIX?_[A-Z][a-z_0-9]*)",
    prefix=r"MPIX?_",
    kinds={
        "receive": r"Recv|Im?probe|Probe|Mprobe",
        "send": r"[SR]send|Send|Buffer_detach",
        "exchange": r"Sendrecv(_replace)?",
        "request": r"(Wait|Test)(all|any|some)?|Request_get_status|Win_test|Parrived",
        "finalize": r"Finalize",
        "outside": r"Init(_thread)?|Abort|Session_\w+|Mrecv|Lookup_name"
        r"|Comm_(accept|connect|join|spawn\w*|disconnect)",
        "collective": r"Barrier|Bcast|(Allr|R)educe(_scatter\w*)?|(Exs|S)can|(Allg|G)atherv?"
        r"|Scatterv?|Alltoall\w?|Neighbor_\w+|Comm_(dup|create|split)(_with_info|(_from)?_group|_type)?"
        r"|(Comm|Win)_set_info|Comm_free|(Cart|Graph|Dist_graph|Intercomm)_(create\w*|sub|merge)"
        r"|Win_(allocate\w*|fence|free|create(_dynamic)?)"
        r"|File_(open|close|sync|set_(view|size|info|atomicity)|preallocate|seek_shared)"
        r"|File_(read|write)\w*_(all|ordered)(_begin|_end)?",
        "epoch": r"Win_(start|complete|wait)",
        "passive": r"Win_(lock|unlock|flush|sync)\w*|Fetch_and_op|Compare_and_swap"
        r"|(Get_a|A)ccumulate|Get|Put",
    },
    traits={
        "polls": r"Test(all|any|some)?|Im?probe|Request_get_status|Win_(test|sync)|Parrived",
        "probes": r"Im?probe|Probe|Mprobe",
        "synchronizes": r"Barrier|Allreduce|Allgather|Comm_split",
        "sized": r"Bcast|Reduce\w*|\w*[Gg]ather\w*|Scatter\w*|\w*[Aa]lltoall\w*|(Exs|S)can",
        "bodiless": r"Barrier|Im?probe|Probe|Mprobe|(Comm|Cart|Graph|Dist_graph|Intercomm)_\w+"
        r"|Win_(allocate|create|lock)\w*",
        "from_root": r"Bcast|Scatterv?",
        "to_root": r"Reduce|Gatherv?",
        "starts": r"Init\w*",
        "on_file": r"File_\w+",
        "locks": r"Win_lock\w*",
        "bridges": r"Intercomm_create",
        "may_buffer": r"Send",
    },
    drivers=r"lib(mlx\d|rdmacm|psm|infinipath|portals|ugni|bxi|tofu|xpmem|hcoll|ocoms|ucc|mxm"
    r"|open_mpi|open-orte|slurm|flux-|sharp_coll|\w+-fi\.|\w+-rdmav\d|cxi|(efa|sharp|pals)[-.])",
    copying=r"_*(ompi_op_|opal_convertor_|o(mpi|pal)_datatype_(sndrcv|copy)"
    r"|MPIR_(Typerep|Localcopy))",
    message_files=r"_segment|mpich_sh|ucx_shm|/ompi\.|/openmpi-sessions",
    signals={
        r"/libucs[-.]": "HUP",
        # MVAPICH 4 gives its library the number 0. Open MPI's have 20 or more.
        r"/lib(mpich|mpi\.so\.(0|12)\b|mpi_(cray|gnu|intel|nvidia|aocc))": "USR1",
        r"/lib(fabric|infinipath|psm)": "INT TERM",
    },
    binding=r"MPI\.",
    connects=r"(?i)mpi_comm_(spawn(_multiple)?|connect|accept|join|get_parent)(_f08)?_*",
    connects_in_python=r"\.(Spawn\w*|Connect|Accept|Join|Get_parent)\b",
)

# The arguments in C's order, which is also Fortran's. A dot is one that is not wanted.
# `count` and `type` are named only where their product is the size of the whole message, or of
# each member's part. A root may give its own part in other terms.
_TABLE = {
    "Send Ssend Rsend Bsend Isend Issend Irsend Ibsend": ". count type dest tag comm",
    "Recv Irecv": ". count type source tag comm",
    "Mrecv Imrecv": ". count type",
    "Sendrecv Isendrecv": ". . . send_peer send_tag . count type source tag comm",
    "Sendrecv_replace Isendrecv_replace": ". count type send_peer send_tag source tag comm",
    "Probe Iprobe Mprobe Improbe": "source tag comm",
    "Wait Test": "request",
    "Waitall Waitany Waitsome Testall Testany Testsome": "length request",
    "Barrier Ibarrier": "comm",
    "Bcast Ibcast": ". count type root comm",
    "Reduce Ireduce": ". . count type . root comm",
    "Allreduce Iallreduce Scan Iscan Exscan Iexscan": ". . count type . comm",
    "Reduce_scatter Ireduce_scatter Reduce_scatter_block Ireduce_scatter_block": ". . . . . comm",
    "Gather Igather": ". count type . root_count root_type root comm",
    "Scatter Iscatter": ". root_count root_type . count type root comm",
    "Gatherv Igatherv Scatterv Iscatterv": ". . . . . . . root comm",
    "Allgather Iallgather Alltoall Ialltoall": ". . . . count type comm",
    "Neighbor_allgather Ineighbor_allgather": ". . . . . . comm",
    "Neighbor_alltoall Ineighbor_alltoall": ". . . . . . comm",
    "Allgatherv Iallgatherv Neighbor_allgatherv Ineighbor_allgatherv": ". . . . . . . comm",
    "Alltoallv Ialltoallv Alltoallw Ialltoallw": ". . . . . . . . comm",
    "Neighbor_alltoallv Ineighbor_alltoallv": ". . . . . . . . comm",
    "Neighbor_alltoallw Ineighbor_alltoallw": ". . . . . . . . comm",
    "Comm_dup Comm_idup Comm_dup_with_info Comm_idup_with_info Comm_create": "comm",
    "Comm_split Comm_split_type Cart_create Cart_sub Graph_create Intercomm_merge": "comm",
    "Dist_graph_create Dist_graph_create_adjacent Intercomm_create": "comm",
    "Comm_create_group": "comm . tag",
    "Comm_accept Comm_connect": ". . root comm",
    "Comm_spawn": ". . . . root comm",
    "Win_create": ". . . . comm",
    "Win_allocate Win_allocate_shared": ". . . comm",
    "Win_create_dynamic": ". comm",
    "Win_fence Win_free Win_start Win_complete Win_wait Win_lock Win_unlock Win_flush": "",
    "File_open": "comm",
    "File_read_all File_write_all File_read_ordered File_write_ordered": ". . count type",
    "File_read_at_all File_write_at_all": ". . . count type",
    "File_close File_sync File_set_view File_set_size": "",
    "Init Init_thread Finalize Comm_free Comm_disconnect": "",
}
SIGNATURES: dict[str, dict[str, int]] = {
    f"MPI_{name}": {role: index for index, role in enumerate(roles.split()) if role != "."}
    for names, roles in _TABLE.items()
    for name in names.split()
}

# "f08" passes handles and buffers in ways of its own, and "large" has a 64-bit count.
Binding = Literal["c", "large", "fortran", "f08"]
_SPELLINGS: tuple[tuple[str, Binding], ...] = (
    (r"(?i:p?(mpix?)r?_(\w+?)_f08(?:ts)?(?:_large)?_*)", "f08"),
    (r"P?(MPIX?)_([A-Z][a-z0-9_]+?)_f", "fortran"),
    (r"P?(MPIX?)_([A-Z][a-z0-9_]+?)_c", "large"),
    (r"P?(MPIX?)_([A-Z][a-z0-9_]+)", "c"),
    (r"p?(mpix?)_([a-z0-9_]+?)_{1,2}", "fortran"),
)


class Function(NamedTuple):
    name: str  # the standard one
    binding: Binding


@cache
def function_of(symbol: str) -> Function | None:
    """The MPI function that a symbol of an MPI library stands for."""
    if symbol == "ompi_mpi_finalize":  # all that is left when an exit handler jumps to it
        return Function("MPI_Finalize", "c")
    for pattern, binding in _SPELLINGS:
        if match := re.fullmatch(pattern, symbol):
            return Function(f"{match[1].upper()}_{match[2].capitalize()}", binding)
    return None


def function_by_aliases(symbols: Iterable[str]) -> Function | None:
    """The MPI function that has all these symbols at its address."""
    found = filter(None, set(map(function_of, symbols)))
    functions = sorted(found, key=lambda function: function.binding != "fortran")
    # A linker may fold functions whose code is the same.
    return functions[0] if len({function.name for function in functions}) == 1 else None


def is_wrapper(library: str | None) -> bool:
    """Whether one of MPI's libraries wraps the C functions for Fortran or C++."""
    return bool(re.search(r"fort|mpif|usempi|cxx", library or ""))


INITS = ("MPI_Init", "MPI_Init_thread")  # a static link takes only the one that is called
# These let another thread or process write to memory that they are given.
SHARES_MEMORY = ("MPI_Win_create", "MPI_Win_attach", "MPI_Grequest_start")
# While one of these blocks, it has an entry in this field of `Queues`.
QUEUE_OF = {
    "MPI_Recv": "receives",
    **dict.fromkeys(("MPI_Probe", "MPI_Mprobe"), "probes"),
    **dict.fromkeys(("MPI_Send", "MPI_Ssend", "MPI_Rsend"), "sends"),
}

UNDEFINED = -32766  # MPI_UNDEFINED, in Open MPI and MPICH alike


class Poll(NamedTuple):
    """What a poll writes when it fails."""

    outputs: dict[int, int]  # by the argument's index
    error: int  # the index of Fortran's ierror


POLLS = {
    "MPI_Test": Poll({1: 0}, 3),
    "MPI_Testall": Poll({2: 0}, 4),
    "MPI_Testany": Poll({2: UNDEFINED, 3: 0}, 5),
    "MPI_Testsome": Poll({2: 0}, 5),
    "MPI_Iprobe": Poll({3: 0}, 5),
    "MPI_Improbe": Poll({3: 0}, 6),
    "MPI_Request_get_status": Poll({1: 0}, 3),
    "MPI_Win_test": Poll({1: 0}, 2),
    "MPI_Parrived": Poll({2: 0}, 3),
}

# By method: its standard name, and what it returns when it fails.
MPI4PY: dict[str, tuple[str, object]] = {
    "Test": ("MPI_Test", False),
    "test": ("MPI_Test", (False, None)),
    "Testall": ("MPI_Testall", False),
    "testall": ("MPI_Testall", (False, None)),
    "Testany": ("MPI_Testany", (UNDEFINED, False)),
    "testany": ("MPI_Testany", (UNDEFINED, False, None)),
    "Testsome": ("MPI_Testsome", ()),
    "testsome": ("MPI_Testsome", ((), ())),
    "Iprobe": ("MPI_Iprobe", False),
    "iprobe": ("MPI_Iprobe", False),
    "Improbe": ("MPI_Improbe", None),
    "improbe": ("MPI_Improbe", None),
    "Get_status": ("MPI_Request_get_status", False),
    "get_status": ("MPI_Request_get_status", False),
    "Parrived": ("MPI_Parrived", False),
}
