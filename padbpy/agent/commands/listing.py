"""Answering `ListCommands`. It only reads /proc and the script: no process is paused."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Callable, NamedTuple

from padbpy.agent.commands import shells
from padbpy.agent.commands.shells import LocalJob, by_age, is_daemon, is_ours, spooled
from padbpy.agent.commands.syntax import Simple, parse
from padbpy.agent.linux import procfs, timeout
from padbpy.agent.ranks.node import SECRETS, Node
from padbpy.agent.ranks.processes import Process, scan
from padbpy.model.commands import Command, Descendant
from padbpy.model.job import Marks
from padbpy.protocol.whole_job import ListCommands, NodeCommands, Shell

# These start no program. csh's are last.
_BUILTIN = re.compile(
    r":|break|cd|continue|declare|disown|echo|exit|export|false|getopts|hash|kill|let|local|mapfile"
    r"|popd|printf|pushd|pwd|read|readarray|readonly|return|set|shift|shopt|test|true|type|typeset"
    r"|ulimit|umask|unset|wait|\[|setenv|unsetenv|limit|unlimit"
)
_RUNS_ANYTHING = (".", "source", "eval")
# These become the program that their arguments name.
_PREFIX = re.compile(
    r"exec|command|builtin|env|nice|nohup|stdbuf|taskset|numactl|ionice|chrt|setsid|setarch|prlimit"
)
_SMALLEST_BUFFER = 4096  # of the versions of bash
_PATIENCE = 2
_TRIES = 3  # a script of short commands may move on while it is being read
_WAITS = ("wait4", "waitid")


def list_commands(node: Node, request: ListCommands, deadline: float) -> NodeCommands:
    for _ in range(_TRIES):
        listing = _Listing(request, node.marks, deadline)
        answer = listing.everything() if request.scriptless else listing.script()
        if listing.steady or time.monotonic() + 2 * _PATIENCE > deadline:
            break
    return answer


class _Listing:
    def __init__(self, request: ListCommands, marks: Marks, deadline: float) -> None:
        self._deadline = deadline
        self._asker = request.asker_pid if request.asker_machine == procfs.machine_id() else None
        self._job = LocalJob(scan(request.uid, deadline), marks, request)
        self.steady = True  # the script did not move on while it was being read

    def everything(self) -> NodeCommands:
        commands = []
        for root in filter(self._shown, self._job.roots):
            prompt = shells.is_shell(root) and not shells.operand(root) and "-c" not in root.argv
            commands += self._of_shell(root) if prompt else self._describe([root])
        return NodeCommands(tuple(commands))

    def script(self) -> NodeCommands:
        top = self._job.top()
        if top is None:
            return NodeCommands()
        strays = self._describe(list(filter(self._shown, self._job.strays(top))))
        strays = [replace(stray, background=True) for stray in strays]
        if top.stalled or not (shells.is_shell(top) or spooled(top)):
            return NodeCommands((*self._describe([top]), *strays))
        commands, call = self._of_shell(top), shells.call(top.pid)
        self.steady &= bool(commands) or call not in _WAITS
        if not (commands or shells.is_shell(top)):  # a script in Python, say, is doing the work
            commands = [replace(c, script=spooled(top)) for c in self._describe([top])]
        name = os.path.basename(top.exe or top.name)
        shell = Shell(top.pid, name, top.stat.state, shells.link(top.pid, "cwd"), call)
        return NodeCommands((*commands, *strays), shell)

    def _shown(self, process: Process) -> bool:
        return not (process.dead or process.pid == self._asker or is_ours(process))

    def _children(self, process: Process) -> list[Process]:
        return sorted(filter(self._shown, process.children), key=by_age)

    def _below(self, top: Process) -> Iterator[Process]:
        pending = self._children(top)[::-1]
        while pending:
            yield (process := pending.pop())
            pending += self._children(process)[::-1]

    def _of_shell(self, shell: Process) -> list[Command]:
        """Its children, with each subshell replaced by what that is running."""
        branch: dict[Process, Process] = {}  # the shell's child under which each one is
        pipeline: dict[Process, int] = {}
        leaves, pending = [], [shell]
        while pending:
            process = pending.pop()
            children = [child for child in self._children(process) if not is_daemon(child)]
            copy = process.stat.forked and shells.is_shell(shell) and process.argv == shell.argv
            if process is shell or (copy and children):
                piped = _pipelines(children)
                for child in children:
                    branch[child] = branch.get(process, child)
                    if number := pipeline.get(process) or piped.get(child):
                        pipeline[child] = number
                pending += children[::-1]
            else:
                leaves.append((process, copy))
        by_pid = {c.pid: c for c in self._describe([process for process, _ in leaves])}
        commands = {
            process: replace(by_pid[process.pid], pipeline=pipeline.get(process), subshell=copy)
            for process, copy in leaves
            if process.pid in by_pid
        }
        newest = _newest_pipeline(shell, pipeline)
        last = {process for process in commands if branch[process] in newest}
        # The script is often on a shared file system.
        (placed,) = timeout.each(
            lambda _: self._with_lines(shell, commands, last),
            [None],
            patience=_PATIENCE,
            deadline=self._deadline,
        )
        return list(commands.values()) if isinstance(placed, Exception) else placed

    def _with_lines(
        self, shell: Process, commands: dict[Process, Command], last: set[Process]
    ) -> list[Command]:
        """Add each one's script and line. `last` has those that the shell started last."""
        script = shells.open_script(shell) if shells.is_shell(shell) else None
        path = script.path if script else spooled(shell)
        named = {process: replace(command, script=path) for process, command in commands.items()}
        data = script and commands and shells.contents(shell, script)
        if not (script and data):
            return list(named.values())
        # A variable that is not exported is in no environment, but may be an argument.
        SECRETS.learn_text(os.fsdecode(data))
        bash = script.fd > 0 and "bash" in os.path.basename(shell.exe or "")
        offset = shells.offset(shell.pid, script.fd) if bash else None
        awaited = last if shells.call(shell.pid) in _WAITS else set()
        if bash and _has_moved_on(shell):  # so the offset is not that of these children
            self.steady = False
            return list(named.values())
        places = {(p.environ or {}).get("PATH", "") for p in (shell, *commands)}
        lines = Lines(data, offset, cache(lambda word: _may_exec(word, shell.pid, places)))
        return [_with_line(c, lines, awaited=process in awaited) for process, c in named.items()]

    def _describe(self, processes: list[Process]) -> list[Command]:
        """The caller fills in the host, and what the script tells."""
        trees = {process: list(self._below(process)) for process in processes}
        everyone = [p for top, tree in trees.items() for p in (top, *tree) if not p.stalled]
        read = timeout.by_key(lambda p: shells.argv(p.pid), everyone, self._deadline, _PATIENCE)
        argvs = {p: argv for p, argv in read.items() if isinstance(argv, tuple)}
        gone = {p for p, argv in read.items() if argv is None}
        self.steady &= gone.isdisjoint(processes)
        return [
            Command(
                "",
                top.pid,
                top.stat.name,
                argvs.get(top),
                top.stat.state,
                int(shells.age(top)),
                shells.link(top.pid, "cwd"),
                script=None,
                line=None,
                line_text=None,
                background=None,
                descendants=tuple(_descendant(p, argvs.get(p)) for p in tree if p not in gone),
            )
            for top, tree in trees.items()
            if top not in gone
        ]


