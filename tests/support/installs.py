"""Programs from PyPI, conda-forge and Debian, each in its own folder, since their files clash.

The folders are kept in .venv/installs between runs. The test machine of scripts/testvm sees them.
"""

import fcntl
import re
import shutil
import subprocess
import sys

from tests.support import ROOT, require, require_command


def folder():
    path = (ROOT / ".venv" / "installs").resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


def from_pypi(*packages):
    """The prefix that holds these packages, without what they depend on."""
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--ignore-installed"]
    return _installed("pypi", packages, lambda prefix: [[*pip, "--prefix", prefix, *packages]])


def venv_from_pypi(*packages):
    """A virtual environment with these packages, and all that they depend on."""

    def commands(prefix):
        pip = [prefix / "bin" / "python", "-m", "pip", "install", "-q"]
        return [[sys.executable, "-m", "venv", prefix], [*pip, *packages]]

    return _installed("venv", packages, commands)


def from_conda_forge(*packages):
    def commands(prefix):
        create = [require_command("micromamba"), "create", "-qy", "-c", "conda-forge"]
        return [[*create, "--prefix", prefix, *packages]]

    return _installed("conda", packages, commands)


def from_debian(*packages):
    """The root of these packages' files. They are only unpacked, so that no service starts."""
    require_command("apt-get")
    script = """
        mkdir "$0" && cd "$0" || exit
        download() { apt-get download -qq -o APT::Sandbox::User=root "$@"; }
        download "$@" 2>/dev/null || { apt-get update -qq && download "$@"; } || exit
        for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package" || exit; done
    """
    return _installed("debian", packages, lambda prefix: [["sh", "-c", script, prefix, *packages]])


def _installed(source, packages, commands):
    prefix = folder() / "-".join(re.findall(r"[\w.]+", " ".join([source, *packages])))
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            for command in commands(prefix):
                done = subprocess.run(command, check=False)
                require(done.returncode == 0, " and ".join(packages))
            (prefix / "installed").touch()
    return prefix
