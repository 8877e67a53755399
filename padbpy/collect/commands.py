"""--current-command: what the script is running, from whichever node has it."""

from __future__ import annotations

import os
from dataclasses import replace

from padbpy.collect import discover
from padbpy.collect.roster import troubles
from padbpy.launch.fleet import Fleet
from padbpy.model.commands import ListCommands, NodeCommands, Shell
from padbpy.model.protocol import machine_id
from padbpy.model.snapshot import Note, Snapshot
from padbpy.rmgr import ResourceManager, Settings

_PBS_HOMES = ("/var/spool/torque", "/var/lib/torque", "/var/spool/pbs", "/var/spool/PBS")
_WAITS = ("wait4", "waitid")


def look(
    fleet: Fleet, found: discover.Discovery, manager: ResourceManager, settings: Settings
) -> Snapshot:
    job, surveys, _ = found
    first = job.hosts[0] if job.hosts else ""
    request = ListCommands(
        uid=discover.owner_uid(job, settings),
        first_host=first,
        first_machine=fleet.machines.get(first),
        asker_machine=machine_id(),
        asker_pid=os.getpid(),
        pbs_homes=_pbs_homes(settings),
    )
    answers = fleet.ask(request, NodeCommands)
    having = {host: one for host, one in answers.items() if one.commands is not None}
    notes = [
        _idle(host, one.shell) for host, one in having.items() if one.shell and not one.commands
    ]
    scriptless = not having
    if scriptless and answers:
        having = fleet.ask(replace(request, scriptless=True), NodeCommands)
    commands = tuple(
        replace(command, host=host)
        for host, one in having.items()
        for command in one.commands or ()
    )
    # Processes that cannot be read matter only if the script may be among them.
    closed = troubles(surveys, {}) if scriptless and not commands else []
    missing = tuple(replace(one, part="commands") for one in troubles({}, fleet.failures) + closed)
    if scriptless and having:
        what = ", so these are all the job's commands" if commands else " and no command"
        notes.append(Note(f"found no batch script{what}", hosts=tuple(having)))
    known = commands or not (scriptless and (missing or not having))
    return Snapshot(
        job,
        collected=("commands",),
        missing=missing,
        notes=tuple(notes),
        commands=commands if known else None,
    )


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