def _has_moved_on(shell: Process) -> bool:
    """Whether its children are no longer those of the scan."""
    now = {pid for pid, stat in procfs.every_stat().items() if stat.parent == shell.pid}
    return now != {child.pid for child in shell.children}


def _with_line(command: Command, lines: Lines, *, awaited: bool) -> Command:
    if not command.argv or command.subshell:
        return command
    line, text, background = lines.origin(command.argv, awaited=awaited)
    return replace(command, line=line, line_text=text, background=background)


def _descendant(process: Process, argv: tuple[str, ...] | None) -> Descendant:
    stat, age = process.stat, int(shells.age(process))
    return Descendant(process.pid, stat.parent, stat.name, argv, stat.state, age)


def _newest_pipeline(shell: Process, pipeline: dict[Process, int]) -> set[Process]:
    """The shell's newest child, and the processes that pipes join to it."""
    newest = max(shell.children, key=by_age, default=shell)
    return {newest, *(p for p, number in pipeline.items() if number == pipeline.get(newest))}


def _pipelines(siblings: list[Process]) -> dict[Process, int]:
    """For those that are joined by pipes, the pid of the first. They come oldest first."""
    numbers: dict[Process, int] = {}
    writer = None
    for process in siblings:
        source = shells.link(process.pid, "fd/0") or ""
        if writer and source.startswith("pipe:") and source == shells.link(writer.pid, "fd/1"):
            numbers[process] = numbers.setdefault(writer, writer.pid)
        writer = process
    return numbers


