"""Each way onto the nodes, and what an agent finds there."""

from __future__ import annotations

import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from padbpy.check.results import Check
from padbpy.collect.discover import options_of
from padbpy.launch.fleet import Fleet
from padbpy.launch.transports import is_local
from padbpy.model.equipment import Equipment, Examine
from padbpy.rmgr import Job, ResourceManager, Settings

_LOGIN = (
    "check that `ssh HOST true` works and asks nothing: keys, known hosts, the site's PAM rules"
)
_REMEDIES = {
    "local": "check that padbpy's Python and files can be run and read by this user",
    "rmgr": "check that the scheduler lets you add a step to the job, and that its nodes are up",
    "ssh": _LOGIN,
    "pdsh": "check that `pdsh -w HOST true` works; PDSH_RCMD_TYPE chooses its way in",
    "clush": "check that `clush -w HOST true` works, and ClusterShell's topology.conf",
    "paramiko": "check for a key with no passphrase or an ssh agent, and the node's known host key",
}
_NEEDS_A_JOB = "give a job id or --hosts to try it"


def untried(settings: Settings) -> Iterator[Check]:
    """With no node to go to, only what this host lacks can be told."""
    for mode in list(_REMEDIES)[1:]:
        yield _absent(mode, settings) or Check(
            f"transport {mode}",
            "untried",
            "give a job id to try it" if mode == "rmgr" else _NEEDS_A_JOB,
        )


def transports(job: Job, manager: ResourceManager, settings: Settings) -> Iterator[Check]:
    """Try each on its own. It is a failure only if those in `launch-mode` all miss some host."""
    found: dict[str, Equipment] = {}
    reached: set[str] = set()
    remote = not all(map(is_local, job.hosts))
    for mode, remedy in _REMEDIES.items():
        name, hosts = f"transport {mode}", job.hosts
        if mode == "local":
            hosts = tuple(filter(is_local, hosts))
        elif not remote:
            continue
        elif absent := _absent(mode, settings):
            yield absent
            continue
        elif mode == "rmgr" and not _has_way_in(job, manager):
            yield Check(
                name,
                "untried",
                f"{job.rmgr} has no way in" if job.id else "give a job id to try it",
            )
            continue
        if not hosts:
            continue
        with closing(Fleet(job, manager, replace(settings, launch_mode=(mode,)))) as fleet:
            fleet.add(hosts)
            answers = fleet.ask(Examine(options_of(settings)), Equipment)
        good = tuple(host for host in hosts if host not in fleet.failures)
        found = {**answers, **found}
        reached.update(good if mode in settings.launch_mode else ())
        unused = "" if mode in settings.launch_mode else " (it is not in launch-mode)"
        if good:
            yield Check(name, "ok", f"an agent answered{unused}", hosts=good)
        reasons = {
            h: why.removeprefix(f"{mode}: ").replace(h, "the node")
            for h, why in fleet.failures.items()
        }
        yield from _merged(
            {
                h: [Check(name, "limited", why + unused, _remedy(why, remedy, settings))]
                for h, why in reasons.items()
            }
        )
    if not remote:
        yield from untried(settings)
    if missed := tuple(host for host in job.hosts if host not in reached):
        modes = ",".join(settings.launch_mode)
        remedy = "mend what is said above, or put a transport that works in launch-mode"
        yield Check("launch-mode", "failed", f"{modes} has no way in", remedy, missed)
    yield from _merged({host: list(equipment(one)) for host, one in found.items()})


def _remedy(reason: str, usual: str, settings: Settings) -> str:
    if re.search(r"No route to host|unreachable|timed out|within [\d.]+ s", reason):
        return "check that the node is up and reachable; if it is only slow, raise connect-timeout"
    wrapper = shlex.split(settings.group_wrapper)[0]
    if re.search(rf"(?<![\w-]){re.escape(wrapper)}:", reason):
        return "check group-wrapper: it must run on this host and the nodes, and ask nothing"
    return usual


def equipment(has: Equipment) -> Iterator[Check]:
    if has.sent or has.lacking:
        how = "was sent over the connection" if has.sent else "lacks Python packages"
        lost = f"; unavailable: {', '.join(has.lacking)}" if has.lacking else ""
        remedy = "install padbpy, with its dependencies, on a file system that the nodes share"
        yield Check("agent", "limited", f"it {how}{lost}", remedy)
    else:
        yield Check("agent", "ok", f"Python {has.python}")
    fast = has.libdw and not has.processor
    if has.gdb:
        yield Check("gdb", "ok", has.gdb)
    else:
        lost = "variables" if fast else "stacks"
        remedy = "install gdb on the nodes, or name it in the gdb setting"
        yield Check("gdb", "limited" if fast else "failed", f"{has.gdb_problem}: no {lost}", remedy)
    slower = "gdb must take the stacks, which is slower and gives no verdict"
    if has.processor:
        attach = "most stacks need -Ounwinder=gdb-attach, which can disturb a job"
        yield Check("libdw", "limited", f"padbpy does not know {has.processor}: {attach}")
    elif not has.libdw:
        remedy = "install libdw1 (Debian) or elfutils-libs (Red Hat) on the nodes"
        yield Check("libdw", "limited", f"libdw.so.1 was not found: {slower}", remedy)
    else:
        yield Check("libdw", "ok", "libdw.so.1 loads")
    yield _ptrace(has)


def _ptrace(has: Equipment) -> Check:
    scope = f"kernel.yama.ptrace_scope = {has.yama}"
    if has.yama:
        remedy = "set kernel.yama.ptrace_scope = 0 on the nodes, in /etc/sysctl.d"
        if has.yama == 3:
            return Check("ptrace", "failed", f"{scope}: nobody may attach", f"{remedy}, and reboot")
        return Check(
            "ptrace", "limited" if has.root else "failed", f"{scope}: only root may attach", remedy
        )
    if has.ptrace_problem:
        remedy = "allow ptrace in the node's seccomp or SELinux rules; a container needs SYS_PTRACE"
        return Check("ptrace", "failed", has.ptrace_problem, remedy)
    if has.processor:
        return Check("ptrace", "untried", "Yama allows it; give a job id to try attaching")
    return Check("ptrace", "ok", "Yama does not restrict it, and a process could be paused")


def _absent(mode: str, settings: Settings) -> Check | None:
    shell = (settings.remote_shell.split() or ["ssh"])[0]
    program = {"ssh": shell, "pdsh": "pdsh"}.get(mode)
    if program is None or shutil.which(program):
        return None
    if mode not in settings.launch_mode:
        return Check(f"transport {mode}", "untried", f"{program} is not installed")
    remedy = f"install it, or take {mode} out of launch-mode"
    return Check(f"transport {mode}", "limited", f"{program} was not found", remedy)


def _has_way_in(job: Job, manager: ResourceManager) -> bool:
    return type(manager).remote_commands is not ResourceManager.remote_commands and bool(job.id)


def _merged(by_host: Mapping[str, list[Check]]) -> Iterator[Check]:
    alike: dict[Check, list[str]] = defaultdict(list)
    for host, checks in by_host.items():
        for check in checks:
            alike[check].append(host)
    names = list(dict.fromkeys(check.name for check in alike))
    for check in sorted(alike, key=lambda check: names.index(check.name)):
        yield replace(check, hosts=tuple(alike[check]))
