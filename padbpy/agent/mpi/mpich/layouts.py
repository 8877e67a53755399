"""Where the builds that padbpy knows keep their fields. Packaged builds ship no types.

A build is recognised by its version together with the sizes of its objects, which the library
records in its pools and which change with nearly every option of `configure`.
"""

from __future__ import annotations

from typing import NamedTuple


class Layout(NamedTuple):
    major: int
    version: bytes  # a regular expression
    comm_size: int
    request_size: int
    datatype_size: int
    # MPIR_Object_alloc_t
    pool_size: int
    pool: str  # blocks, their number, objects, free objects, kind, size, first block, its length
    pool_kind: int
    # MPIR_Process, counted from its pointer to MPI_COMM_WORLD
    process_state: int
    process_tag_limit: int
    # MPIR_Comm
    comm_name: int
    # MPIR_Request
    request_comm: int
    request_started: int  # in a persistent request, the ordinary one that it has started
    collective_kind: int
    request_next: int
    request_device: int  # a union of what each transport keeps
    # MPIDI_av_table_t, which holds each world rank's UCX endpoints
    table_size: int
    table_entries: int
    table_entry_size: int
    workers: int  # the most that MPIDI_UCX_global has room for
    # MPIDI_global's count of freed requests, from its avt_mgr. MPICH 5 keeps no such count.
    freed_requests: int | None


LAYOUTS = (
    Layout(  # ch4:ucx with no shared-memory layer of its own, as Debian 12 builds it
        major=4,
        version=rb"4\.0\.2",
        comm_size=872,
        request_size=272,
        datatype_size=280,
        pool_size=136,
        pool="<16xQiiiii4xQi",
        pool_kind=36,
        process_state=-64,
        process_tag_limit=48,
        comm_name=116,
        request_comm=40,
        request_started=72,
        collective_kind=10,
        request_next=160,
        request_device=176,
        table_size=8,
        table_entries=16,
        table_entry_size=16,
        workers=1,
        freed_requests=616,
    ),
    Layout(  # ch4:ucx,ofi, as on PyPI and conda-forge
        major=5,
        version=rb"5\.0\.[0-2]",
        comm_size=1832,
        request_size=520,
        datatype_size=280,
        pool_size=128,
        pool="<16xQi4xiiiiQi",
        pool_kind=40,
        process_state=-72,
        process_tag_limit=40,
        comm_name=200,
        request_comm=32,
        request_started=64,
        collective_kind=11,
        request_next=152,
        request_device=256,
        table_size=0,
        table_entries=8,
        table_entry_size=32784,
        workers=64,
        freed_requests=None,
    ),
)


class UcxLayout(NamedTuple):
    """Places in ucp_worker, and in ucp_request counted from its start."""

    version: bytes
    worker_context: int
    worker_unexpected: int
    request_size: int
    receive_length: int
    receive_worker: int
    receive_match: int  # the match word, its mask and a sequence number
    send_match: int
    send_progress: int  # the function that takes the next step, under the old protocols
    send_length: int | None  # under the new protocols, where they are the default


UCX_LAYOUTS = (
    UcxLayout(rb"1\.13\.\d+", 104, 928, 272, 48, 112, 192, 176, 224, None),
    UcxLayout(rb"1\.20\.\d+", 88, 920, 272, 40, 88, 168, 168, 224, 96),
)
