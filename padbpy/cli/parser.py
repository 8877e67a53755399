"""The flags, and parsing them into a `Request`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from padbpy import __version__
from padbpy.config.settings import Settings
from padbpy.config.values import nearest
from padbpy.errors import UsageError
from padbpy.features.request import Request

# Only padb's own flags may be shortened, so that a later flag can never break a script.
_SHORTENED = """
    all any command compress compress-long config-file config-option core core-stack
    create-secret-file deadlock debug debug-file exe file full-report group group-id help
    input-file list-rmgrs list-threads local-stats lstopo message-queue mpi-queue mpi-watch
    no-strip-above-wait no-strip-below-main norc nostrip-above-wait nostrip-below-main ping
    proc-format proc-info proc-summary rank set-debug show-jobs signal stack-trace
    stack-trace-full statistics-total strip-above-wait strip-below-main tree user verbose version
    watch
""".split()  # noqa: SIM905
_TAKE_A_JOB = "--full-report --profile --job-info --current-command --usage --trace".split()  # noqa: SIM905


def _respelled(words: Sequence[str], flags: Mapping[str, argparse.Action]) -> Iterator[str]:
    """With padb's loose spellings put right. `flags` are all that the parser knows."""
    for index, word in enumerate(words):
        if word == "--":
            yield from words[index:]
            return
        written, equals, value = word.partition("=")
        flag = _flag(written, flags) if written.startswith("--") and written[2:] else written
        if equals and not value and len(flag) == 2 and flag in flags and flags[flag].nargs == 0:
            # Python 3.9's argparse crashes on `-a=`.
            raise argparse.ArgumentError(flags[flag], "ignored explicit argument ''")
        if equals and flag in _TAKE_A_JOB and not value.startswith("-"):
            yield from (flag, value)
        else:
            yield flag + equals + value


def _flag(written: str, flags: Collection[str]) -> str:
    flag = written.lower().replace("_", "-")
    if flag in flags:
        return flag
    meant = [f"--{name}" for name in _SHORTENED if name.startswith(flag[2:])]
    if len(meant) > 1:
        raise UsageError(f"{written} is ambiguous", remedy=f"write one of {', '.join(meant)}")
    if "--kill".startswith(flag):
        raise UsageError(f"{written} is not taken for --kill", remedy="write --kill in full")
    return meant[0] if meant else written


_QUADRICS = "-s --statistics-total -g --group -D --set-debug --local-stats"
_SETTINGS = ("signal", "proc_format", "strip_below_main", "strip_above_wait")
_ONLY_FOR = {
    "signal": "kill",
    "core": "core_stack",
    "exe": "core_stack",
    "finished": "list_jobs",
    "resolve": "trace",
    "all_users": "sweep",
}
_SPOKEN = {"jobs": "a job id", "list_jobs": "--jobs", "run_command": "--command"}

_WITH_A_COMMAND = {
    "--run": ("a command", "--run -- mpirun -n 4 ./solver"),
    "--learn-mpi": ("a launcher of 4 ranks on one node", "--learn-mpi mpicc -- mpiexec -n 4"),
}


