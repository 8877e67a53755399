"""padbpy --check [JOBID]. Each line is printed as soon as it is known."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import replace

from padbpy import hostlist
from padbpy.cli import streams
from padbpy.cli.check import checks
from padbpy.cli.check.checks import Check
from padbpy.cli.output import OutputGate
from padbpy.collect.discover import owner_uid
from padbpy.collect.rounds import Parts
from padbpy.errors import PadbError, UsageError
from padbpy.features.mode import EVERY_FLAG, OUTPUT_FLAGS, SETTINGS_FLAGS, Command, Flags
from padbpy.features.request import Request
from padbpy.launch.identity import Wrapper, wrapper_for
from padbpy.managers import Managers, for_step, own_name
from padbpy.protocol.codec import encode
from padbpy.report.document import SCHEMA
from padbpy.rmgr import Job, ResourceManager, Settings
from padbpy.text import terminal, words


def _run(request: Request) -> int:
    gate = OutputGate(request, "transcript")
    streams.show_progress()
    return gate.transcribe("--check", lambda: _print_checks(request, gate))


def _print_checks(request: Request, gate: OutputGate) -> int:
    if len(request.jobs) > 1:
        raise UsageError("--check cannot be used with several jobs", remedy=CHECK.flags.remedy)
    hosts, settings = hostlist.expand(request.hosts) if request.hosts else (), request.settings
    done = []
    for check in map(gate.release, _checks(Managers(settings), settings, request.jobs, hosts)):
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


def _checks(
    managers: Managers, settings: Settings, job_ids: tuple[str, ...], hosts: tuple[str, ...]
) -> Iterator[Check]:
    yield from _schedulers(managers, settings)
    (local,) = Managers(replace(settings, rmgr="local")).in_use()
    try:
        for job_id in job_ids:
            manager, job = managers.find(job_id)
            owner_uid(job, settings)
            job = replace(job, hosts=hosts or job.hosts)
            yield from _of_job(job, manager, for_step(settings, manager, job_id), given=bool(hosts))
            return
    except UsageError:
        raise
    except PadbError as error:
        yield Check.failed("job", error)
    nowhere = Job("", "--hosts", "running", None, hosts or (os.uname().nodename,))
    here = settings if hosts else replace(settings, launch_mode=(*settings.launch_mode, "local"))
    yield from checks.transports(nowhere, local, here)
    yield checks.on_path(local)


def _of_job(
    job: Job, manager: ResourceManager, settings: Settings, *, given: bool
) -> Iterator[Check]:
    group = f", group {job.group}" if job.group else ""
    yield Check("job", "ok", f"{job.id} ({job.rmgr}) is {job.state}: owner {job.owner}{group}")
    if wrapper := wrapper_for(job, job.group, settings):
        yield _wrapper(wrapper, manager)
    yield from checks.transports(job, manager, settings)
    parts = Parts(stacks=True, queues=True, hosts_given=given)
    yield from checks.of_job(job, manager, settings, parts)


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
        yield Check(
            "scheduler", "limited", detail, "if there is one, put its commands on PATH or set rmgr"
        )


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
