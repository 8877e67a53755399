"""The flags, and parsing them into a `Request`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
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
_TAKE_A_JOB = ("--full-report", "--job-info", "--current-command", "--usage", "--trace")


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


_QUADRICS = ("-s", "--statistics-total", "-g", "--group", "-D", "--set-debug", "--local-stats")
_SETTINGS = ("signal", "proc_format", "strip_below_main", "strip_above_wait")
_ONLY_FOR = {
    "signal": "kill",
    "core": "core_stack",
    "exe": "core_stack",
    "finished": "list_jobs",
    "resolve": "trace",
}
_SPOKEN = {"jobs": "a job id", "list_jobs": "--jobs", "run_command": "--command"}


class _Gone(argparse.Action):
    def __call__(
        self, parser: object, namespace: object, values: object, option_string: str | None = None
    ) -> NoReturn:
        raise UsageError(
            f"{option_string} was for Quadrics networks, which are gone, and padbpy lacks it",
            remedy="use -j for collectives, and -Q for messages",
        )


class _Generate(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: object,
        values: object,
        option_string: str | None = None,
    ) -> NoReturn:
        parser._print_message(_documentation(parser, str(values or "man")))
        parser.exit()


def _documentation(parser: argparse.ArgumentParser, kind: str) -> str:
    from padbpy.cli import help

    return {"help": help.text, "man": help.page, **help.SHELLS}[kind](parser)


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        return _documentation(self, "help")

    def _print_message(self, message: str, file: object = None) -> None:
        """argparse's own hides a failure to write."""
        sys.stdout.write(message)
        sys.stdout.flush()

    def error(self, message: str) -> NoReturn:
        flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
        typed = message.partition("unrecognized arguments: ")[2].split()[:1]
        near = nearest(typed[0], flags, cutoff=0.75) if typed else None
        raise UsageError(message, remedy=f"did you mean {near}?" if near else "see padbpy --help")