class _Gone(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        raise UsageError(
            f"{option_string} was for Quadrics networks, which are gone, and padbpy lacks it",
            remedy="use -j for collectives, and -Q for messages",
        )


class _Print(argparse.Action):
    """argparse's own actions for the help and the version hide a failure to write."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        kind = values or self.const
        sys.stdout.write(
            f"padbpy {__version__}\n" if kind == "version" else parser.format_help(kind)
        )
        sys.stdout.flush()
        parser.exit()


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.groups: dict[str, list[argparse.Action]] = {}  # by title
        self.flags: dict[str, argparse.Action] = {}  # by each spelling

    def group(self, title: str) -> None:
        self.groups[title] = []

    def flag(self, names: str, help: str, metavar: Any = None, **more: Any) -> None:
        """Add it to the latest group. It is a switch, unless it has an operand or an action."""
        kind = {"metavar": metavar} if metavar else {"action": "store_true"}
        action = self.add_argument(*names.split(), help=help, **{**kind, **more})
        [*self.groups.values()][-1].append(action)
        self.flags.update(dict.fromkeys(action.option_strings, action))

    def format_help(self, kind: str = "help") -> str:
        from padbpy.cli import help

        return {"help": help.text, "man": help.page, **help.SHELLS}[kind](self)

    def error(self, message: str) -> NoReturn:
        flags = [flag for flag in self.flags if flag.startswith("--")]
        typed = message.partition("unrecognized arguments: ")[2].split()[:1]
        near = nearest(typed[0], flags, cutoff=0.75) if typed else None
        raise UsageError(message, remedy=f"did you mean {near}?" if near else "see padbpy --help")


def build() -> Parser:
    parser = Parser(
        prog="padb" if os.path.basename(sys.argv[0]) == "padb" else "padbpy",
        usage="%(prog)s [MODE] [OPTIONS] JOBID...\n       %(prog)s [OPTIONS] --run -- COMMAND...",
        description="Show where a running MPI or PyTorch job waits, leaving it unharmed.",
        add_help=False,
        allow_abbrev=False,  # `_respelled` does that, for padb's flags alone
    )
    group, flag, hidden = parser.group, parser.flag, argparse.SUPPRESS

    group("find out why a job hangs")
    flag("--full-report", "the default: verdict, stacks with variables, and message queues")
    flag("-j --deadlock", "whether the job is hung or slow, and its collectives")
    flag("-x --stack-trace", "each rank's stack")
    flag("-X --stack-trace-full", "each rank's stack, with parameters and locals")
    flag("-Q -q --mpi-queue --message-queue", "communicators or process groups, and their queues")
    flag("--mpi-watch", "one character a rank, for what it is doing")
    flag("--print", "a variable or expression on each rank", "EXPR")

    group("find out why a job is slow")
    flag("--profile", "sample it, and name the ranks that hold up the rest")
    flag("--folded", "--profile: also write folded stacks, for speedscope", "FILE")

    group("save a report, and share it")
    flag("--save", "also write a snapshot; gzip for .gz", "FILE")
    flag("--html", "also write the report as one web page", "FILE")
    flag("-i --input-file --file", "show a snapshot, or RANK:line text", "FILE")
    flag("--compare", "which ranks moved between two snapshots", ("OLD", "NEW"), nargs=2)

    group("keep watch")
    flag("--watch", "show it again at every interval, until the job ends")
    flag("--run", "run the command after --; if it hangs, report on it and end it")

    group("ask about any job, serial ones too")
    flag("--current-command", "the command that the batch script is running now")
    flag("--usage", "processors and memory against the request, during or after the job")
    flag("--job-info", "limits, nodes and command, or why the job waits")
    flag("--trace", "a job's history, from the scheduler's logs")
    flag("--resolve", "--trace: look up the name of the submitting address")

    group("see the queue and the cluster")
    flag("--sweep", "a verdict on each of your running jobs, the worst first")
    flag("--all-users", "--sweep: on everyone's")
    flag("--prometheus", "--sweep, --usage or --node-map as metrics")
    flag("--jobs", "your jobs and your fair share", dest="list_jobs")
    flag("--finished", "--jobs: recent finished ones too")
    flag("--node-map", "the cluster, a cell for each node")
    flag("--show-jobs", "the ids of your running jobs")
    flag("--list-rmgrs", "the resource managers, and your jobs under each")

    group("look at processes, or signal them, pausing none")
    flag("--proc-summary", "a table with a row for each rank")
    flag("--proc-info", "what /proc says of each rank")
    flag("--list-threads", "the numbers of each rank's threads")
    flag("--lstopo", "the hardware that each rank may use")
    flag("--ping", "whether each rank can be reached")
    flag("--kill", "send each rank a signal")
    flag("--signal", "what --kill sends; TERM by default", "NAME")
    flag("--command", "run -Ocommand=... for each rank, with %%p for its pid", dest="run_command")
    flag("--proc-format", "columns, each as field[=heading]", "LIST")

    group("read a core file")
    flag("--core-stack", "the stacks in a core file")
    flag("--core", "the core file", "FILE")
    flag("--exe", "the program that left it", "FILE")

    group("choose jobs and ranks")
    flag("jobs", "a job id, or the pid of mpirun or torchrun", "JOBID", nargs="*")
    flag("-a --all", "all your running jobs")
    flag("-A --any", "your one running job")
    flag("-u --user", "whose jobs -a, -A, --sweep, --jobs and --show-jobs mean", "USER")
    flag("-r --rank", "only these, such as 2 or [0,2-3]", "RANKS", action="append")
    flag("--hosts", "look on these nodes, such as v[5-6,15]", "LIST")
    flag("--group-id", "-j: this communicator", "ID", action="append")

    group("change the layout")
    flag("-t --tree", "merge stacks into a tree")
    flag("-c --compress", "merge ranks whose output is the same")
    flag("-C --compress-long", "a header for each rank, not a prefix on each line")
    flag("--json", "one JSON document a line")
    for name, frames in (("below-main", "that called main"), ("above-wait", "within MPI's waits")):
        strip = partial(flag, dest=f"strip_{name}".replace("-", "_"), action="store_const")
        strip(f"--strip-{name}", hidden, const="yes")
        strip(f"--no-strip-{name} --nostrip-{name}", f"show the frames {frames}", const="no")

    group("change settings")
    flag("--norc", "do not read ~/.padbrc")
    flag("-O --config-option", "change a setting; -Ohelp lists them", "KEY=VALUE", action="append")
    flag("--config-file", "read this, not /etc/padb.conf", "FILE")

    group("set padbpy up, and get help")
    flag("--demo", "start a small MPI job that hangs, and report on it")
    flag("--check", "test this installation, or the way into a job, and say how to fix it")
    flag("--learn-mpi", "learn an MPICH build's queues, with the launcher after --", "MPICC")
    flag("-v --verbose", "say why each process was chosen", action="count", default=0)
    flag("--debug", "log steps; try all", "TOPICS", action="append")
    flag("--debug-file", "log there, not to stderr", "FILE")
    flag("--create-secret-file", hidden)
    flag(_QUADRICS, hidden, action=_Gone, nargs=0)
    flag("--dflag", hidden, action=_Gone)
    flag("--man-page", "print the manual page", action=_Print, nargs=0, const="man")
    flag("--completion", "print a shell's completions", action=_Print, choices=("bash", "zsh"))
    show = partial(flag, action=_Print, nargs=0, default=hidden)
    show("-V --version", "show program's version number and exit", const="version")
    show("-h --help", "show this help", const="help")
    return parser


def parse(argv: list[str]) -> Request:
    """The request, with default settings: its own say where the real ones come from."""
    command: list[str] = []
    end = argv.index("--") if "--" in argv else len(argv)
    flags = {word.partition("=")[0] for word in argv[:end]}
    if flag := next((flag for flag in _WITH_A_COMMAND if flag in flags), None):
        argv, command = argv[:end], argv[end + 1 :]
        if not command and {"-h", "--help"}.isdisjoint(argv):
            what, example = _WITH_A_COMMAND[flag]
            raise UsageError(f"{flag} needs {what}, after --", remedy=f"write padbpy {example}")
    parser = build()
    try:
        words = list(_respelled(argv, parser.flags))
    except argparse.ArgumentError as error:
        parser.error(str(error))
    arguments = parser.parse_intermixed_args(words, argparse.Namespace(command=command))
    if arguments.tree + arguments.compress + arguments.compress_long > 1:
        raise UsageError("-c, -C and -t cannot be used together", remedy="choose one layout")
    for name, mode in _ONLY_FOR.items():
        if getattr(arguments, name) not in (None, False) and not getattr(arguments, mode):
            raise UsageError(
                f"{flag_of(name)} is for {flag_of(mode)}", remedy=f"add {flag_of(mode)}"
            )
    return _request(vars(arguments))


def _request(values: dict[str, Any]) -> Request:
    fields: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
        if name in Request._fields and value is not None
    }
    as_settings = (f"{name}={values[name]}" for name in _SETTINGS if values[name] is not None)
    return Request(
        Settings(),
        # An empty name for -i is a file that cannot be read, and not the lack of -i.
        given=tuple(k for k, value in values.items() if value or (k, value) == ("input_file", "")),
        overrides=(*(values["config_option"] or ()), *as_settings),
        **fields,
    )


def flag_of(name: str) -> str:
    """How messages speak of the flag with this name."""
    return _SPOKEN.get(name) or f"--{name.replace('_', '-')}"
