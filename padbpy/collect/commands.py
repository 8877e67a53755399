"""--current-command: what the script is running, from whichever node has it."""

from __future__ import annotations

import os
from dataclasses import replace

from padbpy.collect import discover
from padbpy.collect.roster import troubles
from padbpy.launch.fleet import Fleet
from padbpy.model.commands import Command, ListCommands, NodeCommands, Shell
from padbpy.model.protocol import machine_id
from padbpy.model.snapshot import Missing, Note, Snapshot
from padbpy.rmgr import Job, Settings

_PBS_HOMES = ("/var/spool/torque", "/var/lib/torque", "/var/spool/pbs", "/var/spool/PBS")
_WAITS = ("wait4", "waitid")
_ROUNDING = 2  # seconds: the job's time is a sum of whole ones


def of_script(fleet: Fleet, job: Job, settings: Settings) -> Snapshot | None:
    """None unless a node that has an agent runs the script."""
    answers = fleet.ask(_request(fleet, job, settings), NodeCommands)
    having = {host: one for host, one in answers.items() if one.commands is not None}
    if not having:
        return None
    idle = (_idle(h, one.shell) for h, one in having.items() if one.shell and not one.commands)
    return _snapshot(job, _listed(having), troubles({}, fleet.failures), tuple(idle))


def look(fleet: Fleet, found: discover.Discovery, settings: Settings) -> Snapshot:
    job, surveys, _ = found
    if seen := of_script(fleet, job, settings):
        return seen
    answers = fleet.ask(replace(_request(fleet, job, settings), scriptless=True), NodeCommands)
    commands = _listed(answers)
    # Processes that cannot be read matter only if the script may be among them.
    missing = troubles({} if commands else surveys, fleet.failures)
    missing += [
        Missing(host, None, "not among --hosts", "leave out --hosts")
        for host in job.hosts
        if host not in fleet.tried
    ]
    what = ", so these are all the job's commands" if commands else " and no command"
    what = ", so these are the job's commands there" if commands and missing else what
    notes = (Note(f"found no batch script{what}", hosts=tuple(answers)),) if answers else ()
    return _snapshot(
        job, commands if commands or (answers and not missing) else None, missing, notes
    )


def reconciled(snapshot: Snapshot) -> Snapshot:
    """So that no process is older than its job, unless a note says why."""
    job = snapshot.job
    oldest = max((one.elapsed_seconds for one in snapshot.commands or ()), default=0)
    if job.state != "running" or job.elapsed_seconds is None or oldest <= job.elapsed_seconds:
        return snapshot
    if oldest <= job.elapsed_seconds + _ROUNDING:
        return replace(snapshot, job=replace(job, elapsed_seconds=oldest))
    note = Note("the job's time is the scheduler's, which can lag and leaves out any suspension")
    return replace(snapshot, notes=(*snapshot.notes, note))


def _request(fleet: Fleet, job: Job, settings: Settings) -> ListCommands:
    first = job.hosts[0] if job.hosts else ""
    return ListCommands(
        uid=discover.owner_uid(job, settings),
        first_host=first,
        first_machine=fleet.machines.get(first),
        asker_machine=machine_id(),
        asker_pid=os.getpid(),
        pbs_homes=_pbs_homes(settings),
    )


def _listed(answers: dict[str, NodeCommands]) -> tuple[Command, ...]:
    return tuple(
        replace(command, host=host)
        for host, one in answers.items()
        for command in one.commands or ()
    )


def _snapshot(
    job: Job, commands: tuple[Command, ...] | None, missing: list[Missing], notes: tuple[Note, ...]
) -> Snapshot:
    lacking = tuple(replace(one, part="commands") for one in missing)
    return Snapshot(job, collected=("commands",), missing=lacking, notes=notes, commands=commands)


def _pbs_homes(settings: Settings) -> tuple[str, ...]:
    logs = settings.pbs_log_dir and os.path.dirname(os.path.abspath(settings.pbs_log_dir))
    return tuple(filter(None, (os.environ.get("PBS_HOME"), logs, *_PBS_HOMES)))


def _idle(host: str, shell: Shell) -> Note:
    if shell.call in _WAITS:
        doing = "is between two commands, or waits for padbpy itself"
    elif shell.state in ("T", "t"):
        doing = "is stopped"
    else:
        doing = "is in a builtin"
        doing += f", waiting in {shell.call}" if shell.call else ""
    folder = f", in {shell.folder}" if shell.folder else ""
    return Note(f"the script's {shell.name} (pid {shell.pid} on {host}{folder}) {doing}")
