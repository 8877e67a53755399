import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.parts import NAMES, USUAL, is_in  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts a background command with SIGINT ignored, and padbpy would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the tests of every part")
    parser.addoption("--part", choices=NAMES, default=USUAL, help="run one part")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        part = config.getoption("--part")
        config.hook.pytest_deselected(items=[item for item in items if not is_in(part, item)])
        items[:] = [item for item in items if is_in(part, item)]


@pytest.fixture(scope="session")
def source_copy(tmp_path_factory, pytestconfig):
    """The working tree's package, away from the checkout, so that building leaves nothing there."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("padbpy", "plugins"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(pytestconfig.rootpath / name, copy / name, ignore=ignore)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(pytestconfig.rootpath / name, copy)
    return copy


@pytest.fixture(scope="session")
def wheels(tmp_path_factory, source_copy):
    """A folder with padbpy's wheel and all that its demo needs."""
    folder = tmp_path_factory.mktemp("wheels")
    command = [sys.executable, "-m", "pip", "-q", "wheel", "-w", folder, f"{source_copy}[demo]"]
    subprocess.run(command, check=True)
    folder.chmod(0o755)
    return folder


@pytest.fixture
def open_folder():
    """Unlike tmp_path, one that other users can reach."""
    with tempfile.TemporaryDirectory(prefix="padbpy-tests-") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
