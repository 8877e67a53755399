"""The command that starts an agent, with or without a sight of padbpy's installation."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence

from padbpy.agent.linux import limits
from padbpy.launch import local
from padbpy.launch.identity import SG, Wrapper, is_needed_here

LEFT_ALONE = "left alone: memory is too near its limit for an agent to run without risk to the job"
REMEDY = (
    "use -Olaunch-mode=ssh if logins are not counted against the job, or have root run padbpy; "
    "next time ask for 100 MB more on each node"
)


def gate(host_variable: str | None = None) -> str:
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


_PYTHONS = " ".join(["python3", *(f"python3.{minor}" for minor in range(15, 8, -1))])
_NEW_ENOUGH = "import sys; sys.exit(sys.version_info < (3, 9))"
_ABSENT = "it cannot see the installation of padbpy, and has no Python 3.9 or later on PATH"
# It greets as an agent would, asking for the code, which it keeps in memory. Nothing follows the
# code until the agent has greeted in turn, so no request is lost in its buffer.
_LOADER = """
import base64, ctypes, json, os, sys, zlib
host = os.environ.get(sys.argv[1]) if sys.argv[1:] else None
sender = os.urandom(6).hex()
data = zlib.compress(json.dumps({"host": host, "body": [None]}).encode())
os.write(1, b"\\n@padbpy %s . %s @\\n" % (sender.encode(), base64.b64encode(data)))
stream = open(0, "rb", closefd=False)
code = stream.readline()
code.startswith(b"code ") or sys.exit()
archive = ctypes.CDLL(None).memfd_create(b"padbpy", 1)
os.write(archive, base64.b64decode(code[5:]))
sys.path.insert(0, "/proc/self/fd/%d" % archive)
from padbpy.agent.serve import serve
serve(sys.argv[1] if sys.argv[1:] else None, sender)
"""


def local_command(wrapper: Wrapper | None) -> list[str]:
    return _here(wrapper, local.command())


def launcher_command(launcher: Sequence[str], variable: str, wrapper: Wrapper | None) -> list[str]:
    """A scheduler's launcher is itself wrapped, and its tasks take its user and group."""
    # A site's wrapper may join its arguments with spaces, which only plain words survive.
    plain = wrapper and wrapper.template != SG
    task = local.command() if plain else ["/bin/sh", "-c", _choice(None, variable), "padbpy"]
    return _here(wrapper, [*launcher, *task, variable])


def shell_command(wrapper: Wrapper | None) -> str:
    return for_login_shell(_choice(wrapper))


def for_login_shell(script: str) -> str:
    """A script for sh, as one line for any login shell, csh included."""
    return "exec /bin/sh -c " + shlex.quote(script).replace("!", "'\\!'")


def code_line() -> bytes:
    """The agent, as a zip archive on one line, for a node that has asked for it."""
    from padbpy.launch.archive import archive

    return b"code " + archive()


def marked(argv: Sequence[str]) -> list[str]:
    """With the agent's variables: a setuid wrapper drops LD_LIBRARY_PATH, and sudo drops all."""
    return ["env", *(f"{name}={value}" for name, value in local.agent_variables().items()), *argv]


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

    found = f"test -r {shlex.quote(local.SCRIPT)} && test -x {shlex.quote(sys.executable)}"
    loader = f"exec(bytes.fromhex('{_LOADER.encode().hex()}'))"
    # A wrapper need not pass on variables, so the choice of Python is made again within it.
    search = (
        f'for p in {_PYTHONS}; do "$p" -I -S -c {shlex.quote(_NEW_ENOUGH)} 2>/dev/null </dev/null'
        f' && exec "$p" -I -S -c {shlex.quote(loader)} "$@"; done; echo {shlex.quote(_ABSENT)} >&2'
    )
    sent = start(["sh", "-c", search, "padbpy"])
    return f"{gate(host_variable)}; if {found}; then {start(local.command())}; fi; {sent}"
