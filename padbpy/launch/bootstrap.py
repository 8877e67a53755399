"""The command that starts an agent, with or without a sight of padbpy's installation."""

from __future__ import annotations

import binascii
import io
import os
import re
import shlex
import sys
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import padbpy
from padbpy import ulimit
from padbpy.agent.linux import limits
from padbpy.launch.identity import SG, Wrapper, is_needed_here
from padbpy.protocol.requests import AGENT_VARIABLE

LEFT_ALONE = "left alone: memory is too near its limit for an agent to run without risk to the job"
REMEDY = (
    "use -Olaunch-mode=ssh if logins are not counted against the job, or have root run padbpy; "
    "next time ask for 100 MB more on each node"
)


def _gate(host_variable: str | None) -> str:
    """Commands for sh that say `full` and exit if its cgroups have no room for an agent.

    Python takes megabytes before it can look. This starts no program, and exits 0 because a step's
    status becomes the job's derived one. It has no `!` for csh, and no `%` for pdsh.
    """
    host = f"${host_variable}" if host_variable and host_variable.isidentifier() else ""
    least = limits.ROOM_TO_START

    def climb(top: str, files: tuple[str, str, str]) -> str:
        return (
            f"d={top}$p; while test -e $d/cgroup.procs; do "
            f"if read r <$d/{files[0]} && read u <$d/{files[1]} && test $r -gt 0 && "
            f"r=$((r-u)) && test $r -lt {least}; then "
            f"while read k v; do case $k in {files[2]}) r=$((r+v));; esac; done <$d/memory.stat; "
            f"test $r -ge {least} || full; fi; d=$d/..; done"
        )

    return (
        "full() { read u </proc/sys/kernel/random/uuid; echo; "
        f'echo "@padbpy ${{u##*-}} full {host} @"; exit 0; }}; '
        "{ echo 1000 >/proc/self/oom_score_adj; while IFS=: read -r k v p; do case ,$v, in "
        f"*,memory,*) {climb('/sys/fs/cgroup/memory', limits.V1)};; "
        f",,) {climb('/sys/fs/cgroup', limits.V2)}; "
        f"{climb('/sys/fs/cgroup', limits.V2_THROTTLED)};; "
        "esac; done </proc/self/cgroup; } 2>/dev/null"
    )


_PACKAGE = os.path.dirname(os.path.abspath(padbpy.__file__))
_SCRIPT = os.path.join(_PACKAGE, "agent", "__main__.py")
_IMPORT = r"^ *(?:(?:from|import) padbpy\.(\w+)|from padbpy import (\([^)]*|.*))"
_PYTHONS = " ".join(["python3", *(f"python3.{minor}" for minor in range(15, 8, -1))])
_NEW_ENOUGH = "import sys; sys.exit(sys.version_info < (3, 9))"
_ABSENT = "it cannot see the installation of padbpy, and has no Python 3.9 or later on PATH"
# It greets as an agent would, asking for the code, which it keeps in memory. Nothing follows the
# code until the agent has greeted in turn, so no request is lost in its buffer.
_LOADER = """
import base64, json, os, sys, zlib
host = os.environ.get(sys.argv[1]) if sys.argv[1:] else None
sender = os.urandom(6).hex()
data = zlib.compress(json.dumps({"host": host, "body": [None]}).encode())
os.write(1, b"\\n@padbpy %s . %s @\\n" % (sender.encode(), base64.b64encode(data)))
stream = open(0, "rb", closefd=False)
code = stream.readline()
code.startswith(b"code ") or sys.exit()
archive = os.memfd_create("padbpy")
os.write(archive, base64.b64decode(code[5:]))
sys.path.insert(0, "/proc/self/fd/%d" % archive)
from padbpy.agent.serve import serve
serve(sys.argv[1] if sys.argv[1:] else None, sender)
"""


def agent_variables() -> dict[str, str]:
    """What the agent needs in its environment. A Python from a module may need its libraries."""
    passed = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if os.environ.get(name)}
    return {AGENT_VARIABLE: "1", **passed, **ulimit.economical_environ()}


def local_command(wrapper: Wrapper | None) -> list[str]:
    return _here(wrapper, _installed())


