"""The latest release, installed beside the working tree, to be measured in the same run."""

import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

COMMIT = "7c396dc"
_FOLDER = Path(sys.prefix) / f"release-{COMMIT}"
TREE = _FOLDER / "tree"  # its source and tests, once `python` has been called


def python():
    """An interpreter that has the release, and what its tests need."""
    program, done = _FOLDER / "venv/bin/python", _FOLDER / "installed"
    if not done.exists():
        TREE.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
        subprocess.run(["tar", "-x", "-C", TREE], input=archive, check=True)
        subprocess.check_call([sys.executable, "-m", "venv", "--clear", program.parents[1]])
        subprocess.check_call([program, "-m", "pip", "install", "-q", f"{TREE}[demo]", "pytest"])
        done.touch()
    return program


def command():
    return python().with_name("padbpy")
