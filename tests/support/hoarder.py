"""A job on two nodes whose memory a test can bring as near to its limit as it likes."""

import contextlib
import re
import tempfile
from pathlib import Path

import psutil

from tests.support import wait_for
from tests.support.cluster import OPEN_MPI_RUN
from tests.support.jobs import OPEN_MPI

MB = 1 << 20
LIMIT = 400 * MB
HOSTS = ("v5", "v6")
LAUNCHERS = {"srun": "srun --mpi=pmix", "mpirun": OPEN_MPI_RUN}


class Hoarder:
    def __init__(self, cluster, launcher="srun", prefix="", before="true"):
        """`prefix` goes in front of the launcher, and `before` is run first on each node."""
        self._cluster = cluster
        self._folder = Path(tempfile.mkdtemp(dir=cluster.outside("/home/alice")))
        self._folder.chmod(0o777)
        program = cluster.install("hold_memory.c", OPEN_MPI)
        folder = f"/home/alice/{self._folder.name}"
        script = f"cd {folder}; srun sh -c '{before}'; {prefix} {LAUNCHERS[launcher]} {program} ."
        options = f"-N2 -w {','.join(HOSTS)} --ntasks-per-node=1 --mem={LIMIT // MB}"
        self.job = cluster.sbatch(script, options, 2)
        self.id = self.job.id
        self._pids = {host: cluster.processes(host)[pid].pid for _, pid, host in self.job.ranks}
        self._held = dict.fromkeys(HOSTS, 0)

    def spare(self, host):
        """By the kernel's count where it has the limit, else by Slurm's."""
        if not (cgroup := self._cgroup(host)):
            return LIMIT - self._resident(host)
        stat = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
        v1 = "total_active_file" in stat
        cache = sum(int(stat["total_" * v1 + name]) for name in ("active_file", "inactive_file"))
        used = cgroup / ("memory.usage_in_bytes" if v1 else "memory.current")
        return LIMIT - int(used.read_text()) + cache

    def leave(self, spare, hosts=HOSTS):
        for host in hosts:
            # The second move makes up for the page tables of the first.
            for aim in (spare + 4 * MB, spare):
                self.grow(host, self.spare(host) - aim)

    def grow(self, host, more):
        size = self._held[host] = (self._held[host] + more) & ~4095
        (self._folder / "next").write_text(str(size))
        (self._folder / "next").rename(self._folder / host)
        done = f"{host} holds {size}\n"
        wait_for(lambda: done in self.job.output() or not self.alive(), f"{host} to grow")
        assert self.alive(), self.job.output()

    def alive(self):
        return all(map(psutil.pid_exists, self._pids.values()))

    def assert_ends_as_it_would_have(self, *, agents_end_first=True):
        """Slurm cancels a step of padbpy's that is still there when the job ends."""
        assert self.alive(), self.job.output()
        (self._folder / "end").touch()
        ask = f"sacct -n -P -j {self.id} -o JobID,JobName,State,ExitCode"
        wait_for(lambda: not re.search("RUNNING|PENDING", self._cluster.shell(ask)), "its end")
        text = self._cluster.shell(ask)
        rows = [line.split("|") for line in text.splitlines()]
        assert rows[0][2:] == rows[1][2:] == ["FAILED", "7:0"], text
        assert "OUT_OF_MEMORY" not in text, text
        ours = [row[2:] for row in rows if row[1] == "padbpy"]
        assert all(end == ["COMPLETED", "0:0"] for end in ours) or not agents_end_first, text

    def _cgroup(self, host):
        own = Path(f"/proc/{self._pids[host]}/cgroup").read_text()
        found = re.search(rf":(memory|):(/.*/job_{self.id})/", own)
        return found and Path(f"/sys/fs/cgroup/{found[1]}{found[2]}")

    def _resident(self, host):
        total = 0
        for process in self._cluster.processes(host).values():
            with contextlib.suppress(psutil.Error):
                if " ".join(process.cmdline()).startswith(f"slurmstepd: [{self.id}."):
                    total += sum(one.memory_info().rss for one in process.children(recursive=True))
        return total
