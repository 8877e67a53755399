"""Which rank of which launch a process belongs to.

Ranks that mpirun starts over ssh carry no job id, and are in no job's cgroup. They do know how to
call their launcher back, so both ends are described by the same names: `address:port`, or
`host/pid` for Open MPI 5 and MVAPICH.

Children inherit every launcher's variables, so what counts is the launcher whose variables were
set last on the way down the process tree. Under mpirun, SLURM_PROCID numbers the daemon.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import socket
from collections.abc import Iterator
from typing import NamedTuple

from padbpy.agent.linux import procfs
from padbpy.agent.ranks.daemons import daemon_hosts, option
from padbpy.agent.ranks.processes import Process, Roles, is_flux_broker
from padbpy.lazy import dataclass
from padbpy.model.job import Launch


class Family(NamedTuple):
    """The variables that one kind of launcher sets."""

    launcher: str
    rank: str
    size: str | None
    identity: tuple[str, ...]  # together, they tell one launch from another
    local_size: str | None = None


OPEN_MPI = Family(
    "Open MPI",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    ("PMIX_NAMESPACE",),
    "OMPI_COMM_WORLD_LOCAL_SIZE",
)
HYDRA = Family(
    "hydra", "PMI_RANK", "PMI_SIZE", ("PMI_JOBID", "I_MPI_HYDRA_UUID"), "MPI_LOCALNRANKS"
)
SRUN = Family("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID"))
TORCH = Family("torchrun", "RANK", "WORLD_SIZE", ("MASTER_ADDR", "MASTER_PORT"), "LOCAL_WORLD_SIZE")
LIGHTNING = Family("Lightning", "LOCAL_RANK", "WORLD_SIZE", TORCH.identity)
MVAPICH = Family(
    "mpirun_rsh",
    "MV2_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_SIZE",
    ("MPIRUN_ID",),
    "MV2_COMM_WORLD_LOCAL_SIZE",
)
PALS = Family("PALS", "PALS_RANKID", None, ("PALS_APID",), "PALS_LOCAL_SIZE")
JSRUN = Family(
    "jsrun",
    "JSM_NAMESPACE_RANK",
    "JSM_NAMESPACE_SIZE",
    ("LSB_JOBID", "PMIX_NAMESPACE"),
    "JSM_NAMESPACE_LOCAL_SIZE",
)
FLUX = Family("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", ("FLUX_JOB_ID",))
ALPS = Family("aprun", "ALPS_APP_PE", None, ("ALPS_APP_ID",))
# Where several appear at once, the earlier is the more specific.
FAMILIES = (
    OPEN_MPI,
    MVAPICH,
    PALS,
    JSRUN,
    FLUX,
    HYDRA,
    Family("hydra", "PMI_ID", None, (), "MPI_LOCALNRANKS"),
    SRUN,
    Family("PMIx", "PMIX_RANK", None, ("PMIX_NAMESPACE",)),
    ALPS,
    TORCH,
    LIGHTNING,
)
# These also set other launchers' variables, for the MPI libraries that look for them.
_DAEMONS = {"flux-shell": FLUX, "jsmd": JSRUN, "palsd": PALS, "apinit": ALPS, "apshepherd": ALPS}
_CONNECTED, _LISTENING = "01", "0A"  # in /proc/net/tcp
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # batch, extern and interactive
_LARGEST_NUMBER = 1 << 26


@dataclass(frozen=True, eq=False)
class Placement:
    """One rank of one launch. All of that rank's processes share it."""

    launch: Launch
    rank: int
    family: Family
    root: Process  # the process that the launcher started
    origins: tuple[str, ...]  # names for the launcher
    local_size: int | None  # how many ranks were started here
    source: str  # what gives the rank
    program: Process | None = None  # where there is no need to choose it

    @property
    def local_ranks(self) -> tuple[int, ...] | None:
        text = _variable(self.root, "SLURM_GTIDS") if self.source == SRUN.rank else None
        if text and re.fullmatch(r"[0-9]{1,8}(,[0-9]{1,8})*", text):
            return tuple(map(int, text.split(",")))
        return None


def place(processes: list[Process], roles: Roles) -> dict[Process, Placement]:
    """Place each process that is a part of some rank. Parents must come before their children."""
    proxies = [process for process in processes if _control_port(process)]
    placed: dict[Process, Placement] = {}
    for process in processes:
        if is_flux_broker(process):  # a task of the outer job, but no rank, nor is its script
            continue
        parent = process.parent
        inherited = placed.get(parent) if parent else None
        family = _introduced(process)
        own = family and _placement(process, family, proxies)
        if own and inherited and parent and not roles.launcher(parent) and _echoes(own, inherited):
            own = None
        if own and own.family in (TORCH, LIGHTNING) and _set_by_script(own):
            own = None
        if placement := own or inherited:
            placed[process] = placement
    return placed


