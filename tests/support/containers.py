"""A sandbox for conda-forge's Apptainer: an empty tree, with this machine's /usr bound into it."""

import os
import shutil
import subprocess

from tests.support import PROGRAMS
from tests.support.installs import from_conda_forge

# No rank may reach into another's namespaces. With pids alike, they cannot share memory at all.
APART = {"OMPI_MCA_btl_vader_single_copy_mechanism": "none", "UCX_POSIX_USE_PROC_LINK": "n"}
OVER_TCP = {
    **{"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo", "PMIX_MCA_gds": "hash"},
    **{"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"},
}
# Before `apptainer --cleanenv`: hands the launcher's variables on, as a site's wrapper would.
PASS_ON = """#!/bin/bash
for name in ${!OMPI_*} ${!PMI*} ${!UCX_*} ${!MPI*} ${!HYDI_*}; do
    export "APPTAINERENV_$name=${!name}"
done
exec "$@"
"""


class Sandbox:
    """In a folder that every user can read. Only a container has anything at /opt."""

    def __init__(self, folder):
        self.folder, self.root = folder, folder / "root"
        for name in ("usr", "etc/alternatives", "tmp", "var/tmp", "proc", "sys", "dev", "opt/src"):
            (self.root / name).mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        for name in ("passwd", "group", "ld.so.cache"):
            shutil.copy(f"/etc/{name}", self.root / "etc")
        (self.root / "opt/current").symlink_to("/opt/src")
        (self.root / "opt/python").mkdir()
        shutil.copy(PROGRAMS / "case.h", self.root / "opt/src")
        self.pass_on = folder / "pass-on"
        self.pass_on.write_text(PASS_ON)
        self.pass_on.chmod(0o755)

    def add(self, source):
        """Copy a file of tests/programs in. Its path there goes through an absolute link."""
        if not (self.root / "opt/src" / source).exists():
            shutil.copy(PROGRAMS / source, self.root / "opt/src")
        return f"/opt/current/{source}"

    def build(self, source, mpi=None):
        self.add(source)
        folder, name = self.root / "opt/src", f"{source[:-2]}-{mpi.name if mpi else 'plain'}"
        if not (folder / name).exists():
            flags = ["-g", "-pthread", f"-fdebug-prefix-map={folder}=/opt/current", "-o", name]
            compiler = mpi.tool("mpicc") if mpi else "gcc"
            subprocess.run([compiler, folder / source, *flags], cwd=folder, check=True)
        return f"/opt/src/{name}"

    def exec(self, *flags, seen_as=None):
        """Before a command. It is unprivileged for root too."""
        apptainer = from_conda_forge("apptainer") / "bin" / "apptainer"
        binds = ",".join(filter(os.path.exists, ("/usr", "/etc/alternatives", "/etc/openmpi")))
        usual = ["--userns", "--no-home", "--pwd=/", f"--bind={binds}"]
        return [apptainer, "--quiet", "exec", *usual, *flags, seen_as or self.root]
