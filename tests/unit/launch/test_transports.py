"""The table of transports, and a fleet's use of it."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from padbpy.config import values
from padbpy.launch import progress
from padbpy.launch.fleet import Fleet
from padbpy.launch.transports import TRANSPORTS
from padbpy.protocol import profile, requests, source, whole_job
from padbpy.protocol import progress as watching
from padbpy.rmgr import Job, Settings
from padbpy_plugins.local import Local


def test_the_setting_takes_every_transport():
    assert values.launch_modes(",".join(TRANSPORTS)) == tuple(TRANSPORTS)


def test_the_progress_line_knows_answers_by_their_true_names():
    modules = (profile, requests, source, watching, whole_job)
    assert all(any(hasattr(module, kind) for module in modules) for kind in progress._DOING)


@pytest.fixture
def shell(tmp_path):
    """A remote shell that runs its command here, whatever the host."""
    path = tmp_path / "shell"
    path.write_text('#!/bin/sh\nexec /bin/sh -c "$2"\n')
    path.chmod(0o755)
    return shlex.quote(str(path))


def reach(host, **settings):
    settings = Settings(connect_timeout=60, **settings)
    job = Job("1", "local", "running", None, (host,))
    with closing(Fleet(job, Local(settings), settings)) as fleet:
        fleet.add(job.hosts)
    return list(fleet.machines), fleet.failures


@pytest.mark.parametrize("mode", ["ssh", "clush", "pdsh"])
def test_a_remote_shell_starts_an_agent(shell, mode):
    if mode == "pdsh" and not shutil.which("pdsh"):
        pytest.skip("pdsh is not installed")
    assert reach("n1", launch_mode=(mode,), remote_shell=shell) == (["n1"], {})


def test_a_gateway_relays(shell, tmp_path):
    here = os.uname().nodename.partition(".")[0]
    (tmp_path / "clustershell").mkdir()
    (tmp_path / "clustershell/topology.conf").write_text(f"[routes]\n{here}: gw\ngw: n1\n")
    (tmp_path / "shell").write_text(f'#!/bin/sh\necho $1 >>{tmp_path}/log\nexec /bin/sh -c "$2"\n')
    code = f"from {__name__} import reach; "
    code += f"print(reach('n1', launch_mode=('clush',), remote_shell={shell!r}))"
    environ = {**os.environ, "XDG_CONFIG_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=environ, capture_output=True, text=True)
    assert done.stdout == "(['n1'], {})\n", done.stderr
    assert (tmp_path / "log").read_text() == "gw\nn1\n"


def test_a_library_that_is_missing_is_a_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "paramiko", None)
    monkeypatch.delitem(sys.modules, "padbpy.launch.paramiko_ssh", raising=False)
    _, failures = reach("n1", launch_mode=("paramiko",))
    assert failures["n1"].startswith("paramiko: paramiko cannot be loaded: ")