def launcher_command(launcher: Sequence[str], variable: str, wrapper: Wrapper | None) -> list[str]:
    """A scheduler's launcher is itself wrapped, and its tasks take its user and group."""
    # A site's wrapper may join its arguments with spaces, which only plain words survive.
    plain = wrapper and wrapper.template != SG
    task = _installed() if plain else ["/bin/sh", "-c", _choice(None, variable), "padbpy"]
    return _here(wrapper, [*launcher, *task, variable])


def shell_command(wrapper: Wrapper | None) -> str:
    return for_login_shell(_choice(wrapper))


def for_login_shell(script: str) -> str:
    """A script for sh, as one line for any login shell, csh included."""
    return "exec /bin/sh -c " + shlex.quote(script).replace("!", "'\\!'")


@cache
def code_line() -> bytes:
    """The agent, as a zip archive on one line, for a node that has asked for it."""
    spec = find_spec("pygdbmi")  # the one dependency that is small
    assert spec and spec.origin
    gdbmi = Path(spec.origin).parent
    files = {path: Path("padbpy", path.relative_to(_PACKAGE)) for path in _agent_files()}
    files.update({path: path.relative_to(gdbmi.parent) for path in _files_of(gdbmi)})
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path, name in files.items():
            archive.write(path, name)
    return b"code " + binascii.b2a_base64(buffer.getvalue())


def _agent_files() -> Iterator[Path]:
    """The agent's package, and each of padbpy's packages or modules that it comes to import."""
    names = ["__init__", "agent"]
    for name in names:  # which grows
        for path in _files_of(Path(_PACKAGE, name)):
            yield path
            for imported in re.findall(_IMPORT, path.read_text("utf-8"), re.MULTILINE):
                names += sorted(set(re.findall(r"\w+", "".join(imported))) - set(names))


def _files_of(module: Path) -> list[Path]:
    """The code and data of a package or a module, given its path with no suffix."""
    paths = sorted(module.rglob("*")) if module.is_dir() else [module.with_suffix(".py")]
    return [path for path in paths if path.suffix in (".py", ".json") and path.is_file()]


def _installed() -> list[str]:
    """Absolute paths, which hold on every node that shares this installation's file system."""
    return [sys.executable, "-I", "-S", _SCRIPT]


def marked(argv: Sequence[str]) -> list[str]:
    """With the agent's variables: a setuid wrapper drops LD_LIBRARY_PATH, and sudo drops all."""
    return ["env", *(f"{name}={value}" for name, value in agent_variables().items()), *argv]


def _here(wrapper: Wrapper | None, argv: list[str]) -> list[str]:
    return wrapper.around(marked(argv)) if wrapper and is_needed_here(wrapper) else argv


def _choice(wrapper: Wrapper | None, host_variable: str | None = None) -> str:
    """A script for sh. Its arguments go to the agent."""

    def start(argv: list[str]) -> str:
        plain = f'exec {shlex.join(marked(argv))} "$@"'
        if wrapper is None:
            return plain
        wrapped = f"exec {shlex.join(wrapper.around(marked(argv)))}"
        if wrapper.template != SG:
            return wrapped
        group = shlex.quote(f" {wrapper.group} ")  # the node may know less than this host
        return f'case " `id -Gn` " in *{group}*) {wrapped};; esac; {plain}'

    found = f"test -r {shlex.quote(_SCRIPT)} && test -x {shlex.quote(sys.executable)}"
    loader = f"exec(bytes.fromhex('{_LOADER.encode().hex()}'))"
    # A wrapper need not pass on variables, so the choice of Python is made again within it.
    search = (
        f'for p in {_PYTHONS}; do "$p" -I -S -c {shlex.quote(_NEW_ENOUGH)} 2>/dev/null </dev/null'
        f' && exec "$p" -I -S -c {shlex.quote(loader)} "$@"; done; echo {shlex.quote(_ABSENT)} >&2'
    )
    sent = start(["sh", "-c", search, "padbpy"])
    return f"{_gate(host_variable)}; if {found}; then {start(_installed())}; fi; {sent}"
