"""Debian's Grid Engine, as scripts/setup unpacks it, running on the test cluster's hosts."""

import contextlib
import re
import shlex
import shutil

import psutil

from tests.support import ROOT, require, wait_for
from tests.support.cluster import NODES, Started

UNPACKED = ROOT / ".venv/gridengine"
HOME = "/home/site/sge"
# The programs know their own folder by name. This one is as long, so it can be written over that.
PACKAGED, PROGRAMS = "/usr/lib/gridengine", f"{HOME}/exec"
ENVIRON = (
    f"SGE_ROOT={HOME}",
    "SGE_CELL=default",
    "SGE_QMASTER_PORT=6444",
    "SGE_EXECD_PORT=6445",
    f"LD_LIBRARY_PATH={PROGRAMS}",
    f"PATH={PROGRAMS}:/usr/bin:/bin",
)
BOOTSTRAP = {
    "admin_user": "none",
    "spooling_params": f"{HOME}/spool/db",
    "binary_path": f"{HOME}/bin",
    "qmaster_spool_dir": f"{HOME}/spool/qmaster",
}
CONFIGURATION = {
    "execd_spool_dir": f"{HOME}/spool",
    "mailer": "/bin/true",
    "login_shells": "none",
    "load_report_time": "00:00:01",
    "reporting_params": "accounting=true flush_time=00:00:01 accounting_flush_time=00:00:00",
    "finished_jobs": "1",
}
INSTALL = f"""
set -e
cd {HOME}
mkdir -p spool/db spool/qmaster bin utilbin lib
architecture=$(util/arch)
for folder in bin utilbin lib; do ln -s ../exec $folder/$architecture; done
echo login >default/common/act_qmaster
spoolinit berkeleydb libspoolb {HOME}/spool/db init
spooldefaults.bin configuration configuration
spooldefaults.bin complexes util/resources/centry
spooldefaults.bin usersets util/resources/usersets
spooldefaults.bin managers root
echo 700000 >spool/qmaster/jobseqnum # clear of the ids that Slurm has given out
sge_qmaster </dev/null &>qmaster.log
"""
# qconf takes each object from an editor, which here is sed.
CONFIGURE = f"""
set -e
cd {HOME}
printf '#!/bin/sh\\nsed -i -E "$EDIT" "$1"; touch -d tomorrow "$1"\\n' >editor
chmod +x editor
export EDITOR=$PWD/editor
qconf -ah {",".join(NODES)}
qconf -as login,{",".join(NODES)}
sed 's/^allocation_rule.*/allocation_rule 2/' util/resources/pe/mpi >pe
qconf -Ap pe
EDIT='s/^(schedule_interval).*/\\1 0:0:1/; s/^(flush_(submit|finish)_sec).*/\\1 1/' qconf -msconf
EDIT='s/^(hostlist).*/\\1 {" ".join(NODES)}/; s/^(slots).*/\\1 8/; s/^(pe_list).*/\\1 mpi/
      s/^(load_thresholds).*/\\1 NONE/; s,^(shell) .*,\\1 /bin/bash,
      s/^(priority).*/\\1 19/' qconf -aq all.q
"""


class GridEngine:
    def __init__(self, cluster):
        self.cluster = cluster
        self._jobs = 0

    def up(self):
        require(UNPACKED.is_dir(), "Grid Engine, which `scripts/setup test` unpacks")
        home, shared = self.cluster.outside(HOME), UNPACKED / "usr/share/gridengine"
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(UNPACKED / "usr/lib/gridengine", home / "exec", symlinks=True)
        for program in (home / "exec").iterdir():
            if program.is_file() and not program.is_symlink():
                content = program.read_bytes()
                program.write_bytes(content.replace(PACKAGED.encode(), PROGRAMS.encode()))
        shutil.copytree(shared / "util", home / "util", symlinks=True)
        (home / "default/common").mkdir(parents=True)
        for source, target, changes in (
            ("default-bootstrap", "default/common/bootstrap", BOOTSTRAP),
            ("default-configuration", "configuration", CONFIGURATION),
        ):
            text = (shared / source).read_text()
            for key, value in changes.items():
                text = re.sub(rf"(?m)^{key}\s.*", f"{key} {value}", text)
            (home / target).write_text(text)
        self.shell(INSTALL, user="root")
        wait_for(lambda: "login" in self.shell("qconf -sh; true", user="root"), "the master")
        self.shell(CONFIGURE, user="root")
        # sge_execd returns only once it has registered, so all are started together.
        command = (
            "env",
            *ENVIRON,
            "sh",
            "-c",
            f"sge_execd </dev/null >{HOME}/$(hostname).log 2>&1",
        )
        for node in NODES:
            self.cluster.shell(f"{shlex.join(command)} >/dev/null 2>&1 &", user="root", host=node)
        wait_for(lambda: self.shell("qstat -f -qs u").count("all.q@") == 0, "the nodes to report")

    def down(self):
        """End what runs from this installation. The jobs' own processes go with `clear`."""
        for host in ("login", *NODES):
            for process in self.cluster.processes(host).values():
                with contextlib.suppress(psutil.Error):
                    if process.exe().startswith(f"{HOME}/"):
                        process.kill()
        self.cluster.clear()
        shutil.rmtree(self.cluster.outside(HOME), ignore_errors=True)

    def shell(self, command, **where):
        return self.cluster.run("env", *ENVIRON, "bash", "-c", command, **where).expect().out

    def submit(self, script, options="", user="alice"):
        """With -t, each task's output is in a file of its own: see `task`."""
        self._jobs += 1
        log = f"/home/{user}/gridengine-{self._jobs}"
        for stale in self.cluster.outside(log).parent.glob(f"gridengine-{self._jobs}.*"):
            stale.unlink()
        script = f"export OMPI_MCA_mpi_yield_when_idle=1\n{script}"
        output = f"{log}.$TASK_ID" if "-t " in options else f"{log}.out"
        command = f"qsub -terse -V -j y -o '{output}' {options} <<<{shlex.quote(script)}"
        number = self.shell(command, user=user).split()[0].partition(".")[0]
        return Started(number, self.cluster.outside(f"{log}.out"))

    def task(self, job, index):
        return Started(f"{job.id}.{index}", job.log.with_suffix(f".{index}"))

    def padbpy(self, *arguments, **options):
        return self.cluster.padbpy(*arguments, environ=ENVIRON, **options)
