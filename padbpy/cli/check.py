"""--check: whether padbpy can work here, and what to change if not."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Literal

from padbpy import hostlist
from padbpy.agent.linux.permissions import yama_remedy
from padbpy.cli import output
from padbpy.cli.output import OutputGate
from padbpy.collect.discover import options_of, owner_uid
from padbpy.collect.rounds import Parts
from padbpy.collect.session import collect
from padbpy.errors import PadbError, UsageError
from padbpy.features.mode import EVERY_FLAG, OUTPUT_FLAGS, SETTINGS_FLAGS, Command, Flags
from padbpy.features.request import Request
from padbpy.launch.fleet import Fleet
from padbpy.launch.identity import Wrapper, wrapper_for
from padbpy.launch.transports import is_local
from padbpy.lazy import dataclass
from padbpy.managers import Managers, own_name
from padbpy.model.queues import Queues
from padbpy.model.snapshot import Snapshot
from padbpy.model.text import Label, Name
from padbpy.protocol.codec import encode
from padbpy.protocol.probes import Capabilities, CheckNode
from padbpy.report import SCHEMA
from padbpy.report.groups import all_counted, has_groups
from padbpy.rmgr import Job, ResourceManager, Settings
from padbpy.text import terminal, words

# "limited": padbpy works, with less to show or fewer ways in. "untried": nothing is known.
Status = Literal["ok", "limited", "failed", "untried"]


@dataclass(frozen=True)
class Check:
    name: Label
    status: Status
    detail: Name
    remedy: Name | None = None
    hosts: tuple[Label, ...] = ()

    @classmethod
    def failed(cls, name: str, error: PadbError) -> Check:
        return cls(name, "failed", error.message, error.remedy)


_REMEDIES = {
    "local": "check that padbpy's Python and files can be run and read by this user",
    "rmgr": "check that the scheduler lets you add a step to the job, and that its nodes are up",
    "ssh": "check that `ssh HOST true` works and asks nothing: keys, known hosts, "
    "the site's PAM rules",
    "pdsh": "check that `pdsh -w HOST true` works; PDSH_RCMD_TYPE chooses its way in",
    "clush": "check that `clush -w HOST true` works, and ClusterShell's topology.conf",
    "paramiko": "check for a key with no passphrase or an ssh agent, and the node's known host key",
}


def _transports(job: Job, manager: ResourceManager, settings: Settings) -> Iterator[Check]:
    """Try each on its own. It is a failure only if those in `launch-mode` all miss some host."""
    found: dict[str, Capabilities] = {}
    reached: set[str] = set()
    remote = not all(map(is_local, job.hosts))
    for mode in _REMEDIES if remote else ["local"]:
        hosts = tuple(filter(is_local, job.hosts)) if mode == "local" else job.hosts
        if obstacle := _absent(mode, settings) or _no_way_in(mode, job, manager):
            yield obstacle
        elif hosts:
            with closing(Fleet(job, manager, replace(settings, launch_mode=(mode,)))) as fleet:
                fleet.add(hosts)
                found = {**fleet.ask(CheckNode(options_of(settings)), Capabilities), **found}
            good = tuple(host for host in hosts if host not in fleet.failures)
            reached.update(good if mode in settings.launch_mode else ())
            yield from _outcome(mode, good, fleet.failures, settings)
    if not remote:
        yield from _untried(settings)
    if missed := tuple(host for host in job.hosts if host not in reached):
        modes = ",".join(settings.launch_mode)
        remedy = "mend what is said above, or put a transport that works in launch-mode"
        yield Check("launch-mode", "failed", f"{modes} has no way in", remedy, missed)
    yield from _merged({host: list(of_node(has)) for host, has in found.items()})


def _outcome(
    mode: str, good: tuple[str, ...], failures: Mapping[str, str], settings: Settings
) -> Iterator[Check]:
    name = f"transport {mode}"
    unused = "" if mode in settings.launch_mode else " (it is not in launch-mode)"
    if good:
        yield Check(name, "ok", f"an agent answered{unused}", hosts=good)
    by_host = {}
    for host, failure in failures.items():
        why = failure.removeprefix(f"{mode}: ").replace(host, "the node")
        remedy = _remedy(why, _REMEDIES[mode], settings)
        by_host[host] = [Check(name, "limited", why + unused, remedy)]
    yield from _merged(by_host)


def _untried(settings: Settings) -> Iterator[Check]:
    """With no node to go to, only what this host lacks can be told."""
    for mode in list(_REMEDIES)[1:]:
        needs = "a job id" if mode == "rmgr" else "a job id or --hosts"
        untried = Check(f"transport {mode}", "untried", f"give {needs} to try it")
        yield _absent(mode, settings) or untried


def _remedy(reason: str, usual: str, settings: Settings) -> str:
    if re.search(r"No route to host|unreachable|timed out|within [\d.]+ s", reason):
        return "check that the node is up and reachable; if it is only slow, raise connect-timeout"
    wrapper = shlex.split(settings.group_wrapper)[0]
    if re.search(rf"(?<![\w-]){re.escape(wrapper)}:", reason):
        return "check group-wrapper: it must run on this host and the nodes, and ask nothing"
    return usual


def of_node(has: Capabilities) -> Iterator[Check]:
    """Of the agent, gdb, libdw, ptrace and any fabric there."""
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
    if has.fabrics:
        yield _fabric(has)


def _ptrace(has: Capabilities) -> Check:
    scope = f"kernel.yama.ptrace_scope = {has.yama}"
    remedy = yama_remedy(has.yama, root=has.root)
    if has.yama == 3:
        return Check("ptrace", "failed", f"{scope}: nobody may attach", remedy)
    if has.yama == 2 and not has.traces_any:
        return Check("ptrace", "failed", f"{scope}: only root may attach", remedy)
    if has.ptrace_problem:
        remedy = "allow ptrace in the node's seccomp or SELinux rules; a container needs SYS_PTRACE"
        return Check("ptrace", "failed", has.ptrace_problem, remedy)
    if has.yama:
        which = (
            "only ranks under --run, and those that allow any tracer, as with UCX or Open MPI's "
            "shared memory"
        )
        detail = f"{scope}: an ordinary user can read {which if has.yama == 1 else 'no rank'}"
        remedy = "set kernel.yama.ptrace_scope = 0 on the nodes, in /etc/sysctl.d"
        return Check("ptrace", "limited", detail, remedy)
    if has.processor:
        return Check("ptrace", "untried", "Yama allows it; give a job id to try attaching")
    return Check("ptrace", "ok", "Yama does not restrict it, and a process could be paused")


def _fabric(has: Capabilities) -> Check:
    devices = ", ".join(has.fabrics[:4]) + ", ..." * bool(has.fabrics[4:])
    if not has.perf_refused:
        return Check("fabric", "ok", f"{devices}: perf is allowed, to prove a deadlock there")
    detail = (
        f"{devices}: with perf refused, a deadlock over the fabric is proven only if the MPI "
        "library's own counts can be read or the rank's card is quiet"
    )
    if (has.paranoia or 0) > 2:
        remedy = f"an administrator can set kernel.perf_event_paranoid to 2; it is {has.paranoia}"
    else:
        remedy = "an administrator can allow perf_event_open in the seccomp or SELinux rules"
    return Check("fabric", "limited", detail, remedy)


def _absent(mode: str, settings: Settings) -> Check | None:
    shell = (settings.remote_shell.split() or ["ssh"])[0]
    program = {"ssh": shell, "pdsh": "pdsh"}.get(mode)
    if program is None or shutil.which(program):
        return None
    if mode not in settings.launch_mode:
        return Check(f"transport {mode}", "untried", f"{program} is not installed")
    remedy = f"install it, or take {mode} out of launch-mode"
    return Check(f"transport {mode}", "limited", f"{program} was not found", remedy)


def _no_way_in(mode: str, job: Job, manager: ResourceManager) -> Check | None:
    has_one = type(manager).remote_commands is not ResourceManager.remote_commands
    if mode != "rmgr" or (has_one and job.id):
        return None
    why = f"{job.rmgr} has no way in" if job.id else "give a job id to try it"
    return Check("transport rmgr", "untried", why)


def _merged(by_host: Mapping[str, list[Check]]) -> Iterator[Check]:
    """Each distinct check once, with its hosts."""
    alike: dict[Check, list[str]] = defaultdict(list)
    for host, checks in by_host.items():
        for check in checks:
            alike[check].append(host)
    names = list(dict.fromkeys(check.name for check in alike))
    for check in sorted(alike, key=lambda check: names.index(check.name)):
        yield replace(check, hosts=tuple(alike[check]))


_QUEUES = (
    "stacks and calls need no queues; for the queues, see MPI libraries in docs/support.md, "
    "or set mpi-dll"
)
_VERSIONS = (
    (r"\(Open(?: MPI|RTE)\) (\S+)", "Open MPI", r"[45]\..*"),
    (r"HYDRA build details:\s+Version:\s+(\S+)", "MPICH's hydra", r".*"),
    (r"Intel\(R\) MPI Library.*Version (\S+)", "Intel MPI", r".*"),
)


def _mpi_on_path(manager: ResourceManager) -> Check:
    """With no job, the version of the MPI that this login has loaded is all there is to go by."""
    advice = "give a job id to try it"
    if not shutil.which("mpirun"):
        return Check("MPI library", "untried", f"there is no mpirun on PATH; {advice}")
    try:
        text = manager.run("mpirun", "--version").stdout
    except PadbError as error:
        return Check("MPI library", "untried", f"{error.message}; {advice}")
    for pattern, name, readable in _VERSIONS:
        if match := re.search(pattern, text):
            found = f"mpirun is {name} {match[1]}"
            if re.fullmatch(readable, match[1]):
                return Check("MPI library", "untried", f"{found}, which has a reader; {advice}")
            return Check("MPI library", "limited", f"{found}, which has no reader", _QUEUES)
    return Check("MPI library", "untried", f"mpirun is neither Open MPI nor MPICH; {advice}")


def _attaching(snapshot: Snapshot) -> Iterator[Check]:
    lacking = {rank for missing in snapshot.missing for rank in missing.ranks or ()}
    if read := [rank.rank for rank in snapshot.ranks if rank.rank not in lacking]:
        yield Check("ranks", "ok", f"read the stacks of {words.ranks(read)}")
    alike: dict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
    for missing in snapshot.missing:
        alike[missing.reason, missing.remedy].update({missing.host: None} if missing.host else {})
    for (reason, remedy), hosts in alike.items():
        fix = remedy or "see which ranks with padbpy -x JOBID"
        yield Check("ranks", "failed", f"some could not be read: {reason}", fix, tuple(hosts))


def _library(snapshot: Snapshot) -> Iterator[Check]:
    checks: dict[Check, None] = {}
    for queues in (rank.queues for rank in snapshot.ranks if rank.queues):
        name = queues.library or "an unknown library"
        if has_groups(queues):
            check = _process_groups(queues)
        elif None in (queues.receives, queues.sends, queues.unexpected):
            check = Check("MPI library", "limited", f"{name}: {queues.reason}", _QUEUES)
        else:
            check = Check("MPI library", "ok", f"read the message queues of {name}")
        checks[check] = None
    yield from list(checks)[:6] or [
        Check("MPI library", "untried", "no rank's queues were reached")
    ]


def _process_groups(queues: Queues) -> Check:
    name, setting = "process groups", queues.histories and queues.histories.setting
    if not queues.library:
        return Check(name, "untried", str(queues.reason))
    if not all_counted(queues):
        why = queues.reason if queues.communicators is None else "some collectives are unknown"
        found = f"{queues.library}: {why}"
        return Check(name, "limited", found, "see which releases are read in docs/support.md")
    if setting:
        found = f"{queues.library}: the Flight Recorder is off"
        return Check(name, "limited", found, f"start the job with {setting}")
    return Check(name, "ok", f"read the collectives of {queues.library}")


def _run(request: Request) -> int:
    gate = OutputGate(request, "transcript")
    output.show_progress()
    return gate.transcribe("--check", lambda: _print_checks(request, gate))


def _print_checks(request: Request, gate: OutputGate) -> int:
    if len(request.jobs) > 1:
        raise UsageError("--check cannot be used with several jobs", remedy=CHECK.flags.remedy)
    done = []
    for check in map(gate.release, _checks(request)):
        done.append(check)
        terminal.write(() if request.json else _lines(check), sys.stdout)
    failed = sum(check.status == "failed" for check in done)
    if request.json:
        print(json.dumps({"schema": SCHEMA, "checks": encode(tuple(done))}))
    else:
        summary = f"{words.count(failed, 'check')} failed." if failed else "Nothing failed."
        terminal.write(["", summary], sys.stdout)
    return 1 if failed else 0


def _lines(check: Check) -> Iterator[str]:
    where = f" (on {words.hosts(check.hosts)})" if check.hosts else ""
    status = check.status.upper() if check.status == "failed" else check.status
    yield f"{status:9}{check.name:20}{check.detail}{where}"
    if check.remedy:
        yield f"{'':29}Fix: {check.remedy}."


def _checks(request: Request) -> Iterator[Check]:
    hosts, settings = hostlist.expand(request.hosts) if request.hosts else (), request.settings
    managers = Managers(settings)
    yield from _schedulers(managers, settings)
    (local,) = Managers(replace(settings, rmgr="local")).in_use()
    try:
        for job_id in request.jobs:
            manager, job, of_job = managers.find(job_id)
            owner_uid(job, settings)
            job = replace(job, hosts=hosts or job.hosts)
            yield from _of_job(job, manager, of_job, given=bool(hosts))
            return
    except UsageError:
        raise
    except PadbError as error:
        yield Check.failed("job", error)
    nowhere = Job("", "--hosts", "running", None, hosts or (os.uname().nodename,))
    here = settings if hosts else replace(settings, launch_mode=(*settings.launch_mode, "local"))
    yield from _transports(nowhere, local, here)
    yield _mpi_on_path(local)


def _of_job(
    job: Job, manager: ResourceManager, settings: Settings, *, given: bool
) -> Iterator[Check]:
    group = f", group {job.group}" if job.group else ""
    yield Check("job", "ok", f"{job.id} ({job.rmgr}) is {job.state}: owner {job.owner}{group}")
    if wrapper := wrapper_for(job, job.group, settings):
        yield _wrapper(wrapper, manager)
    for check in _transports(job, manager, settings):
        # Only the ranks themselves can show whether they may be read.
        doubted = (check.name, check.status) == ("ptrace", "failed")
        yield replace(check, status="limited") if doubted else check
    parts = Parts(stacks=True, queues=True, hosts_given=given)
    try:
        snapshots = collect(job, manager, settings, parts)
    except PadbError as error:
        yield Check.failed("ranks", error)
        return
    for snapshot in snapshots:
        yield from _attaching(snapshot)
        yield from _library(snapshot)


def _wrapper(wrapper: Wrapper, manager: ResourceManager) -> Check:
    what = f"{wrapper.template[0]} to run as {wrapper.user} under group {wrapper.group}"
    remedy = "correct the group-wrapper setting, unless it is meant to work only on the nodes"
    try:
        done = manager.run(*wrapper.around(["id", "-gn"]))
    except PadbError as error:
        return Check("group-wrapper", "limited", error.message, remedy)
    if done.status == 0 and wrapper.group in done.stdout.splitlines():
        return Check("group-wrapper", "ok", f"used {what}")
    said = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2][:200]
    return Check("group-wrapper", "limited", f"could not use {what}; it said: {said}", remedy)


def _schedulers(managers: Managers, settings: Settings) -> Iterator[Check]:
    in_use = managers.in_use()
    for problem in dict.fromkeys(managers.warnings):
        yield Check("scheduler", "limited", problem, "reinstall or remove that plugin")
    asked = [
        manager for manager in in_use if settings.rmgr or manager.order <= ResourceManager.order
    ]
    for manager in asked:
        try:
            count = words.count(len(manager.running_jobs(own_name())), "running job")
            yield Check("scheduler", "ok", f"{manager.name} answers; you have {count}")
        except PadbError as error:
            yield Check("scheduler", "failed", f"{manager.name}: {error.message}", error.remedy)
    if not asked:
        detail = "none was detected, so a job is named by the pid of its mpirun"
        remedy = "if there is one, put its commands on PATH or set rmgr"
        yield Check("scheduler", "limited", detail, remedy)


CHECK = Command(
    "check",
    "--check",
    _run,
    Flags(
        refuses=(EVERY_FLAG,),
        takes=("jobs", "hosts", "verbose", *OUTPUT_FLAGS, *SETTINGS_FLAGS),
        remedy="write padbpy --check JOBID",
    ),
)
