"""The CPUs, memory and time that Torque or PBS Pro gave a running job."""

from __future__ import annotations

import contextlib
import re
from collections import Counter

from padbpy import hostlist
from padbpy.errors import UsageError
from padbpy.model.ranges import spans
from padbpy.model.usage import Allotment, Share
from padbpy.rmgr import Job

from ..common.base import failed
from .client import Client
from .records import PbsJob, read_qstat

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)([kmgtp]?)([bw]?)")
_WORD_BYTES = 8


def allotment(client: Client, job: Job) -> Allotment:
    output = client.run("qstat", "-f", client.qualified(job.id))
    records = read_qstat(output.stdout)
    if not records:
        raise failed("qstat", output, "qstat -B")
    return read_allotment(records[0])


def read_allotment(record: PbsJob) -> Allotment:
    chunks = re.findall(r"\(([^()]*)\)", record.placement("exec_vnode", certain=True) or "")
    cpus, memory = _placed(record, chunks)
    whole, each = _bytes(_asked(record, "mem")), _bytes(_asked(record, "pmem"))
    # Torque lists one slot for `-l ncpus=8`.
    asked = _asked(record, "ncpus")
    if len(cpus) == 1 and not chunks and re.fullmatch(r"[0-9]{1,9}", asked):
        cpus = {host: max(count, int(asked)) for host, count in cpus.items()}
    shares = {}
    for host, count in cpus.items():
        size = memory.get(host)
        if not size and whole and len(cpus) == 1:
            size = whole
        elif not size and each and not whole:
            size = each * count
        shares[host] = Share(count or None, size or None)
    return Allotment(shares, _seconds(_asked(record, "walltime")), whole)


def _placed(record: PbsJob, chunks: list[str]) -> tuple[dict[str, int], dict[str, int]]:
    """The CPUs on each host, and the memory on those whose chunks all give it."""
    terms = _terms(record.placement("exec_host", certain=True) or "")
    cpus: Counter[str] = Counter()
    memory: Counter[str] = Counter()
    unsized: set[str] = set()
    # PBS Pro lists the same chunks in both, and only exec_host is sure to name hosts.
    for index, (hosts, count) in enumerate(terms):
        chunk = chunks[index] if len(chunks) == len(terms) else ""
        sizes = [_bytes(text) or 0 for text in re.findall(r":mem=([^:+]*)", chunk)]
        given = [int(text) for text in re.findall(r":ncpus=([0-9]{1,9})(?![^:+])", chunk)]
        for host in hosts:
            cpus[host] += sum(given) if given else count
            memory[host] += sum(sizes)
        unsized.update(() if sizes else hosts)
    return cpus, {host: size for host, size in memory.items() if host not in unsized}


def _terms(text: str) -> list[tuple[tuple[str, ...], int]]:
    """For each term of exec_host, its hosts and the CPUs on each: 0 if it does not say."""
    terms = []
    for term in "".join(text.split()).split("+"):
        slots, count = term.partition("/")[2], 0
        with contextlib.suppress(ValueError):
            if chunk := re.fullmatch(r"[0-9]+\*([0-9]{1,9})", slots):
                count = int(chunk[1])
            else:
                count = sum(map(len, spans(slots.removeprefix("cpus=").partition("/")[0])))
        with contextlib.suppress(UsageError):
            terms.append((hostlist.exec_host(term), count))
    return terms


def _asked(record: PbsJob, resource: str) -> str:
    # Resource_List follows the job's paths and precedes its variables, and both can imitate it.
    found, listed = "", False
    for key, value in record.attributes:
        if key == "variable_list" and listed:
            break
        listed = listed or key.startswith("resource_list.")
        found = value if key == f"resource_list.{resource}" else found
    return found


def _bytes(text: str) -> int | None:
    match = _SIZE.fullmatch(text.lower())
    if not match:
        return None
    unit = 1 << 10 * " kmgtp".index(match[2] or " ")
    return int(float(match[1]) * unit * (_WORD_BYTES if match[3] == "w" else 1)) or None


def _seconds(text: str) -> int | None:
    """Read [[[days:]hours:]minutes:]seconds."""
    if not re.fullmatch(r"[0-9]{1,9}(:[0-9]{1,9}){0,3}", text):
        return None
    parts = map(int, reversed(text.split(":")))
    return sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400))) or None
