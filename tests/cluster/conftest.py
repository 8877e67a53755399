import os
import tempfile
from pathlib import Path

import pytest

from tests.support import require, require_command
from tests.support.cluster import VENV, Cluster
from tests.support.jobs import require_root


def started(request, suffix="", **variables):
    require_root()
    for command in ("srun", "ssh", "/usr/sbin/slurmctld", "/usr/sbin/slurmd", "/usr/sbin/sshd"):
        require_command(command)
    require(Path("/usr/bin/python3").exists(), "/usr/bin/python3")
    if kept := os.environ.get("TESTCLUSTER_KEEP"):
        cluster = Cluster(Path(kept + suffix), **variables)
        if not cluster.outside(VENV).exists():
            cluster.up(request.getfixturevalue("wheels"))
        cluster.reinstall()
        yield cluster
        return
    wheels = request.getfixturevalue("wheels")
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="padbpy-cluster-")), **variables)
    cluster.folder.chmod(0o755)
    try:
        cluster.up(wheels)
        yield cluster
    finally:
        cluster.down()


@pytest.fixture(scope="package")
def running_cluster(request):
    yield from started(request)


def started_with_accounting(request, suffix, **variables):
    for command in ("/usr/sbin/slurmdbd", "/usr/sbin/mariadbd"):
        require_command(command)
    yield from started(request, suffix, TESTCLUSTER_ACCOUNTING="1", **variables)


@pytest.fixture(scope="package")
def running_accounted(request):
    yield from started_with_accounting(request, "-accounted")


@pytest.fixture(scope="module")
def running_adopting(request):
    require(Path("/lib/security/pam_slurm_adopt.so").exists(), "libpam-slurm-adopt")
    yield from started_with_accounting(request, "-adopting", TESTCLUSTER_ADOPT="1")


@pytest.fixture(scope="module")
def running_polling(request):
    yield from started_with_accounting(request, "-polling", TESTCLUSTER_MEMORY="polled")


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    running_cluster.clear()


@pytest.fixture
def accounted(running_accounted):
    """A second cluster, with slurmdbd, fair share and the partitions main and short."""
    yield running_accounted
    running_accounted.clear()
