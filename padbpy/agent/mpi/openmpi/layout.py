"""Where one build of Open MPI keeps the fields that are read, and the table of known builds."""

from __future__ import annotations

import json
import os
import struct
from collections import namedtuple
from functools import cache
from typing import Any

from padbpy.agent import installation
from padbpy.lazy import dataclass

TABLE = os.path.join(os.path.dirname(__file__), "layouts.json")

# Every struct here has an exported class object that gives its size in the running library.
# Between them they embed each part whose size depends on how Open MPI was configured.
SIZED = (
    "ompi_communicator_t",
    "ompi_group_t",
    "ompi_request_t",
    "mca_pml_base_request_t",
    "mca_pml_base_send_request_t",
    "mca_pml_base_recv_request_t",
)

# By struct: our name for a field, then its member path and its code in the `struct` module.
# Of paths joined by |, the first that exists is taken. Code "x" asks only for the place.
FIELDS: dict[str, dict[str, tuple[str, str]]] = {
    "opal_object_t": {"cls": ("obj_class", "Q")},
    "opal_mutex_t": {},
    "opal_list_item_t": {"next": ("opal_list_next", "Q"), "previous": ("opal_list_prev", "Q")},
    "opal_list_t": {
        "cls": ("super.obj_class", "Q"),
        "sentinel": ("opal_list_sentinel", "x"),
        "first": ("opal_list_sentinel.opal_list_next", "Q"),
        "last": ("opal_list_sentinel.opal_list_prev", "Q"),
        "length": ("opal_list_length", "Q"),
    },
    "opal_free_list_item_t": {},
    "opal_free_list_t": {
        "most": ("fl_max_to_alloc", "Q"),
        "allocated": ("fl_num_allocated", "Q"),
        "per_block": ("fl_num_per_alloc", "Q"),
        "item_size": ("fl_frag_size", "Q"),
        "alignment": ("fl_frag_alignment", "Q"),
        "item_class": ("fl_frag_class", "Q"),
        "blocks": ("fl_allocations", "x"),
    },
    "opal_pointer_array_t": {
        "free": ("number_free", "i"),
        "size": ("size", "i"),
        "items": ("addr", "Q"),
    },
    "opal_datatype_t": {"size": ("size", "Q")},
    "opal_proc_t": {"job": ("proc_name.jobid", "I"), "rank": ("proc_name.vpid", "I")},
    "ompi_group_t": {
        "size": ("grp_proc_count", "i"),
        "rank": ("grp_my_rank", "i"),
        "procs": ("grp_proc_pointers", "Q"),
        "flags": ("grp_flags", "I"),
    },
    "ompi_communicator_t": {
        "name": ("c_name", "x"),
        "context": ("c_contextid", "x"),
        "slot": ("c_index|c_contextid", "I"),
        "rank": ("c_my_rank", "i"),
        "flags": ("c_flags", "I"),
        "local_group": ("c_local_group", "Q"),
        "remote_group": ("c_remote_group", "Q"),
        "local_comm": ("c_local_comm", "Q"),
        "pml": ("c_pml_comm", "Q"),
    },
    "ompi_request_t": {},
    "mca_pml_base_request_t": {
        "cls": ("req_ompi.super.super.super.obj_class", "Q"),
        "matched_peer": ("req_ompi.req_status.MPI_SOURCE", "i"),
        "matched_tag": ("req_ompi.req_status.MPI_TAG", "i"),
        "complete": ("req_ompi.req_complete", "Q"),
        "state": ("req_ompi.req_state", "i"),
        "owner": ("req_ompi.req_mpi_object", "Q"),
        "delivered": ("req_pml_complete", "i"),
        "kind": ("req_type", "i"),
        "comm": ("req_comm", "Q"),
        "datatype": ("req_datatype", "Q"),
        "elements": ("req_count", "Q"),
        "peer": ("req_peer", "i"),
        "tag": ("req_tag", "i"),
        "sequence": ("req_sequence", "Q"),
    },
    "mca_pml_base_send_request_t": {"bytes": ("req_bytes_packed", "Q")},
    "mca_pml_base_recv_request_t": {},
}


class NoLayout(Exception):
    """One source of layouts has none for this library."""


@dataclass(frozen=True)
class Layout:
    sizes: dict[str, int]  # by struct
    places: dict[str, list[int]]  # offset and size, by "struct.field"

    def offset(self, field: str) -> int:
        return self.places[field][0]

    def width(self, field: str) -> int:
        return self.places[field][1]

    @property
    def signature(self) -> tuple[int, ...]:
        return tuple(self.sizes[name] for name in SIZED)


class Struct:
    """Reads all the wanted fields of one struct in one step, as a named tuple."""

    def __init__(self, layout: Layout, name: str) -> None:
        fields = sorted(
            (layout.offset(f"{name}.{field}"), field, code)
            for field, (_, code) in FIELDS[name].items()
            if code != "x"
        )
        self.format = "<"
        for offset, _, code in fields:
            self.format += f"{offset - struct.calcsize(self.format)}x{code}"
        self._struct = struct.Struct(self.format)
        self.size = self._struct.size
        self.make = _tuple_type(tuple(field for _, field, _ in fields))._make

    def parse(self, data: bytes, offset: int = 0) -> Any:
        return self.make(self._struct.unpack_from(data, offset))


@cache
def _tuple_type(fields: tuple[str, ...]) -> Any:
    return namedtuple("Fields", fields)


@cache
def known_builds() -> list[tuple[list[str], Layout]]:
    """Each layout of the table, with the versions that it was taken from."""
    rows = json.loads(installation.read_data(TABLE))
    return [(row["versions"], Layout(row["sizes"], row["places"])) for row in rows]