def build() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="padb" if os.path.basename(sys.argv[0]) == "padb" else "padbpy",
        usage="%(prog)s MODE [OPTIONS] JOBID...\n       %(prog)s [OPTIONS] --run -- COMMAND...",
        description="Show the stacks and message queues of a running MPI job, leaving it unharmed.",
        add_help=False,
        allow_abbrev=False,  # `_respelled` does that, for padb's flags alone
    )

    def switches(group: argparse._ArgumentGroup, *rows: tuple[str, str]) -> None:
        for names, help in rows:
            group.add_argument(*names.split(), action="store_true", help=help)

    def flags(title: str, *rows: tuple[str, str]) -> argparse._ArgumentGroup:
        group = parser.add_argument_group(title)
        switches(group, *rows)
        return group

    flags(
        "find out why a job hangs",
        ("--full-report", "the verdict, merged stacks with variables, and message queues"),
        ("-j --deadlock", "whether the job is hung or slow, and its collectives"),
        ("-x --stack-trace", "each rank's stack"),
        ("-X --stack-trace-full", "each rank's stack, with parameters and locals"),
        ("-Q -q --mpi-queue --message-queue", "communicators and message queues"),
        ("--mpi-watch", "one character a rank, for what it is doing"),
    )
    group = parser.add_argument_group("save a report, and share it")
    group.add_argument("--save", metavar="FILE", help="also write a snapshot; gzip for .gz")
    group.add_argument("--html", metavar="FILE", help="also write the report as one web page")
    group.add_argument(
        "-i", "--input-file", "--file", metavar="FILE", help="show a snapshot, or RANK:line text"
    )
    group.add_argument(
        "--compare", nargs=2, metavar=("OLD", "NEW"), help="which ranks moved between two snapshots"
    )
    flags(
        "keep watch",
        ("--watch", "show it again at every interval, until the job ends"),
        ("--run", "run the command after --; if it hangs, report on it and end it"),
    )
    flags(
        "ask about any job, serial ones too",
        ("--current-command", "the command that the batch script is running now"),
        ("--usage", "processors and memory against the request, during or after the job"),
        ("--job-info", "limits, nodes and command, or why the job waits"),
        ("--trace", "a job's history, from the scheduler's logs"),
        ("--resolve", "--trace: look up the name of the submitting address"),
    )
    group = parser.add_argument_group("see the queue and the cluster")
    group.add_argument(
        "--jobs", dest="list_jobs", action="store_true", help="your jobs and your fair share"
    )
    switches(
        group,
        ("--finished", "--jobs: recent finished ones too"),
        ("--node-map", "the cluster, a cell for each node"),
        ("--show-jobs", "the ids of your running jobs"),
        ("--list-rmgrs", "the resource managers, and your jobs under each"),
    )
    group = flags(
        "look at processes, or signal them, pausing none",
        ("--proc-summary", "a table with a row for each rank"),
        ("--proc-info", "what /proc says of each rank"),
        ("--list-threads", "the numbers of each rank's threads"),
        ("--lstopo", "the hardware that each rank may use"),
        ("--ping", "whether each rank can be reached"),
        ("--kill", "send each rank a signal"),
    )
    group.add_argument("--signal", metavar="NAME", help="what --kill sends; TERM by default")
    group.add_argument(
        "--command",
        dest="run_command",
        action="store_true",
        help="run -Ocommand=... for each rank, with %%p for its pid",
    )
    group.add_argument("--proc-format", metavar="LIST", help="columns, each as field[=heading]")
    group = flags("read a core file", ("--core-stack", "the stacks in a core file"))
    group.add_argument("--core", metavar="FILE", help="the core file")
    group.add_argument("--exe", metavar="FILE", help="the program that left it")
    group = parser.add_argument_group("choose jobs and ranks")
    group.add_argument("jobs", nargs="*", metavar="JOBID", help="a job id, or the pid of mpirun")
    switches(group, ("-a --all", "all your running jobs"), ("-A --any", "your one running job"))
    group.add_argument("-u", "--user", help="whose jobs -a, -A, --jobs and --show-jobs mean")
    group.add_argument(
        "-r", "--rank", action="append", metavar="RANKS", help="only these, such as 2 or [0,2-3]"
    )
    group.add_argument("--hosts", metavar="LIST", help="look on these nodes, such as v[5-6,15]")
    group.add_argument("--group-id", action="append", metavar="ID", help="-j: this communicator")
    group = flags(
        "change the layout",
        ("-t --tree", "merge stacks into a tree"),
        ("-c --compress", "merge ranks whose output is the same"),
        ("-C --compress-long", "a header for each rank, not a prefix on each line"),
        ("--json", "one JSON document a line"),
    )
    for name, frames in (("below-main", "that called main"), ("above-wait", "within MPI's waits")):
        for names, value, help in (
            ([f"--strip-{name}"], "yes", argparse.SUPPRESS),
            ([f"--no-strip-{name}", f"--nostrip-{name}"], "no", f"show the frames {frames}"),
        ):
            dest = f"strip_{name}".replace("-", "_")
            group.add_argument(*names, dest=dest, action="store_const", const=value, help=help)
    group = flags("change settings", ("--norc", "do not read ~/.padbrc"))
    group.add_argument(
        "-O",
        "--config-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting; -Ohelp lists them",
    )
    group.add_argument("--config-file", metavar="FILE", help="read this, not /etc/padb.conf")
    group = flags(
        "set padbpy up, and get help",
        ("--demo", "start a small MPI job that hangs, and report on it"),
        ("--check", "test this installation, or the way into a job, and say how to fix it"),
    )
    group.add_argument(
        "-v", "--verbose", action="count", default=0, help="say why each process was chosen"
    )
    group.add_argument("--debug", action="append", metavar="TOPICS", help="log steps; try all")
    group.add_argument("--debug-file", metavar="FILE", help="log there, not to stderr")
    hidden = argparse.SUPPRESS
    group.add_argument("--create-secret-file", action="store_true", help=hidden)
    group.add_argument(*_QUADRICS, action=_Gone, nargs=0, help=hidden)
    group.add_argument("--dflag", action=_Gone, help=hidden)
    group.add_argument("--man-page", action=_Generate, nargs=0, help="print the manual page")
    group.add_argument(
        "--completion",
        action=_Generate,
        choices=("bash", "zsh"),
        help="print a shell's completions",
    )
    group.add_argument("-V", "--version", action="version", version=f"padbpy {__version__}")
    group.add_argument("-h", "--help", action="help", help="show this help")
    return parser


def parse(argv: list[str]) -> Request:
    """The request, with default settings: its own say where the real ones come from."""
    command: list[str] = []
    end = argv.index("--") if "--" in argv else len(argv)
    if "--run" in argv[:end]:
        argv, command = argv[:end], argv[end + 1 :]
        if not command and {"-h", "--help"}.isdisjoint(argv):
            raise UsageError(
                "--run needs a command, after --",
                remedy="write padbpy --run -- mpirun -n 4 ./solver",
            )
    parser = build()
    try:
        words = list(_respelled(argv, parser._option_string_actions))
    except argparse.ArgumentError as error:
        parser.error(str(error))
    arguments = parser.parse_intermixed_args(words, argparse.Namespace(command=command))
    if arguments.tree + arguments.compress + arguments.compress_long > 1:
        raise UsageError("-c, -C and -t cannot be used together", remedy="choose one layout")
    for name, mode in _ONLY_FOR.items():
        if getattr(arguments, name) not in (None, False) and not getattr(arguments, mode):
            raise UsageError(f"--{name} is for {flag_of(mode)}", remedy=f"add {flag_of(mode)}")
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
        overrides=(*values["config_option"], *as_settings),
        **fields,
    )


def flag_of(name: str) -> str:
    """How messages speak of the flag with this name."""
    return _SPOKEN.get(name) or f"--{name.replace('_', '-')}"
