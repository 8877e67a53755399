"""Tying ranks to a launcher on another host.

Ranks that mpirun starts over ssh carry no job id, and are in no job's cgroup. They do know how to
call their launcher back, so both ends are described by the same names: `address:port`, or
`host/pid` for Open MPI 5 and MVAPICH.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import socket
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.agent.ranks.processes import Process
from padbpy.model.daemons import daemon_hosts, option

_CONNECTED, _LISTENING = "01", "0A"


class _Socket(NamedTuple):
    state: str
    local: str
    port: int
    remote: str
    remote_port: int


def control_port(process: Process) -> str | None:
    """Where a hydra proxy reaches its mpiexec; None for any other process."""
    if not process.name.endswith(("pmi_proxy", "bstrap_proxy")):
        return None
    host, port = (option(process.argv, f"--upstream-{part}") for part in ("host", "port"))
    return option(process.argv, "--control-port") or (f"{host}:{port}" if host and port else None)


def of_hydra_proxy(proxy: Process) -> tuple[str, tuple[str, ...]]:
    """The launch's identity, and the names of its launcher."""
    address, group = control_port(proxy) or "", option(proxy.argv, "--pgid") or "0"
    host, _, port = address.rpartition(":")
    identity = address if group == "0" else f"{address}.{group}"  # MPI_Comm_spawn adds groups
    return identity, (f"{_short(host)}:{port}",)


def of_open_mpi_rank(process: Process) -> tuple[str, ...]:
    environ = process.environ or {}
    if uri := re.search(r"tcp://([^;:]+):(\d+)", environ.get("OMPI_MCA_orte_hnp_uri", "")):
        return tuple(f"{address}:{uri[2]}" for address in uri[1].split(","))
    if name := re.fullmatch(r"[^-]+-(.+)-(\d+)@\d+", environ.get("PMIX_NAMESPACE", "")):
        return (f"{_short(name[1])}/{name[2]}",)
    return ()


def of_intel_rank(process: Process) -> tuple[str, ...]:
    """Intel's proxy has no address among its arguments, only a connection that was made for it."""
    proxy = next((p for p in process.ancestors() if p.name.endswith("pmi_proxy")), None)
    return _peers(proxy) if proxy else ()


@functools.lru_cache(maxsize=8)  # asked for each of its ranks
def _peers(process: Process) -> tuple[str, ...]:
    return tuple(f"{s.remote}:{s.remote_port}" for s in _sockets(process) if s.state == _CONNECTED)


def of_mvapich_rank(process: Process) -> tuple[str, ...]:
    for one in (process, *process.ancestors()):
        host, pid = ((one.environ or {}).get(f"MPISPAWN_MPIRUN_{end}") for end in ("HOST", "ID"))
        if host and pid:
            return (f"{_short(host)}/{pid}",)
    return ()


def of_launchers(launchers: list[Process]) -> list[str]:
    """Every name by which ranks may know these launchers."""
    host = _short(os.uname().nodename)
    names = [f"{host}/{launcher.pid}" for launcher in launchers]
    ports = [port for launcher in launchers for port in _listening(launcher)]
    if ports:
        addresses = {}
        with contextlib.suppress(OSError), open("/proc/net/fib_trie") as routes:
            addresses = dict.fromkeys(re.findall(r"-- (\S+)\n\s+/32 host LOCAL", routes.read()))
        # Every host has the loopback address, so it would claim other hosts' launches.
        known = [a for a in addresses if not a.startswith("127.")]
        names += [f"{address}:{port}" for address in (host, *known) for port in ports]
    return names


def reaches(launcher: Process) -> Iterator[str]:
    """Hostlists of the nodes on which a launcher or daemon has started further daemons."""
    for child in launcher.descendants():
        if hosts := daemon_hosts(child.argv, child.environ or {}):
            yield hosts


def callers(launcher: Process) -> list[str]:
    """The other hosts that are connected to a launcher, for daemons that left their ssh behind."""
    ports = set(_listening(launcher))
    addresses = {
        remote
        for state, local, port, remote, _ in _sockets(launcher)
        if state == _CONNECTED and port in ports
        if remote != local and not remote.startswith("127.")
    }
    return [socket.getnameinfo((address, 0), 0)[0] for address in sorted(addresses)]


def _listening(process: Process) -> list[int]:
    return [one.port for one in _sockets(process) if one.state == _LISTENING]


def _sockets(process: Process) -> Iterator[_Socket]:
    """Its IPv4 TCP sockets."""
    folder, own = f"/proc/{process.pid}", set()
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"{folder}/fd"):
            with contextlib.suppress(OSError):
                own.add(os.readlink(f"{folder}/fd/{fd}"))
        with open(f"{folder}/net/tcp") as table:
            for _, local, remote, state, *rest in map(str.split, table):
                if f"socket:[{rest[5]}]" in own:
                    yield _Socket(state, *_end(local), *_end(remote))


def _end(text: str) -> tuple[str, int]:
    return socket.inet_ntoa(socket.ntohl(int(text[:8], 16)).to_bytes(4, "big")), int(text[9:], 16)


def _short(host: str) -> str:
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0].lower()
