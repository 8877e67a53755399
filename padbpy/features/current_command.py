"""--current-command: what a job's script is running, with each command's line and processes."""

from __future__ import annotations

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from padbpy.agent.linux.procfs import machine_id
from padbpy.collect import discover
from padbpy.collect.roster import unreadable
from padbpy.launch.fleet import Fleet
from padbpy.model.commands import Command, Descendant
from padbpy.model.snapshot import Missing, Note, Snapshot
from padbpy.model.text import MASKED, REDACTED
from padbpy.protocol.whole_job import ListCommands, NodeCommands, Shell
from padbpy.report import overview
from padbpy.rmgr import Job, Settings
from padbpy.text import words
from padbpy.text.layout import cut
from padbpy.text.terminal import Styled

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
    return _snapshot(job, _listed(having), unreadable({}, fleet.failures), tuple(idle))


def look(fleet: Fleet, found: discover.Discovery, settings: Settings) -> Snapshot:
    job, surveys, _ = found
    if seen := of_script(fleet, job, settings):
        return seen
    answers = fleet.ask(replace(_request(fleet, job, settings), scriptless=True), NodeCommands)
    commands = _listed(answers)
    # Processes that cannot be read matter only if the script may be among them.
    missing = unreadable({} if commands else surveys, fleet.failures)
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


_MOST_IN_FULL = 4  # with more than these, each command gets two lines
_MOST_COMMANDS = 12
_TREE_ROWS = 16  # shared among the commands
_MOST_TEXT_ROWS = 4
_LONGEST_COMMAND = 2000
_LONGEST_ROW = 120
_MORE = "... (--json has it whole)"
_ESCAPES = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t", "\r": "\\r"}


def lines(snapshot: Snapshot) -> Iterator[str]:
    yield _headline(snapshot)
    commands = snapshot.commands
    if not commands:
        yield "What it is running is unknown." if commands is None else "It is running no command."
    groups = _grouped(commands or ())
    full = len(groups) <= _MOST_IN_FULL
    for index, group in enumerate(groups[:_MOST_COMMANDS]):
        yield from [""] if full or not index else []
        before = groups[index - 1][0] if index else None
        yield from _command(group, before, _TREE_ROWS // len(groups) if full else 0)
    if left := sum(map(len, groups[_MOST_COMMANDS:])):
        yield f"And {words.count(left, 'more command')}; --json lists all."
    caveats = list(overview.caveats(snapshot))
    yield from [""] if caveats and commands else []
    yield from caveats


def quoted(argv: Sequence[str]) -> str:
    """As it could be typed to bash."""
    return " ".join(map(_word, argv))


def _word(word: str) -> str:
    if word.isprintable():
        plain = re.fullmatch(rf"([\w@%+=:,./-]|{MASKED}|{REDACTED})+", word)
        return word if plain else shlex.quote(word)
    return (
        "$'" + "".join(_ESCAPES.get(c) or (c if c.isprintable() else _bytes(c)) for c in word) + "'"
    )


def _bytes(character: str) -> str:
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"\\x{byte:02x}" for byte in character.encode("utf-8", errors))


def _headline(snapshot: Snapshot) -> str:
    job = snapshot.job
    text = f"Job {job.id}" + (f' "{job.name}"' if job.name else "") + f" ({job.rmgr}): {job.state}"
    if job.state == "running" and job.elapsed_seconds is not None:
        text += f" for {words.duration(job.elapsed_seconds)}"
    return text + (f" on {words.hosts(job.hosts)}" if job.hosts else "")


def _grouped(commands: Sequence[Command]) -> list[list[Command]]:
    """Copies of one command go together, and those in the background go last."""
    alike = defaultdict(list)
    for one in commands:
        piped = one.pipeline and (one.host, one.pid)
        alike[one.argv, one.name, one.folder, one.line, one.background, one.state, piped].append(
            one
        )
    return sorted(alike.values(), key=lambda group: bool(group[0].background))


def _title(process: Command | Descendant, longest: int) -> str:
    text = quoted(process.argv) if process.argv else f"{process.name} (its arguments are unknown)"
    return cut(text, longest, mark=_MORE)


