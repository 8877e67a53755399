"""The CPUs, memory and time that Slurm gave a running job."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from padbpy import hostlist, lazy
from padbpy.errors import UsageError
from padbpy.model.ranges import spans
from padbpy.model.usage import Allotment, Share
from padbpy.rmgr import Job

from ..common import failed
from .client import Client
from .records import SlurmJob, seconds, size

_MB = 1 << 20
_DETAIL = lazy.pattern(r"\sNodes=(\S+) CPU_IDs=([0-9,-]+) Mem=([0-9]{1,12})(?!\S)")


def allotment(client: Client, job: Job, records: Sequence[SlurmJob]) -> Allotment:
    output = client.ask("scontrol", "-d", "show", "job", job.id)
    if output.status:
        raise failed("scontrol", output, "scontrol ping")
    return read_allotment(output.stdout, records)


def read_allotment(text: str, records: Sequence[SlurmJob]) -> Allotment:
    shares: dict[str, Share] = {}
    limits: list[int | None] = []
    for record in records:
        body = _fields_of(record, text)
        for host, share in _shares(body, hostlist.expand(record.nodes)).items():
            if other := shares.get(host):  # components of a heterogeneous job can share a node
                memory = _added(share.memory_bytes, other.memory_bytes)
                share = Share(_added(share.cpus, other.cpus), memory)
            shares[host] = share
        limits += map(seconds, re.findall(r"\sTimeLimit=(\S*)", body)[:1])
    return Allotment(shares, min((limit for limit in limits if limit is not None), default=None))


def _fields_of(record: SlurmJob, text: str) -> str:
    """From the record's state to its command: the part in which a user writes no free text."""
    header = re.search(rf"^JobId={record.raw_id} ", text, re.MULTILINE)
    body = text[header.end() :] if header else ""
    if record.name and record.name in body:
        body = body.replace(f"Name={record.name}", "", 1)
    state = re.search(r"\sJobState=", body)
    body = body[state.start() :] if state else ""
    return re.split(r"\s(?:Command|WorkDir)=|\nJobId=", body, maxsplit=1)[0]


def _shares(body: str, hosts: Sequence[str]) -> dict[str, Share]:
    listed: dict[str, tuple[int, int]] = {}
    for nodes, ids, memory in _DETAIL.findall(body):
        with contextlib.suppress(UsageError, ValueError):
            for host in hostlist.expand(nodes):
                listed.setdefault(host, (sum(map(len, spans(ids))), int(memory) * _MB))
    total = int(found[1]) if (found := re.search(r"\sNumCPUs=([0-9]{1,9})\s", f"{body} ")) else 0
    counts = {host: listed[host][0] for host in hosts if host in listed}
    if len(hosts) == 1 and total:
        counts = {hosts[0]: total}
    # CPU_IDs has every hardware thread of a core, even where the job is charged one CPU for it.
    threads = sum(counts.values())
    if len(counts) == len(hosts) and 0 < total < threads and threads % total == 0:
        counts = {host: count * total // threads for host, count in counts.items()}
    return {
        host: Share(
            counts.get(host) or None, listed.get(host, (0, 0))[1] or _asked(body, counts.get(host))
        )
        for host in hosts
    }


def _asked(body: str, cpus: int | None) -> int | None:
    """Mem is 0 where Slurm does not schedule memory. A request of 0 means all that there is."""
    match = re.search(r"\sMinMemory(Node|CPU)=(\S*)", body)
    if not match:
        return None
    return (size(match[2], "M") or 0) * (1 if match[1] == "Node" else cpus or 0) or None


def _added(first: int | None, second: int | None) -> int | None:
    return first + second if first and second else None
