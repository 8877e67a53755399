"""The plugin in docs/reference/plugins.md, installed just as the page gives it."""

import getpass
import re
import subprocess
import sys

from tests.support import ROOT
from tests.support.command import padbpy, pids_of
from tests.support.jobs import build, running


def test_the_example_is_installed_and_used(tmp_path):
    page = (ROOT / "docs/reference/plugins.md").read_text()
    files = re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE)
    assert [name for name, _ in files] == ["site_padbpy.py", "pyproject.toml"]
    source, target = tmp_path / "source", tmp_path / "installed"
    source.mkdir()
    for name, text in files:
        (source / name).write_text(text)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target]
    subprocess.run([*install, source], check=True)

    (tmp_path / "sitestat").write_text(
        f'#!/bin/sh\ncase "$*" in\n"-- 7") echo {getpass.getuser()} localhost;;\n'
        "--user=*) echo 7;;\n*) exit 1;;\nesac\n"
    )
    (tmp_path / "sitestat").chmod(0o755)
    options = {"rmgr": None, "environ": {"PYTHONPATH": str(target), "PATH": str(tmp_path)}}
    rank = {"SITE_JOB": "7", "RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": str(tmp_path)}
    with running([build("subject.c"), "values"], environ=rank) as job:
        document = padbpy("--json", "-x", "7", **options).document
    assert (document["job"]["rmgr"], pids_of(document)) == ("site", {0: job.process.pid})
    assert "there is no job 8" in padbpy("-x", "-Ormgr=site", "8", status=1, **options).err