def _command(group: list[Command], before: Command | None, rows: int) -> Iterator[str]:
    one = group[0]
    piped = one.pipeline and before and (before.host, before.pipeline) == (one.host, one.pipeline)
    title = _title(one, _LONGEST_COMMAND if rows else _LONGEST_ROW)
    title = "(a subshell, running builtins)" if one.subshell else title
    yield Styled("| " if piped else "", (title, "bold"))
    hosts = words.hosts(dict.fromkeys(each.host for each in group))
    ages = sorted(each.elapsed_seconds for each in group)
    age = " to ".join(dict.fromkeys(map(words.duration, (ages[0], ages[-1]))))
    parts = [f"{_pids(group)} on {hosts}", f"for {age}", *_state(one)]
    parts += ["in the background"] if one.background else []
    if not rows:
        parts += [f"line {one.line}"] if one.line is not None else []
        parts += [f"in {one.folder}"] if one.folder else []
        yield f"  {', '.join(parts)}"
        return
    yield f"  Process  {', '.join(parts)}"
    yield f"  Folder   {one.folder or 'unknown'}"
    if one.line is not None:
        yield f"  Script   {one.script or 'unknown'}, line {one.line}" + ":" * bool(one.line_text)
        text = one.line_text.split("\n") if one.line_text else []
        yield from (
            f"             {cut(row.strip(), _LONGEST_ROW, mark=_MORE)}"
            for row in text[:_MOST_TEXT_ROWS]
        )
        yield from ["             ..."] if len(text) > _MOST_TEXT_ROWS else []
    elif one.script:
        yield f"  Script   {one.script}; the line cannot be told for certain"
    tree = list(_tree(one, rows))
    if tree and len(group) > 1:
        tree.insert(0, f"under pid {one.pid} on {one.host}:")
    yield from (f"  {'' if index else 'Tree':9}{row}" for index, row in enumerate(tree))


def _state(process: Command | Descendant) -> list[str]:
    usual = process.state in ("R", "S")
    return [] if usual else [words.STATES.get(process.state, f"in state {process.state}")]


def _pids(group: Sequence[Command] | Sequence[Descendant]) -> str:
    if len(group) == 1:
        return f"pid {group[0].pid}"
    some = ", ".join(str(one.pid) for one in group[:3]) + (", ..." if len(group) > 3 else "")
    return f"{len(group):,} copies, pids {some}"


def _without_helpers(command: Command) -> list[Descendant]:
    """srun forks a copy of itself, which only cleans up if srun is killed."""
    sruns = {(one.pid, one.argv) for one in command.descendants if one.name == "srun"}
    sruns |= {(command.pid, command.argv)} if command.name == "srun" else set()
    parents = {one.parent_pid for one in command.descendants}
    return [
        one
        for one in command.descendants
        if one.name != "srun" or one.pid in parents or (one.parent_pid, one.argv) not in sruns
    ]


def _tree(command: Command, rows: int) -> Iterator[str]:
    children = defaultdict(list)
    descendants = _without_helpers(command)
    for one in descendants:
        children[one.parent_pid].append(one)

    def under(parents: Sequence[int], indent: str) -> list[tuple[list[Descendant], str, bool]]:
        """Like siblings share a row, and so do their children. The last comes first."""
        alike = defaultdict(list)
        for one in (child for pid in parents for child in children.pop(pid, ())):
            alike[one.argv, one.name, tuple(_state(one))].append(one)
        return [(group, indent, not n) for n, group in enumerate(reversed(alike.values()))]

    pending, left = under([command.pid], ""), len(descendants)
    while pending and rows:
        group, indent, last = pending.pop()
        age = words.duration(max(one.elapsed_seconds for one in group))
        about = ", ".join([_pids(group), age, *_state(group[0])])
        yield f"{indent}{'└' if last else '├'}─ {_title(group[0], _LONGEST_ROW)}  ({about})"
        pending += under([one.pid for one in group], indent + ("   " if last else "│  "))
        rows, left = rows - 1, left - len(group)
    if left:
        yield f"And {left:,} more; --json lists all."
