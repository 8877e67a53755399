"""--hosts, for the modes that speak of a whole job: it says where to look, not where the job is."""

from __future__ import annotations

from dataclasses import replace

from padbpy import hostlist
from padbpy.collect.discover import Discovery
from padbpy.errors import NoRanks
from padbpy.model.snapshot import Note


def checked(found: Discovery, own: tuple[str, ...] | None) -> tuple[Discovery, tuple[Note, ...]]:
    """With the job's true hosts, and no survey of any other. `own` is the scheduler's list."""
    job, surveys, launches = found
    spelt = {_short(host): host for host in job.hosts}
    listed = [host if host in job.hosts else spelt.get(_short(host), host) for host in own or ()]
    used = {seat.host for one in launches for seat in one.seats.values()}
    used.update(host for host, one in surveys.items() if one.programs or one.refusals)
    known = used.union(listed)
    foreign = [host for host in job.hosts if host in surveys and host not in known]
    if foreign and len(foreign) == len(job.hosts):
        where = f"; it runs on {hostlist.compress(own)}" if own else ""
        raise NoRanks(
            f"job {job.id} has no processes on {hostlist.compress(foreign)}{where}",
            remedy="leave out --hosts, or name the job's own",
        )
    notes = [Note("the job has no processes on some of --hosts", hosts=tuple(foreign))]
    notes = notes if foreign else []
    named = [host for host in job.hosts if host not in foreign]
    others = [host for host in named if host in used and host not in listed]
    if own is None:
        hosts = named
        notes.append(Note("the job may have more hosts than --hosts names"))
    elif others and set(listed).isdisjoint(named):  # other names for its nodes, or for some
        hosts = others if len(others) >= len(listed) else listed
    else:
        hosts = listed + others
    kept = {host: one for host, one in surveys.items() if host not in foreign}
    return Discovery(replace(job, hosts=tuple(hosts)), kept, launches), tuple(notes)


def _short(host: str) -> str:
    return host if host[:1].isdigit() else host.partition(".")[0]