def _echoes(own: Placement, outer: Placement) -> bool:
    """Whether a wrapper only passed its rank on under another name: `RANK=$SLURM_PROCID`."""
    uses_mpi = (
        own.root.mpi_started if own.root.has_torch else own.root.mpi
    )  # torch may only link it
    if own.family is TORCH and uses_mpi and outer.launch.size != 1:
        return True
    same = own.rank == outer.rank or own.family is LIGHTNING
    return same and own.launch.size in (None, outer.launch.size)


def _set_by_script(own: Placement) -> bool:
    """Whether a script set the variables for its own use, and its child only inherits them."""
    process = own.root
    if process.python_worker or process.python_helper:
        return True
    above = list(process.ancestors())
    spawned = {pid for parent in above for pid in parent.torch.workers}
    if any(one.pid in spawned for one in (process, *above)):
        return True
    return any(one.torch.world == (own.rank, own.launch.size) for one in above)


def _introduced(process: Process) -> Family | None:
    """The launcher whose variables were set for this process, rather than inherited."""
    present = [family for family in FAMILIES if _present(process, family)]
    parent = process.parent
    if not present or not parent:
        return next(iter(present), None)
    # A daemon's name settles it, even if the job was submitted with stale variables.
    if parent.name == "slurmstepd":
        if re.search(r"\.(batch|extern|interactive)\]", " ".join(parent.argv)):
            return None
        if SRUN in present:
            return SRUN
    if _control_port(parent) and HYDRA in present:
        return HYDRA
    if _DAEMONS.get(parent.name) in present:
        return _DAEMONS[parent.name]
    fresh = [family for family in present if _values(process, family) != _values(parent, family)]
    if fresh[:1] == [HYDRA] and SRUN in fresh and not _variable(process, "MPI_LOCALRANKID"):
        return SRUN  # an orphan of `srun --mpi=pmi2`
    return next(iter(fresh), None)


def _present(process: Process, family: Family) -> bool:
    if _number(process, family.rank) is None:
        return False
    if family is SRUN:  # a batch script has SLURM_PROCID=0 and no step
        step = _variable(process, "SLURM_STEP_ID") or ""
        return step.isdecimal() and int(step[:12]) < _FIRST_SPECIAL_STEP
    if family is LIGHTNING:  # whose first rank on a node starts the others
        started = process.parent and process.parent.python and _number(process, family.rank)
        known = (_number(process, name) for name in ("NODE_RANK", family.size))
        return bool(started) and None not in known and not _present(process, TORCH)
    return family is not TORCH or _number(process, family.size) is not None


def _placement(process: Process, family: Family, proxies: list[Process]) -> Placement:
    identity, origins = _identify(process, family, proxies)
    launcher, rank = family.launcher, _number(process, family.rank) or 0
    size, local_size = _number(process, family.size), _number(process, family.local_size)
    if family is TORCH and not local_size:  # which torchrun always gives
        local_size = _number(process, "LOCAL_SIZE")
        launcher = "DeepSpeed" if _variable(process, "CROSS_RANK") else "PyTorch"
    if family is LIGHTNING and process.parent:
        local_size = 1 + max(_number(p, family.rank) or 0 for p in process.parent.children)
        rank += local_size * (_number(process, "NODE_RANK") or 0)
    here = size == local_size or _is_loopback(_variable(process, "MASTER_ADDR"))
    if family in (TORCH, LIGHTNING) and here:
        identity += f"@{os.uname().nodename}"  # every node may have its own at localhost:29500
    if family is PALS and _number(process, HYDRA.rank) == _number(process, family.rank):
        size = _number(process, HYDRA.size)
    launch = Launch(identity or family.rank, launcher, size)
    return Placement(launch, rank, family, process, origins, local_size, family.rank)


def _identify(
    process: Process, family: Family, proxies: list[Process]
) -> tuple[str, tuple[str, ...]]:
    """What tells a rank's launch from any other, and the names of its launcher."""
    identity = ".".join(filter(None, (_variable(process, name) for name in family.identity)))
    if family is OPEN_MPI:
        origins = _open_mpi_origins(process)
        # Version 4 has only 16 bits to tell mpiruns apart.
        return f"{identity}@{origins[0]}" if identity.isdecimal() and origins else identity, origins
    if family.launcher == "hydra":
        if not (proxy := _proxy_of(process, proxies)):
            return identity, _intel_origins(process)
        address, origins = _hydra_origin(proxy)
        # Intel's proxies form a tree, so each may have a different upstream.
        return _variable(process, "I_MPI_HYDRA_UUID") or address, origins
    if family is MVAPICH:
        origins = _mvapich_origins(process)
        return origins[0] if origins else identity, origins
    if family is TORCH and _variable(process, "CROSS_RANK"):  # DeepSpeed's, perhaps over ssh
        return identity, (":".join(_variable(process, name) or "" for name in family.identity),)
    if family is FLUX:  # ids repeat from one nested instance to the next
        return (_variable(process, "FLUX_JOB_ID_PATH") or identity).lstrip("/"), ()
    return identity, ()


def _proxy_of(process: Process, proxies: list[Process]) -> Process | None:
    proxy = next((above for above in process.ancestors() if above in proxies), None)
    if not proxy and len(proxies) == 1 and _variable(process, "MPI_LOCALRANKID"):
        return proxies[0]  # its wrapper has exited
    return proxy


