"""The CPUs, memory and time that Slurm gave a running job."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from padbpy import hostlist
from padbpy.errors import UsageError
from padbpy.model.ranges import spans
from padbpy.model.usage import Allotment, Share
from padbpy.rmgr import Job

from ..common.base import failed
from .client import Client
from .records import SlurmJob

_MB = 1 << 20
_DETAIL = re.compile(r"\sNodes=(\S+) CPU_IDs=([0-9,-]+) Mem=([0-9]{1,12})(?!\S)")
_LIMIT = re.compile(r"\sTimeLimit=(?:(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-9]{2}):([0-9]{2})(?!\S))?")
_MEMORY = re.compile(r"\sMinMemory(Node|CPU)=([0-9]{1,12}(?:\.[0-9]{1,9})?)([MGTP]?)(?!\S)")


def allotment(client: Client, job: Job, records: Sequence[SlurmJob]) -> Allotment:
    output = client.ask("scontrol", "-d", "show", "job", job.id)
    if output.status:
        raise failed("scontrol", output, "scontrol ping")
    return read_allotment(output.stdout, records)


def read_allotment(text: str, records: Sequence[SlurmJob]) -> Allotment:
    shares: dict[str, Share] = {}
    limits = []
    for record in records:
        body = _fields_of(record, text)
        for host, share in _shares(body, hostlist.expand(record.nodes)).items():
            second = shares.get(host)  # components of a heterogeneous job can share a node
            shares[host] = _added(share, second) if second else share
        if (limit := _LIMIT.search(body)) and limit[2]:
            days, hours, minutes, seconds = (int(part or 0) for part in limit.groups())
            limits.append(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    return Allotment(shares, min(limits, default=None))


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
    match = _MEMORY.search(body)
    if not match:
        return None
    size = int(float(match[2]) * _MB * 1024 ** "MGTP".index(match[3] or "M"))
    return size * (1 if match[1] == "Node" else cpus or 0) or None


def _added(first: Share, second: Share) -> Share:
    return Share(
        first.cpus + second.cpus if first.cpus and second.cpus else None,
        first.memory_bytes + second.memory_bytes
        if first.memory_bytes and second.memory_bytes
        else None,
    )
