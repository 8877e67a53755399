"""The code that is sent to a node which cannot see padbpy's installation."""

import base64
import subprocess
import sys
import zipfile

from padbpy.launch import bootstrap

# A module may need a library that such a node lacks, but nothing of padbpy's own.
IMPORT_ALL = """
import importlib, sys
sys.path.insert(0, sys.argv[1])
for name in sys.argv[2:]:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name.startswith(("padbpy", "pygdbmi")):
            raise
assert sys.modules["padbpy.agent.serve"].__file__.startswith(sys.argv[1])
"""


def test_every_module_of_the_agent_imports_from_the_archive_alone(tmp_path):
    word, code = bootstrap.code_line().split(b" ")
    assert word == b"code" and code.index(b"\n") == len(code) - 1
    archive = tmp_path / "agent.zip"
    archive.write_bytes(base64.b64decode(code))
    with zipfile.ZipFile(archive) as opened:
        names = opened.namelist()
    assert any(name.endswith(".json") for name in names)
    assert not [name for name in names if name.startswith(("padbpy/cli/", "padbpy/launch/"))]
    modules = [
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for name in names
        if name.startswith("padbpy/") and name.endswith(".py")
    ]
    argv = [sys.executable, "-I", "-S", "-c", IMPORT_ALL, str(archive), *modules]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