def _values(process: Process, family: Family) -> list[str | None]:
    return [_variable(process, name) for name in (family.rank, family.size, *family.identity)]


def _variable(process: Process, name: str | None) -> str | None:
    return process.environ.get(name) if process.environ and name else None


def _number(process: Process, name: str | None) -> int | None:
    text = _variable(process, name)
    if text and text.isdecimal() and len(text) < 12 and int(text) < _LARGEST_NUMBER:
        return int(text)
    return None


class _Socket(NamedTuple):
    state: str
    local: str
    port: int
    remote: str
    remote_port: int


def _control_port(process: Process) -> str | None:
    """Where a hydra proxy reaches its mpiexec; None for any other process."""
    if not process.name.endswith(("pmi_proxy", "bstrap_proxy")):
        return None
    host, port = (option(process.argv, f"--upstream-{part}") for part in ("host", "port"))
    return option(process.argv, "--control-port") or (f"{host}:{port}" if host and port else None)


def _hydra_origin(proxy: Process) -> tuple[str, tuple[str, ...]]:
    """The launch's identity, and the names of its launcher."""
    address, group = _control_port(proxy) or "", option(proxy.argv, "--pgid") or "0"
    host, _, port = address.rpartition(":")
    identity = address if group == "0" else f"{address}.{group}"  # MPI_Comm_spawn adds groups
    return identity, (f"{_short(host)}:{port}",)


def _open_mpi_origins(process: Process) -> tuple[str, ...]:
    environ = process.environ or {}
    if uri := re.search(r"tcp://([^;:]+):(\d+)", environ.get("OMPI_MCA_orte_hnp_uri", "")):
        return tuple(f"{address}:{uri[2]}" for address in uri[1].split(","))
    if name := re.fullmatch(r"[^-]+-(.+)-(\d+)@\d+", environ.get("PMIX_NAMESPACE", "")):
        return (f"{_short(name[1])}/{name[2]}",)
    return ()


def _intel_origins(process: Process) -> tuple[str, ...]:
    """Intel's proxy has no address among its arguments, only a connection that was made for it."""
    proxy = next((p for p in process.ancestors() if p.name.endswith("pmi_proxy")), None)
    return _peers(proxy) if proxy else ()


@functools.lru_cache(maxsize=8)  # asked for each of its ranks
def _peers(process: Process) -> tuple[str, ...]:
    return tuple(f"{s.remote}:{s.remote_port}" for s in _sockets(process) if s.state == _CONNECTED)


def _mvapich_origins(process: Process) -> tuple[str, ...]:
    for above in (process, *process.ancestors()):
        host, pid = (_variable(above, f"MPISPAWN_MPIRUN_{end}") for end in ("HOST", "ID"))
        if host and pid:
            return (f"{_short(host)}/{pid}",)
    return ()


def launcher_names(launchers: list[Process]) -> list[str]:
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


def daemon_hostlists(launcher: Process) -> Iterator[str]:
    """Hostlists of the nodes on which a launcher or daemon has started further daemons."""
    for child in launcher.descendants():
        if hosts := daemon_hosts(child.argv, child.environ or {}):
            yield hosts


def connected_hosts(launcher: Process) -> list[str]:
    """The other hosts that are connected to a launcher, for daemons that left their ssh behind."""
    ports = set(_listening(launcher))
    addresses = {
        remote
        for state, local, port, remote, _ in _sockets(launcher)
        if state == _CONNECTED and port in ports
        if remote != local and not remote.startswith("127.")
    }
    return [socket.getnameinfo((address, 0), 0)[0] for address in sorted(addresses)]


def is_confined(ranks: list[Process]) -> bool:
    """Whether PyTorch's ranks met at the loopback address, and have no tie to another host."""
    masters = (rank.torch.master or _variable(rank, "MASTER_ADDR") for rank in ranks)
    peers = (s for rank in ranks for s in _sockets(rank) if s.state == _CONNECTED)
    remote = (s for s in peers if s.remote != s.local and not _is_loopback(s.remote))
    return any(map(_is_loopback, masters)) and not any(remote)


def _is_loopback(host: str | None) -> bool:
    return host in ("localhost", "::1") or (host or "").startswith("127.")


def _listening(process: Process) -> list[int]:
    return [sock.port for sock in _sockets(process) if sock.state == _LISTENING]


def _sockets(process: Process) -> Iterator[_Socket]:
    """Its IPv4 TCP sockets."""
    with contextlib.suppress(OSError):
        own = set(procfs.descriptors(process.pid).values())
        with open(f"/proc/{process.pid}/net/tcp") as table:
            for _, local, remote, state, *rest in map(str.split, table):
                if f"socket:[{rest[5]}]" in own:
                    yield _Socket(state, *_end(local), *_end(remote))


def _end(text: str) -> tuple[str, int]:
    return socket.inet_ntoa(socket.ntohl(int(text[:8], 16)).to_bytes(4, "big")), int(text[9:], 16)


def _short(host: str) -> str:
    return host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0].lower()
