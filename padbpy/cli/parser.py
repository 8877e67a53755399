"""The flags."""

from __future__ import annotations

import argparse
from typing import NoReturn

from padbpy import __version__
from padbpy.errors import UsageError

_EXAMPLES = """examples:
  padbpy --full-report 4711       stacks, variables and message queues of a job
  padbpy -x -t 4711               its stacks, merged into a tree
  padbpy -X -r 2 4711             rank 2's stack, with parameters and locals
  padbpy -Ormgr=mpirun -Q 8812    the message queues of the mpirun with pid 8812
  padbpy --run -- srun ./solver   run it, and end it with status 124 if it deadlocks

exit status: 0 complete, 1 nothing collected, 2 bad usage, 3 some ranks or hosts missing"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        import difflib

        flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
        typed = message.partition("unrecognized arguments: ")[2].split()[:1]
        near = [flag for word in typed for flag in difflib.get_close_matches(word, flags, 1, 0.75)]
        raise UsageError(
            message, remedy=f"did you mean {near[0]}?" if near else "see padbpy --help"
        )


def build() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="padbpy",
        usage="padbpy MODE [OPTIONS] JOBID...\n       padbpy [OPTIONS] --run -- COMMAND...",
        description="Show the stacks and message queues of a running MPI job, leaving it unharmed.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,  # so that a later flag cannot break a script
    )

    def flags(title: str, *rows: tuple[str, str]) -> argparse._ArgumentGroup:
        group = parser.add_argument_group(title)
        for names, help in rows:
            group.add_argument(*names.split(), action="store_true", help=help)
        return group

    flags(
        "what to show",
        ("--full-report", "the verdict, merged stacks with variables, and message queues"),
        ("-j --deadlock", "whether the job is hung or slow, and its collectives"),
        ("-x --stack-trace", "each rank's stack"),
        ("-X --stack-trace-full", "each rank's stack, with parameters and locals"),
        ("-Q -q --mpi-queue --message-queue", "communicators and message queues"),
        ("--mpi-watch", "one character a rank, for what it is doing"),
        ("--job-info", "state, owner and hosts, from the scheduler alone"),
        ("--show-jobs", "the ids of your running jobs"),
        ("--list-rmgrs", "the resource managers, and your jobs under each"),
        ("--check", "test this installation, or the way into a job, and say how to fix it"),
        ("--demo", "start a small MPI job that hangs, and report on it"),
    )
    flags(
        "over time",
        ("--watch", "show it again at every interval, until the job ends"),
        ("--run", "run the command after --; if it hangs, report on it and end it"),
    )
    group = flags(
        "which jobs and ranks",
        ("-a --all", "all your running jobs"),
        ("-A --any", "your one running job"),
    )
    group.add_argument("jobs", nargs="*", metavar="JOBID", help="a job id, or the pid of mpirun")
    group.add_argument("-u", "--user", help="whose jobs -a, -A and --show-jobs mean")
    group.add_argument(
        "-r", "--rank", action="append", metavar="RANKS", help="only these, such as 2 or [0,2-3]"
    )
    group.add_argument("--hosts", metavar="LIST", help="look on these nodes, such as v[5-6,15]")
    flags(
        "layout",
        ("-t --tree", "merge stacks into a tree"),
        ("-c --compress", "merge ranks whose output is the same"),
        ("-C --compress-long", "a header for each rank, not a prefix on each line"),
        ("--json", "one JSON document a line"),
        ("-v --verbose", "say why each process was taken for its rank"),
    )
    group = flags("settings", ("--norc", "do not read ~/.padbrc"))
    group.add_argument(
        "-O",
        "--config-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting; -Ohelp lists them",
    )
    group.add_argument("--config-file", metavar="FILE", help="read this, not /etc/padb.conf")
    group.add_argument("-V", "--version", action="version", version=f"padbpy {__version__}")
    group.add_argument("-h", "--help", action="help", help="show this help")
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    command: list[str] = []
    end = argv.index("--") if "--" in argv else len(argv)
    if "--run" in argv[:end]:
        argv, command = argv[:end], argv[end + 1 :]
        if not command and {"-h", "--help"}.isdisjoint(argv):
            raise UsageError(
                "--run needs a command, after --",
                remedy="write padbpy --run -- mpirun -n 4 ./solver",
            )
    words = []
    for word in argv:
        flag, equals, job_id = word.partition("=")
        if equals and flag in ("--full-report", "--job-info") and not job_id.startswith("-"):
            words += [flag, job_id]  # padb's spelling
        else:
            words.append(word)
    return build().parse_intermixed_args(words, argparse.Namespace(command=command))
