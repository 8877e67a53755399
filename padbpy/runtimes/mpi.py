"""MPI, in all its implementations."""

from __future__ import annotations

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
    # Vendors and wheels add to the name, as in libmpi_cray.so and libmpi-1a2b3c.so. libmpir.so is
    # for big numbers.
    libraries=r"lib(?:p?mpi|open_mpi|mpich|mvapich|mpifort|mpichfort|mpicxx)"
    r"(?:[-_.][\w.+-]*)?\.so\b",
    components=r"libopen-(?:pal|rte)\b|mca_",
    transports=r"lib(?:pmix|event|ucs|fabric|psm)",
    shown=r"libmpi(?:chfort|cxx)",
    entry=r"P?(MPIX?_[A-Z][a-z_0-9]*)",
    prefix=r"MPIX?_",
    kinds={
        "receive": r"Recv|Im?probe|Probe|Mprobe",
        "send": r"[SR]send|Send",
        "exchange": r"Sendrecv(_replace)?",
        "request": r"(Wait|Test)(all|any|some)?|Request_get_status|Win_test|Parrived",
        "finalize": r"Finalize",
        "outside": r"Init(_thread)?|Abort|Session_\w+"
        r"|Comm_(accept|connect|join|spawn\w*|disconnect)",
        "collective": r"Barrier|Bcast|(Allr|R)educe(_scatter\w*)?|(Exs|S)can|(Allg|G)atherv?"
        r"|Scatterv?|Alltoall\w?|Neighbor_\w+|Comm_(dup|create|split)(_with_info|_group|_type)?"
        r"|Comm_free|(Cart|Graph|Dist_graph|Intercomm)_(create\w*|sub|merge)"
        r"|Win_(allocate\w*|fence|free|create(_dynamic)?)"
        r"|File_(open|close|sync|set_(view|size)|(read|write)\w*_(all|ordered))",
        "epoch": r"Win_(start|complete|wait)",
        "passive": r"Win_(lock|unlock|flush)\w*|Mrecv|Buffer_detach",
    },
    traits={
        "polls": r"Test(all|any|some)?|Im?probe|Request_get_status|Win_test|Parrived",
        "probes": r"Im?probe|Probe|Mprobe",
        "synchronizes": r"Barrier|Allreduce|Allgather|Comm_split",
        "from_root": r"Bcast|Scatterv?",
        "to_root": r"Reduce|Gatherv?",
        "starts": r"Init\w*",
        "on_file": r"File_\w+",
        "may_buffer": r"Send",
    },
    drivers=r"lib(mlx\d|rdmacm|psm|infinipath|portals|ugni|bxi|tofu|xpmem|hcoll|ocoms|ucc|mxm"
    r"|open_mpi|open-orte|slurm|flux-|sharp_coll|\w+-fi\.|\w+-rdmav\d|cxi|(efa|sharp|pals)[-.])",
    copying=r"_*(ompi_op_|opal_convertor_|o(mpi|pal)_datatype_(sndrcv|copy)"
    r"|MPIR_(Typerep|Localcopy))",
    message_files=r"_segment|mpich_sh|ucx_shm|/ompi\.|/openmpi-sessions",
    signals={
        r"/libucs[-.]": "HUP",
        r"/lib(mpich|mpi\.so\.12|mpi_(cray|gnu|intel|nvidia|aocc))": "USR1",
        r"/lib(fabric|infinipath|psm)": "INT TERM",
    },
    binding=r"MPI\.",
    connects=r"(?i)mpi_comm_(spawn(_multiple)?|connect|accept|join|get_parent)(_f08)?_*",
    connects_in_python=r"\.(Spawn\w*|Connect|Accept|Join|Get_parent)\b",
)