def _may_exec(word: str, pid: int, paths: set[str]) -> bool:
    """False only for a compiled program, or a script that has no exec."""
    folders = [""] if "/" in word else [folder for path in paths for folder in path.split(":")]
    places = {os.path.join(f"/proc/{pid}/cwd", folder, word) for folder in folders}
    heads = {place: shells.small_file(place, 4, whole=False) for place in places}
    scripts = [shells.small_file(p) for p, head in heads.items() if head not in (None, b"\x7fELF")]
    # bash runs a script with no #! in a subshell, whose commands then pass for its own.
    plain = (s and s.startswith(b"#!") and not re.search(rb"\bexec", s) for s in scripts)
    return not (any(heads.values()) and all(plain))


class Origin(NamedTuple):
    """The line of the script that started a process, as far as that can be told."""

    line: int | None = None
    text: str | None = None
    background: bool | None = None


class Lines:
    """Finds the line of a script that started a process.

    bash reads ahead, but before each fork it seeks back to the end of the unit that it runs.
    So `offset` names the unit of a foreground command. While a builtin runs, it may be further on.
    `may_exec` says whether a program might replace itself with some other.
    """

    def __init__(self, data: bytes, offset: int | None, may_exec: Callable[[str], bool]) -> None:
        self._text, self._may_exec = shells.text_of(data), may_exec
        read = shells.text_of(data[:offset])
        script = parse(read) if offset else None
        placed = script is not None and script.ends[-1:] == [len(read)]
        script = script if placed else parse(self._text)
        self._all = script.commands if script else []
        self._functions = {command.function for command in self._all if command.function}
        # Those that may have started any child, and if it is known, the newest child.
        self._any: list[Simple] = self._all
        self._newest: list[Simple] | None = None
        if script and placed:
            # Short of the end of a script that fits the buffer, bash has not read ahead.
            exact = len(read) < len(self._text) and len(data) <= _SMALLEST_BUFFER
            self._narrow(len(script.ends) - 1, exact=exact)

    def _narrow(self, unit: int, *, exact: bool) -> None:
        """Leave out the commands that cannot be running while the shell is in this unit."""
        outside = [c for c in self._all if not c.function]
        now = self._with_calls([c for c in outside if c.unit == unit or c.words[0] == "trap"])
        lasting = [c for c in self._all if c.background or c.words[0] in _RUNS_ANYTHING]
        self._any = self._with_calls(now + lasting)
        waits = any(c.words[0] == "wait" for c in (now if exact else self._all))
        if not (waits or any(c.words[0] in _RUNS_ANYTHING for c in now)):
            self._newest = now

    def origin(self, argv: Sequence[str], *, awaited: bool) -> Origin:
        """`awaited`: the shell is waiting for a child, and has started nothing since this one."""
        pool = self._newest if awaited and self._newest is not None else self._any
        pool = self._candidates(pool, argv)
        starts = {self._text.rfind("\n", 0, command.start) + 1 for command in pool}
        kinds = set(map(_in_background, pool))
        background = kinds.pop() if len(kinds) == 1 else None
        if len(starts) != 1 or pool[0].words[0] == "trap":
            return Origin(background=background)
        start = starts.pop()
        text = self._text[start : self._end(start, max(command.end for command in pool))]
        return Origin(self._text.count("\n", 0, start) + 1, text, background)

    def _candidates(self, pool: list[Simple], argv: Sequence[str]) -> list[Simple]:
        """Those that may have started this program."""
        pool = list(filter(self._starts_a_program, pool))
        if len(pool) == 1 and pool[0].words[0] != "trap":
            return pool
        named = {command for command in pool if _names(command, argv)}
        # With none that names it, it came by way of a program that is not known to exec.
        return [c for c in pool if not named or c in named or self._could_be(c, argv)]

    def _end(self, start: int, least: int) -> int:
        """Of the line, and of those onto which any of its commands or a backslash continues it."""
        while True:
            end = f"{self._text}\n".find("\n", min(least, len(self._text)))
            last = max(command.end for command in self._all if start <= command.start <= end)
            tail = self._text[last:end]
            if last <= end and (end == len(self._text) or "#" in tail or tail[-1:] != "\\"):
                return end
            least = max(last, end + 1)

    def _with_calls(self, commands: list[Simple]) -> list[Simple]:
        """Add the bodies of the functions that these may call."""
        found, left = list(dict.fromkeys(commands)), set(self._functions)
        for command in found:
            anything = command.words[0] in (None, *_RUNS_ANYTHING)
            called = set(left) if anything else left.intersection(self._mentions(command))
            left -= called
            found += [inner for inner in self._all if inner.function in called] if called else []
        return found

    def _mentions(self, command: Simple) -> list[str]:
        return re.findall(r"[\w:.+-]+", self._text[command.start : command.end])

    def _starts_a_program(self, command: Simple) -> bool:
        first = command.words[0]
        if first == "exec" and len(command.words) == 1:
            return False
        return first is None or not (first in self._functions or _BUILTIN.fullmatch(first))

    def _could_be(self, command: Simple, argv: Sequence[str]) -> bool:
        first, *rest = command.words
        if first is None or first in _RUNS_ANYTHING or shells.is_shell_name(first):
            return True
        mentioned = _base(argv[0]) in self._mentions(command)[1:]
        if first == "trap":
            return mentioned or not re.fullmatch(r"[^$`/]*", rest[0] or "$" if rest else "")
        if _PREFIX.fullmatch(_base(first)):
            words = (word for word in rest if not re.match(r"-|\d|\w+=", word or ""))
            program = next(words, None)
            return program is None or shells.is_shell_name(program) or self._may_exec(program)
        return mentioned or self._may_exec(first)


def _in_background(command: Simple) -> bool | None:
    """A function, or a sourced file, may put in the background what does not seem to be there."""
    if command.background:
        return True
    return None if command.function or command.words[0] in _RUNS_ANYTHING else False


def _names(command: Simple, argv: Sequence[str]) -> bool:
    """Whether it names this program, with these arguments."""
    words = command.words
    prefixed = _PREFIX.fullmatch(_base(words[0] or ""))
    return any(
        word and _base(word) == _base(name) and _fit(words[i:], argv[k:])
        for i, word in enumerate(words if prefixed else words[:1], 1)
        # `#!` puts an interpreter, and perhaps an option, before a script's name.
        for k, name in enumerate(argv[:3], 1)
    )


def _fit(words: Sequence[str | None], arguments: Sequence[str]) -> bool:
    places = {0}  # how many of the arguments the words so far may have given
    for word in words:
        if word is None and places:
            places = set(range(min(places), len(arguments) + 1))
        else:
            places = {n + 1 for n in places if n < len(arguments) and arguments[n] == word}
    return len(arguments) in places


def _base(path: str) -> str:
    return path.rpartition("/")[2]
